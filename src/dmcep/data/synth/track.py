"""Synthetic frames of slab track: one rail, its seats and fasteners, and what lies around."""

from collections.abc import Iterable

import cv2
import numpy as np

from dmcep.data.synth.camera import photograph, weather
from dmcep.data.synth.clutter import look_alike, rust, scatter_ballast
from dmcep.data.synth.debris import KINDS, debris, hard_debris
from dmcep.data.synth.fastener import BOLT, CONDITIONS, SEAT_TOP, fastener
from dmcep.data.synth.scene import Material, Scene, Solid, bounds, rod, slab
from dmcep.vision.boxes import Labels, pairwise_iou
from dmcep.vision.depth import resize_depth

NAMES = (*CONDITIONS, *KINDS)
"""The paper's 13 classes, in its order."""
SPAN_MM = 1100.0
_SOUND_SHARE = 0.3
_SEAT_SOLIDS = 3
_FINEST_NEEDED = 640
"""Smaller frames are rendered at this size and scaled down, or thin parts would alias."""


def render(
    size: int, rng: np.random.Generator, hard: bool = False, look_alikes: str | None = None
) -> tuple[np.ndarray, np.ndarray, Labels]:
    """A gray image, its depth map, and labels as fractions of the frame.

    Hard scenes have all kinds of look-alike. `look_alikes` names one kind, for any scene.
    """
    span_mm = SPAN_MM * rng.uniform(0.95, 1.05)
    concrete = rng.uniform(0.42, 0.62)
    scene = bare_slab(size, span_mm, concrete, rng)
    rail_x = rng.uniform(-70, 70)
    pitch = rng.uniform(590, 650)
    seats_y = rng.uniform(-pitch / 2, pitch / 2) + pitch * np.arange(-1, 2)

    solids = _slab_marks(rng, concrete, seats_y[1] + pitch / 2)
    boxes: list[np.ndarray] = []
    names: list[str] = []
    occupied = [np.array([rail_x - 80, -span_mm, rail_x + 80, span_mm])]
    for y in seats_y:
        parts, seat_boxes, conditions = fitted_seat(rail_x, y, concrete, _SOUND_SHARE, rng, hard)
        solids, boxes, names = solids + parts, boxes + seat_boxes, names + conditions
        occupied.append(bounds(parts[:_SEAT_SOLIDS]))
    solids += [solid.moved((rail_x, 0)) for solid in rail(rng)]
    fasteners = len(boxes)
    for kind in rng.choice(KINDS, min(rng.poisson(1.0), 3)):
        shape = (hard_debris if hard else debris)(kind, rng)
        if dropped := _drop(shape, np.array(occupied), span_mm, rng):
            solids += dropped
            occupied.append(bounds(dropped))
            boxes.append(occupied[-1])
            names.append(kind)
    for _ in range(rng.integers(4) if hard or look_alikes else 0):
        shape = look_alike(rng, concrete, look_alikes)
        if dropped := _drop(shape, np.array(occupied), span_mm, rng):
            solids += dropped
            occupied.append(bounds(dropped))
    keep_clear = np.array([*bolt_boxes(rail_x, seats_y), *boxes[fasteners:]]) if hard else None

    labels = Labels(np.array(boxes) / span_mm + 0.5, np.array([NAMES.index(n) for n in names]))
    return *shoot(scene, solids, size, keep_clear), labels.within(0, 0, 1, 1)


def bare_slab(size: int, span_mm: float, concrete: float, rng: np.random.Generator) -> Scene:
    return Scene(max(size, _FINEST_NEEDED), span_mm, Material(concrete, 0, 0.07), rng)


def bolt_boxes(rail_x: float, seats_y: Iterable[float]) -> list[np.ndarray]:
    """Around each nut and washer."""
    centres = [(rail_x + side * BOLT[0], y) for y in seats_y for side in (-1, 1)]
    return [np.tile(centre, 2) + np.array([-36, -36, 36, 36]) for centre in centres]


def shoot(
    scene: Scene, solids: list[Solid], size: int, keep_clear: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`keep_clear` makes it a hard scene, with ballast everywhere but in those boxes."""
    for solid in solids:
        scene.add(solid)
    if keep_clear is not None:
        rust(scene)
        scatter_ballast(scene, keep_clear)
    weather(scene, hard := keep_clear is not None)
    gray, depth = photograph(scene, hard)
    return (
        cv2.resize(gray, (size, size), interpolation=cv2.INTER_AREA),
        np.nan_to_num(resize_depth(depth, (size, size))).round().astype(np.uint16),
    )


def fitted_seat(
    rail_x: float,
    y: float,
    concrete: float,
    sound_share: float,
    rng: np.random.Generator,
    hard: bool,
) -> tuple[list[Solid], list[np.ndarray], list[str]]:
    """A seat and its two fasteners, with their boxes and conditions."""
    solids = [solid.moved((rail_x, y)) for solid in _seat(rng, concrete)]
    boxes, names = [], []
    for side in (-1, 1):
        sound = rng.random() < sound_share
        names.append(CONDITIONS[0 if sound else rng.integers(1, len(CONDITIONS))])
        parts, box = fastener(names[-1], rng, hard)
        place = (rail_x + rng.uniform(-3, 3), y + rng.uniform(-6, 6))
        solids += [part.mirrored(side).moved(place) for part in parts]
        boxes.append((np.sort(box.reshape(2, 2) * (side, 1), axis=0) + place).ravel())
    return solids, boxes, names


def rail(rng: np.random.Generator) -> list[Solid]:
    """A 60 kg/m rail: foot, head, and the band that wheels keep bright."""
    length, steel = (-SPAN_MM, SPAN_MM), Material(rng.uniform(0.2, 0.36), 0.1, 0.18)
    band = rng.uniform(14, 26)
    return [
        slab((-75, 75), length, 66, steel, 4),
        slab((-54, 54), length, 73, steel, 12),
        slab((-36, 36), length, 228, steel, 13),
        slab((-band, band), length, 228.5, Material(rng.uniform(0.5, 0.85), 1, 0.04), 0.5),
    ]


def _seat(rng: np.random.Generator, concrete: float) -> list[Solid]:
    """The sleeper block under the rail, with a shoulder behind each baffle."""
    cast, half = Material(concrete * rng.uniform(0.9, 1.2), 0, 0.07), rng.uniform(115, 135)
    shoulder = slab((236, 305), (-half + 8, half - 8), 62, cast, 14)
    return [slab((-315, 315), (-half, half), SEAT_TOP, cast, 12), shoulder, shoulder.mirrored(-1)]


def _slab_marks(rng: np.random.Generator, concrete: float, joint_y: float) -> list[Solid]:
    """Hairline cracks and a sealed joint: dark, thin, and not what the detector looks for."""
    dark = Material(concrete * rng.uniform(0.45, 0.7))
    marks = []
    for _ in range(rng.integers(3)):
        steps = rng.normal(0, 14, (7, 2)) + rng.normal(0, 22, 2)
        marks.append(rod(rng.uniform(-500, 500, 2) + steps.cumsum(0), 1, 1.1, dark))
    if rng.random() < 0.3:
        marks.append(slab((-SPAN_MM, SPAN_MM), (joint_y - 7, joint_y + 7), 0.5, dark, 0.3))
    return marks


def _drop(
    solids: list[Solid], occupied: np.ndarray, span_mm: float, rng: np.random.Generator
) -> list[Solid]:
    """`solids` moved to a free place on the slab, or nothing if none turns up."""
    for _ in range(30):
        x, y = rng.uniform(-0.45, 0.45, 2) * span_mm
        turn = rng.uniform(0, 360)
        placed = [solid.moved((x, y), turn) for solid in solids]
        if not pairwise_iou(bounds(placed)[None], occupied).any():
            return placed
    return []
