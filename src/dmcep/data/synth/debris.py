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


def hard_debris(kind: str, rng: np.random.Generator) -> list[Solid]:
    """Often so flat that only the gray image shows it, or only a few pixels across."""
    flat, small = {
        "foreign_matter": (_rag, _can),
        "component": (_shim, _small_nut),
        "tool": (_rule, _hex_key),
    }[kind]
    draw = rng.random()
    return flat(rng) if draw < 0.35 else small(rng) if draw < 0.8 else debris(kind, rng)


def lump(rng: np.random.Generator, radius: float, corners: int) -> np.ndarray:
    angles = (np.arange(corners) + rng.uniform(-0.3, 0.3, corners)) * 2 * np.pi / corners
    return ring_points(radius * np.array([1, rng.uniform(0.55, 1)]), angles)


def _rag(rng: np.random.Generator) -> list[Solid]:
    """Thinner than the depth sensor's noise, so that only the gray image shows it."""
    albedo = rng.uniform(0.1, 0.25) if rng.random() < 0.4 else rng.uniform(0.7, 0.95)
    outline = lump(rng, rng.uniform(40, 75), int(rng.integers(4, 7)))
    cloth, crease = Material(albedo, 0, 0.12), Material(albedo * 0.7)
    creases = [rod(outline[[i, i + 2]] * 0.8, 1.5, 2.2, crease) for i in range(2)]
    return [Solid(outline, 2, 0.6, cloth, bevel=0.2, filled=True), *creases]


def _stone(rng: np.random.Generator) -> list[Solid]:
    rock = Material(rng.uniform(0.3, 0.65), 0.05, 0.25)
    return [Solid(lump(rng, rng.uniform(20, 42), 6), 4, rng.uniform(22, 45), rock, 16, True)]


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


def _can(rng: np.random.Generator) -> list[Solid]:
    half, metal = rng.uniform(6, 12), Material(rng.uniform(0.6, 0.95), 1, 0.03)
    band = Material(rng.uniform(0.05, 0.2))
    return [rod([(-half, 0), (half, 0)], 9, 18, metal), slab((-5, 5), (-9, 9), 18.5, band)]


def _shim(rng: np.random.Generator) -> list[Solid]:
    """A thin ring of steel."""
    albedo = rng.uniform(0.1, 0.22) if rng.random() < 0.5 else rng.uniform(0.78, 0.95)
    radius = rng.uniform(11, 24)
    return [Solid(np.zeros((1, 2)), radius, 0.5, Material(albedo, 0.6), 0.2, bore=radius / 2)]


def _small_nut(rng: np.random.Generator) -> list[Solid]:
    corners = ring_points(np.array(rng.uniform(8, 12)), np.radians(np.arange(6) * 60))
    return [Solid(corners, 1, 11, steel(rng, 0.3), bevel=1.5, filled=True, bore=5)]


def _rule(rng: np.random.Generator) -> list[Solid]:
    """A steel rule, with its marks."""
    half, ink = rng.uniform(60, 110), Material(0.08)
    blade = slab((-half, half), (-13, 13), 0.5, Material(rng.uniform(0.75, 0.95), 0.8, 0.03), 0.2)
    marks = np.arange(12 - half, half - 6, 20)
    return [blade, *(slab((x - 2.5, x + 2.5), (-13, 3), 0.6, ink, 0.2) for x in marks)]


def _hex_key(rng: np.random.Generator) -> list[Solid]:
    half = rng.uniform(14, 28)
    return [rod([(-half, 0), (half, 0), (half, 0.7 * half)], 3.5, 7, steel(rng, 0.18))]
