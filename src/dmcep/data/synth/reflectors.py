"""What reflects ultrasound in a rail, as the strokes that each probe draws of it.

A forward probe draws a rising stroke as it nears a reflector, and a backward one a falling stroke.
Sizes are pixels of the packaged instrument, with x counted from the reflector.
"""

import itertools
from typing import NamedTuple

import numpy as np

from dmcep.tasks.bscan.cracks import Side

SURFACE, JAW, HEAD_END, HOLE_ROW, WEB_END, FOOT = 12, 80, 110, 165, 270, 327
_STEEP, _SHALLOW = 1.25, 0.5
"""Rows for each column, of the 37° and the 70° probes' strokes."""


class Stroke(NamedTuple):
    probe: str
    x1: float
    y1: float
    x2: float
    y2: float


class Reflector(NamedTuple):
    strokes: list[Stroke]
    shadow: float = 0
    """Half the length over which it hides the bottom echo."""
    defect: str | None = None
    side: Side | None = None


Placed = list[tuple[float, Reflector]]


def hole(rng: np.random.Generator, size: float = 1, row: float = HOLE_ROW) -> Reflector:
    """An A: the top seen from above, and a flank from either side."""
    row, half = row + rng.normal(0, 2), size * rng.uniform(4, 7)
    strokes = [Stroke("I", -half, row, half, row)]
    for probe, sign in ("G", -1), ("H", 1):
        top = sign * (half + rng.uniform(3, 6)), row + rng.uniform(2, 7)
        strokes.append(_slanted(probe, *top, size * rng.uniform(19, 26), rng))
    return Reflector(strokes, half + 2)


def wire_hole(rng: np.random.Generator) -> Reflector:
    return hole(rng, rng.uniform(0.45, 0.65), HOLE_ROW + rng.uniform(-15, 45))


def cracked_hole(rng: np.random.Generator) -> Reflector:
    sound, sign = hole(rng), int(rng.choice([-1, 1]))
    top, own = sound.strokes[0], sound.strokes[1 + (sign > 0)]
    sides: tuple[Side, ...] = ("upper", "lower", "horizontal")
    side, height = sides[rng.choice(3, p=(0.4, 0.45, 0.15))], rng.uniform(10, 28)
    if side == "upper":  # Past the hole, as its probe travels.
        start = -sign * rng.uniform(36, 52), own.y1 - rng.uniform(6, 22)
        crack = _slanted(own.probe, *start, height, rng)
    elif side == "horizontal":
        start = sign * (top.x2 + rng.uniform(18, 24)), top.y1 + rng.uniform(8, 14)
        crack = Stroke("I", *start, start[0] + sign * rng.uniform(9, 24), start[1])
    elif rng.random() < 0.3:  # Bonded: the hole's stroke runs on.
        crack = _slanted(own.probe, own.x2, own.y2, rng.uniform(17, 28), rng)
    else:
        start = own.x2 + sign * rng.uniform(-10, 2), own.y2 + rng.uniform(8, 20)
        crack = _slanted(own.probe, *start, height, rng)
    return Reflector([*sound.strokes, crack], sound.shadow, "bolt_hole", side)


def joint(rng: np.random.Generator, cracked: bool) -> Placed:
    """The rail's end, which every probe sees, and three bolt holes on either side."""
    strokes = []
    for probe in "ABCDEF":
        x, y = _way(probe) * rng.uniform(2, 14), rng.uniform(14, 30)
        strokes.append(_slanted(probe, x, y, rng.uniform(35, 60), rng))
    for probe, y in itertools.product("GH", (SURFACE + 10, FOOT - 24)):
        x = _way(probe) * rng.uniform(2, 8)
        strokes.append(_slanted(probe, x, y, rng.uniform(12, 24), rng))
    places = [sign * x for sign in (-1, 1) for x in (50, 140, 230)]
    bad = rng.integers(len(places)) if cracked else None
    holes = [(x, cracked_hole(rng) if i == bad else hole(rng)) for i, x in enumerate(places)]
    return [(0, Reflector(strokes, rng.uniform(3, 8))), *holes]


def weld(rng: np.random.Generator) -> Reflector:
    """Its collar echoes under the head and at the foot, but never in the straight 70° probes."""
    strokes = []
    for probe in (each for each in "ABCD" if rng.random() < 0.8):
        x, y = _way(probe) * rng.uniform(4, 24), JAW + rng.uniform(-22, 8)
        strokes.append(_slanted(probe, x, y, rng.uniform(7, 20), rng))
    for probe in (each for each in "GH" if rng.random() < 0.8):
        x, y = _way(probe) * rng.uniform(16, 26), FOOT - rng.uniform(4, 12)
        strokes.append(_slanted(probe, x, y, rng.uniform(8, 16), rng))
    return Reflector(strokes, rng.uniform(0, 10))


def spalling(rng: np.random.Generator) -> Reflector:
    """A rough running surface: short, shallow echoes in any 70° probe."""
    strokes = []
    for _ in range(rng.integers(3, 12)):
        probe, x, y = str(rng.choice(list("ABCDEF"))), rng.normal(0, 30), rng.uniform(2, 14)
        strokes.append(_slanted(probe, x, y, rng.uniform(2, 7), rng))
    return Reflector(strokes)


def head_crack(rng: np.random.Generator) -> Reflector:
    row, straight = rng.uniform(24, JAW - 8), str(rng.choice(list("EF")))
    others = [probe for probe in "ABCDEF" if probe != straight and rng.random() < 0.22]
    strokes = [_slanted(straight, 0, row, rng.uniform(9, 26), rng)]
    strokes += [
        _slanted(probe, rng.normal(0, 6), row + rng.normal(0, 7), rng.uniform(7, 22), rng)
        for probe in others
    ]
    return Reflector(strokes, 0, "head")


def web_crack(rng: np.random.Generator) -> Reflector:
    row = rng.uniform(HEAD_END + 12, WEB_END - 45)
    if rng.random() < 0.45:
        probe = str(rng.choice(list("GH")))
        return Reflector([_slanted(probe, 0, row, rng.uniform(16, 40), rng)], 0, "web")
    half, rise = rng.uniform(9, 36), rng.uniform(-5, 5)
    strokes = [Stroke("I", -half, row, half, row + rise)]
    if rng.random() < 0.5:  # Its second bounce.
        strokes.append(Stroke("I", -0.7 * half, row + 14, 0.7 * half, row + 14 + rise))
    return Reflector(strokes, half, "web")


def base_crack(rng: np.random.Generator) -> Reflector:
    """The corner that it makes with the foot draws a V, of which one arm may be lost."""
    strokes = []
    for probe in rng.permutation(list("GH"))[: 1 + (rng.random() < 0.75)]:
        height = rng.uniform(14, 34)
        x = _way(probe) * (rng.uniform(-3, 3) - height / _STEEP)
        strokes.append(_slanted(probe, x, FOOT - height - rng.uniform(0, 4), height, rng))
    return Reflector(strokes, rng.uniform(0, 5), "base")


def _way(probe: str) -> int:
    """Where a stroke's deep end lies: behind the reflector for a forward probe."""
    return -1 if probe in "ACEG" else 1


def _slanted(probe: str, x: float, y: float, height: float, rng: np.random.Generator) -> Stroke:
    slope = (_STEEP if probe in "GH" else _SHALLOW) * rng.uniform(0.88, 1.12)
    return Stroke(probe, x, y, x + _way(probe) * height / slope, y + height)
