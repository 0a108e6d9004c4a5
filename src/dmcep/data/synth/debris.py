"""Things that do not belong on the track bed, each lying at the origin on level ground."""

import numpy as np

from dmcep.data.synth.fastener import nut, steel, strip
from dmcep.data.synth.scene import Material, Solid, disc, ring_points, rod, slab

KINDS = ("foreign_matter", "component", "tool")


def debris(kind: str, rng: np.random.Generator) -> list[Solid]:
    makers = {
        "foreign_matter": (_rag, _stone, _bottle),
        "component": (_stray_nut, _stray_bolt, _stray_strip),
        "tool": (_spanner, _hammer, _screwdriver),
    }[kind]
    return makers[rng.integers(len(makers))](rng)


def _lump(rng: np.random.Generator, radius: float, corners: int) -> np.ndarray:
    angles = (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) * 2 * np.pi / corners
    return ring_points(radius * np.array([1, rng.uniform(0.55, 1)]), angles)


def _rag(rng: np.random.Generator) -> list[Solid]:
    """Thinner than the depth sensor's noise, so that only the gray image shows it."""
    albedo = rng.uniform(0.1, 0.25) if rng.random() < 0.4 else rng.uniform(0.7, 0.95)
    outline = _lump(rng, rng.uniform(40, 75), int(rng.integers(4, 7)))
    cloth, crease = Material(albedo, 0, 0.12), Material(albedo * 0.7)
    creases = [rod(outline[[i, i + 2]] * 0.8, 1.5, 2.2, crease) for i in range(2)]
    return [Solid(outline, 2, 0.6, cloth, bevel=0.2, filled=True), *creases]


def _stone(rng: np.random.Generator) -> list[Solid]:
    rock = Material(rng.uniform(0.3, 0.65), 0.05, 0.25)
    return [Solid(_lump(rng, rng.uniform(20, 42), 6), 4, rng.uniform(22, 45), rock, 16, True)]


def _bottle(rng: np.random.Generator) -> list[Solid]:
    half, radius = rng.uniform(35, 60), rng.uniform(22, 30)
    plastic, label = Material(rng.uniform(0.3, 0.85), 0.9, 0.05), Material(rng.uniform(0.1, 0.9))
    return [
        rod([(half, 0), (half + radius + 14, 0)], 11, radius + 11, label),
        rod([(-half, 0), (half, 0)], radius, 2 * radius, plastic),
        rod([(-half / 4, 0), (half / 4, 0)], radius, 2 * radius + 0.5, label),
    ]


def _stray_nut(rng: np.random.Generator) -> list[Solid]:
    metal = steel(rng, 0.33)
    return [nut(19, metal, 0) if rng.random() < 0.6 else disc(29, 6, metal, bore=12)]


def _stray_bolt(rng: np.random.Generator) -> list[Solid]:
    metal, half = steel(rng, 0.3), rng.uniform(45, 70)
    thread = [rod([(x, -10), (x, 10)], 2, 27, metal) for x in np.arange(0, half, 9)]
    shank = rod([(-half, 0), (half, 0)], 11, 26, metal)
    return [shank, *thread, slab((-half - 16, -half + 4), (-20, 20), 38, metal, 4)]


def _stray_strip(rng: np.random.Generator) -> list[Solid]:
    return [strip(steel(rng, 0.27)).moved(lift=-52)]


def _spanner(rng: np.random.Generator) -> list[Solid]:
    metal, half = Material(rng.uniform(0.3, 0.8), 0.9, 0.08), rng.uniform(60, 95)
    jaw = ring_points(np.array(18.0), np.radians(np.linspace(55, 305, 7))) + np.array(
        [half + 14, 0]
    )
    eye = disc(21, 12, metal, bore=11).moved((-half - 14, 0))
    return [slab((-half, half), (-10, 10), 9, metal), rod(jaw, 7, 13, metal), eye]


def _hammer(rng: np.random.Generator) -> list[Solid]:
    half, wood = rng.uniform(70, 105), Material(rng.uniform(0.2, 0.75), 0.2)
    head = slab((half - 16, half + 16), (-44, 44), 34, steel(rng, 0.25), 5)
    return [rod([(-half, 0), (half, 0)], 12, 27, wood), head]


def _screwdriver(rng: np.random.Generator) -> list[Solid]:
    half, grip = rng.uniform(70, 100), Material(rng.uniform(0.08, 0.8), 0.5, 0.05)
    blade = rod([(-20, 0), (half, 0)], 4.5, 19, Material(rng.uniform(0.25, 0.8), 0.9))
    return [blade, rod([(-half, 0), (-15, 0)], 15, 30, grip)]
