"""One rail fastener with a W-shaped elastic strip, sound or with one defect.

x runs outward from the rail's centre line, y along the track, and heights start at the slab.
"""

import numpy as np

from dmcep.data.synth.scene import Material, Solid, bounds, disc, ring_points, rod, slab

CONDITIONS = (
    "fastener",
    "washer_miss",
    "strip_miss",
    "strip_loose",
    "nut_miss",
    "nut_loose",
    "baffle_miss",
    "baffle_loose",
    "plate_miss",
    "plate_loose",
)
SEAT_TOP = 30.0
_PLATE_TOP = 52.0
BOLT = (128.0, 0.0)
# Half of the strip, around the bolt: from the middle loop, over the heel, to the toe on the rail.
_STRIP_HALF = np.array(
    [(-22, 0, 74), (-15, 16, 74), (8, 20, 75), (42, 22, 71), (58, 37, 66), (46, 54, 72),
     (5, 60, 86), (-38, 54, 84), (-61, 40, 78), (-65, 18, 76)], float
)  # fmt: skip


def steel(rng: np.random.Generator, albedo: float) -> Material:
    """Parts are all of much the same metal, so tone alone tells none of them apart."""
    return Material(albedo * rng.uniform(0.8, 1.25), rng.uniform(0.1, 0.7), rng.uniform(0.1, 0.3))


def strip(material: Material) -> Solid:
    path = np.concatenate([_STRIP_HALF[:0:-1] * (1, -1, 1), _STRIP_HALF])
    return rod(path[:, :2], 7, path[:, 2], material)


def nut(top: float, material: Material, turn_deg: float) -> Solid:
    corners = ring_points(np.array(20.0), np.radians(np.arange(6) * 60 + turn_deg))
    return Solid(corners, 2, top, material, bevel=3, filled=True, bore=10)


def fastener(
    condition: str, rng: np.random.Generator, hard: bool = False
) -> tuple[list[Solid], np.ndarray]:
    """The solids to draw, and the box to label: the whole if sound, else the part at fault.

    With `hard`, a loose part may be only just outside the tolerance of a sound one.
    """
    tone = rng.uniform(0.22, 0.42)
    iron, nylon = steel(rng, tone), Material(rng.uniform(0.12, 0.36), 0.15)
    part, _, fault = condition.partition("_")

    # Each part of the bolted stack rests on the one below, so a missing part lowers the rest.
    washer_top = (_PLATE_TOP if condition == "strip_miss" else 75) + rng.uniform(5, 7)
    nut_top = (
        washer_top
        + (13 if condition == "washer_miss" else 19)
        + rng.uniform(-1, 1) * (0.25 if hard else 1)
    )
    if condition == "nut_loose":  # Backed off along the thread: from above, only depth shows it.
        nut_top += rng.uniform(2, 6) if hard else rng.uniform(8, 16)
    parts = {
        # The baffle's inner edge lies under the plate, and the strip's heels cover more of it.
        "baffle": [
            slab((145, 228), (-66, 66), 45, nylon, 3),
            slab((212, 228), (-66, 66), 55, nylon, 4),
            *(slab((170, 214), (y - 4, y + 4), 50, nylon) for y in (-58, 0, 58)),
        ],
        "plate": [
            slab((50, 168), (-88, 88), _PLATE_TOP, iron, 4),
            *(slab((79, 101), (y - 11, y + 11), 68, iron, 4) for y in (-75, 75)),
        ],
        "strip": [strip(steel(rng, tone * 0.85)).moved(BOLT, rng.uniform(-3, 3))],
        "washer": [disc(29, washer_top, steel(rng, tone * 1.15), bore=12).moved(BOLT)],
        "nut": [nut(nut_top, steel(rng, tone * 1.15), rng.uniform(0, 60)).moved(BOLT)],
        "stud": [disc(11, rng.uniform(112, 120), steel(rng, tone)).moved(BOLT)],
    }
    if fault == "loose" and part != "nut":
        parts[part] = _displaced(part, parts[part], rng, 0.35 if hard else 1)
    if condition == "nut_miss":  # A missing nut has no corners to outline.
        box = bounds([disc(21, 0, iron).moved(BOLT)])
    else:
        box = bounds(parts.get(part) or [solid for each in parts.values() for solid in each])
    if fault == "miss":
        del parts[part]
    return [solid for each in parts.values() for solid in each], box


def _displaced(
    part: str, solids: list[Solid], rng: np.random.Generator, extent: float
) -> list[Solid]:
    sign = extent * rng.choice([-1, 1])
    if part == "baffle":
        shift = rng.uniform(0, 6), sign * rng.uniform(8, 26)
        turn = extent * rng.uniform(-13, 13)
        return [solid.moved(shift, turn, (186, 0)) for solid in solids]
    turn = sign * (rng.uniform(13, 45) if part == "strip" else rng.uniform(6, 16))
    return [solid.moved((rng.uniform(0, 5), 0), turn, BOLT) for solid in solids]
