"""Simulated B-scans: defects among the sound reflectors that resemble them, with noise."""

from dataclasses import dataclass

import cv2
import numpy as np

from dmcep.data.synth import reflectors
from dmcep.data.synth.reflectors import FOOT, Placed, Reflector
from dmcep.tasks.bscan.cracks import Side
from dmcep.vision.boxes import Labels
from dmcep.vision.instrument import PROBES, Instrument

NAMES = ("head", "bolt_hole", "web", "base")
_DEFECTS = {"head_crack": 0.5, "cracked_hole": 0.14, "web_crack": 0.19, "base_crack": 0.17}
"""By their functions in `reflectors`, and as unequal as in the paper's set."""
_SOUND = {"joint": 0.12, "weld": 0.28, "hole": 0.15, "wire_hole": 0.2, "spalling": 0.25}
_MARGIN_PX, _BOX_MARGIN_PX = 700, 4
_LOST_COUPLING = 0.025


@dataclass(frozen=True)
class Scan:
    image: np.ndarray
    labels: Labels
    """In fractions of the image."""
    sides: list[Side | None]
    uncoupled: list[tuple[int, int]]
    """Columns in which the probes had lost contact."""


def render(
    instrument: Instrument, width: int, rng: np.random.Generator, defect_share: float = 0.4
) -> Scan:
    """`defect_share` of the reflectors are defects. Only sound ones are cut by the edges."""
    probes = np.zeros((instrument.height, width), np.uint8)
    _draw_bottom_echo(probes, rng)
    rows, uncoupled, x = [], [], -rng.uniform(0, _MARGIN_PX)
    while (x := x + rng.uniform(15, 260)) < width:
        if rng.random() < _LOST_COUPLING:
            span = max(round(x), 0), min(round(x := x + rng.uniform(40, 300)), width)
            uncoupled += [span] * (span[1] > span[0])
            continue
        group = _group(rng, rng.random() < defect_share)
        spans = [_box(each) + offset * np.array([1, 0, 1, 0]) for offset, each in group]
        x -= min(box[0] for box in spans)
        for (offset, each), box in zip(group, spans, strict=True):
            box += (x, 0, x, 0)
            if each.defect and not (box[0] >= 0 and box[2] <= width):
                continue
            _draw(probes, each, x + offset, rng)
            rows += [(box, each)] * bool(each.defect)
        x = max(box[2] for box in spans)
    for start, end in uncoupled:
        probes[:, start:end] = 0
    _draw_noise(probes, rng)
    boxes = np.array([box for box, _ in rows], np.float32).reshape(-1, 4)
    classes = np.array([NAMES.index(str(each.defect)) for _, each in rows], np.int64)
    labels = Labels(boxes, classes).scaled(1 / width, 1 / instrument.height)
    return Scan(_picture(probes, instrument), labels, [each.side for _, each in rows], uncoupled)


def _group(rng: np.random.Generator, defective: bool) -> Placed:
    shares = _DEFECTS if defective else _SOUND
    kind = list(shares)[rng.choice(len(shares), p=list(shares.values()))]
    if kind == "joint" or (kind == "cracked_hole" and rng.random() < 0.6):
        return reflectors.joint(rng, cracked=defective)
    group: Placed = [(0, getattr(reflectors, kind)(rng))]
    # Cracks start at welds, and under spalling.
    if kind == "head_crack" and rng.random() < 0.3:
        group.append((rng.choice([-1, 1]) * rng.uniform(60, 110), reflectors.weld(rng)))
    elif kind == "head_crack" and rng.random() < 0.3:
        group.append((0, reflectors.spalling(rng)))
    return [each for each in group if each[1].strokes] or _group(rng, defective)


def _box(reflector: Reflector) -> np.ndarray:
    ends = np.array([stroke[1:] for stroke in reflector.strokes]).reshape(-1, 2)
    return np.concatenate([ends.min(0) - _BOX_MARGIN_PX, ends.max(0) + _BOX_MARGIN_PX])


def _draw(probes: np.ndarray, reflector: Reflector, x: float, rng: np.random.Generator) -> None:
    start, end = (max(round(x + sign * reflector.shadow), 0) for sign in (-1, 1))
    foot = probes[FOOT - 4 :, start:end]
    foot[foot == PROBES.index("I") + 1] = 0
    for probe, x1, y1, x2, y2 in reflector.strokes:
        # One ping a column, some of them lost, each a few rows deep.
        columns = np.arange(round(x + min(x1, x2)), round(x + max(x1, x2)) + 1)
        rows = np.linspace(*((y1, y2) if x1 < x2 else (y2, y1)), len(columns))
        rows = (rows + rng.normal(0, 0.45, len(rows))).round().astype(int)
        heard = rng.random(len(rows)) > rng.uniform(0, 0.15)
        heard &= (columns >= 0) & (columns < probes.shape[1])
        for depth in range(-1, rng.integers(2, 4)):
            probes[(rows[heard] + depth).clip(0, len(probes) - 1), columns[heard]] = (
                PROBES.index(probe) + 1
            )


def _draw_bottom_echo(probes: np.ndarray, rng: np.random.Generator) -> None:
    columns = np.flatnonzero(rng.random(probes.shape[1]) > 0.03)
    rows = FOOT + np.round(np.sin(columns / rng.uniform(80, 300))).astype(int)
    probes[rows, columns] = probes[rows - 1, columns] = PROBES.index("I") + 1


def _draw_noise(probes: np.ndarray, rng: np.random.Generator) -> None:
    """Many specks of up to three pixels, and a few blots that denoising leaves."""
    height, width = probes.shape
    for per_column, largest in (rng.uniform(0, 1) ** 2 * 2.5, 3), (rng.uniform(0, 0.03), 8):
        count = round(per_column * width)
        y, x = rng.integers(2, height - 2, count), rng.integers(width, size=count)
        probe, sizes = rng.integers(1, len(PROBES) + 1, count), rng.integers(1, largest + 1, count)
        for number in range(largest):
            own = (sizes > number) & (probes[y, x] == 0)
            probes[y[own], x[own]] = probe[own]
            y = (y + rng.integers(-1, 2, count)).clip(0, height - 1)
            x = (x + rng.integers(0, 2, count)).clip(0, width - 1)


def _picture(probes: np.ndarray, instrument: Instrument) -> np.ndarray:
    lines = probes[list(instrument.line_rows)]
    probes[list(instrument.line_rows)] = np.where(lines, lines, len(PROBES) + 1)
    colours = [instrument.background, *instrument.palette[: len(PROBES)], instrument.line_colour]
    table = np.zeros((256, 1, 3), np.uint8)
    table[: len(colours), 0] = np.array(colours)[:, ::-1]
    return cv2.LUT(cv2.merge([probes] * 3), table)
