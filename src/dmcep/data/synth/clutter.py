"""What makes a scene hard and is no defect: ballast, rust, and things that resemble debris.

None of it hides what decides a label. Ballast keeps off the bolts and the debris, and is always
smaller than a stone that counts as foreign matter.
"""

import cv2
import numpy as np

from dmcep.data.synth.debris import lump
from dmcep.data.synth.scene import Material, Scene, Solid, bounds, disc, rod, slab
from dmcep.vision.boxes import pairwise_iou

LARGEST_BALLAST_MM = 15.0
"""A stone's radius."""


def scatter_ballast(scene: Scene, keep_clear: np.ndarray) -> None:
    """Stones in drifts, each resting on what lies under it, outside the boxes in `keep_clear`."""
    rng, drifts = scene.rng, scene.noise(260)
    for row, column in rng.integers(scene.size, size=(rng.integers(700, 1800), 2)):
        ground = float(scene.height[row, column])
        if drifts[row, column] < rng.uniform(-0.5, 2) or ground > 100:  # None stays on the rail.
            continue
        radius = rng.uniform(7, LARGEST_BALLAST_MM)
        rock = Material(rng.uniform(0.22, 0.7), 0.05, 0.25)
        stone = Solid(lump(rng, radius, 5), 2, ground + rng.uniform(1, 1.6) * radius, rock, 7, True)
        stone = stone.moved((scene.axis[column], scene.axis[row]), rng.uniform(0, 360))
        if not pairwise_iou(bounds([stone])[None], keep_clear).any():
            scene.add(stone)


def rust(scene: Scene) -> None:
    """Dull blotches on the steel, which run out onto the concrete around it."""
    steel = cv2.blur((scene.gloss > 0.08).astype(np.float32), (int(25 / scene.pixel_mm),) * 2)
    blotches = scene.noise(35) + 0.6 * scene.noise(11) + scene.rng.uniform(-0.8, 0.6)
    cover = np.clip(blotches, 0, 0.75) * np.clip(2 * steel, 0, 1)
    scene.albedo += cover * (scene.rng.uniform(0.16, 0.34) - scene.albedo)
    scene.gloss *= 1 - cover


def look_alike(rng: np.random.Generator, concrete: float, only: str | None = None) -> list[Solid]:
    """A part of the track, at the origin, that could be taken for debris."""
    makers = {
        "socket": _anchor_socket,
        "paint": _paint_mark,
        "patch": _repair_patch,
        "drain": _drain,
    }
    return makers[only or [*makers][rng.integers(len(makers))]](rng, concrete)


def _anchor_socket(rng: np.random.Generator, concrete: float) -> list[Solid]:
    """Like a stray washer, but plugged, and set in a square of mortar."""
    half, mortar = rng.uniform(30, 40), Material(concrete * rng.uniform(0.75, 1.25))
    ring, plug = Material(rng.uniform(0.2, 0.45), 0.5), Material(rng.uniform(0.05, 0.2))
    return [
        slab((-half, half), (-half, half), 1, mortar, 0.5),
        disc(21, 5, ring),
        disc(11, 7, plug),
    ]


def _paint_mark(rng: np.random.Generator, _: float) -> list[Solid]:
    """A surveyor's cross or arrow, as flat and as bright as a steel rule."""
    paint, half = Material(rng.uniform(0.7, 0.95), 0, 0.1), rng.uniform(30, 70)
    barbs = [(half - 30, -24), (half, 0), (half - 30, 24)]
    strokes = [(-half, 0), (half, 0)], barbs if rng.random() < 0.5 else [(0, -half), (0, half)]
    return [Solid(np.array(each, float), 5, 0.4, paint, bevel=0.2) for each in strokes]


def _repair_patch(rng: np.random.Generator, concrete: float) -> list[Solid]:
    """Like a rag, but rounded and without creases."""
    mortar = Material(concrete * rng.choice([0.5, 1.45]) * rng.uniform(0.85, 1.15), 0, 0.12)
    return [Solid(lump(rng, rng.uniform(15, 45), 6), 18, 0.6, mortar, bevel=0.2, filled=True)]


def _drain(rng: np.random.Generator, _: float) -> list[Solid]:
    """Bars like the thread of a stray bolt."""
    iron, half = Material(rng.uniform(0.25, 0.5), 0.4), rng.uniform(35, 60)
    bars = [rod([(x, -22), (x, 22)], 3, 6, iron) for x in np.arange(8 - half, half - 4, 12)]
    return [slab((-half, half), (-28, 28), 1, Material(0.07), 0.5), *bars]
