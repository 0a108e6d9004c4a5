"""Puts a run's frames in their order on the line, and counts those that never came."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmcep.service.naming import TIME_STAMP, parse_name, stride

RESTART = "the frames' counter began again"
PAUSE = "the frames' times do not show how many were lost"
_FEWEST = 3
"""Frames that make a leg. Fewer, among others that do, are stray files."""
_LEAP = 1000
_LONG_STEP, _NEAT, _STEADY = 1.4, 0.25, 0.1
_FEW_LOST, _NO_TIME_TO_BRAKE_S = 3, 3.0
_AROUND = 8


@dataclass(frozen=True)
class Frames:
    """Columns, with a row for each frame in the order of arrival."""

    names: Sequence[str]
    legs: np.ndarray
    sequences: np.ndarray
    times_s: np.ndarray
    imageless: np.ndarray
    """True where only depth came."""
    unpaired: np.ndarray


@dataclass(frozen=True)
class Count:
    numbers: np.ndarray
    """Each frame's count from the first. Only direct neighbours differ by 1."""
    order: np.ndarray
    """The rows of the frames that are part of the line, along it."""
    breaks: dict[int, str]
    """The rows before which the count was lost, each with the cause."""
    keys: np.ndarray
    """What a log calls each frame. NaN after a restart."""
    by_counter: bool


def count_frames(frames: Frames, named_by_time: bool, placed: bool) -> Count:
    """With `placed` the frames are a line, so that irregular names are a cause for doubt."""
    size = len(frames.names)
    order = np.lexsort((frames.sequences, frames.legs))
    legs = np.split(order, np.flatnonzero(np.diff(frames.legs[order])) + 1) if size else []
    families = [parse_name(frames.names[rows[0]]).family for rows in legs]
    scattered = sum(len(rows) for rows in legs if len(rows) < _FEWEST)
    if len(set(families)) > 1 and 2 * scattered > size:  # Such names are no counter.
        return Count(np.arange(size, dtype=float), np.arange(size), {}, np.arange(size), False)
    numbers, keys = np.full(size, np.nan), np.full(size, np.nan)
    line: list[np.ndarray] = []
    breaks, start, by_counter = {}, 0.0, True
    for rows in _without_strays(frames, legs, families):
        name, sequences = parse_name(frames.names[rows[0]]), frames.sequences[rows]
        steps = np.diff(sequences)
        by_ones = not len(steps) or np.median(steps) < 2 or (placed and stride(steps.tolist()) == 1)
        if by_ones and not named_by_time and not name.clock:
            rows, steps, unsure = _without_outliers(rows, steps, frames.unpaired)
        else:
            steps, unsure = _by_times(frames, rows, name.clock, placed)
        if line:
            breaks[int(rows[0])] = RESTART
        breaks |= dict.fromkeys(rows[1:][unsure].tolist(), PAUSE)
        numbers[rows] = start + np.cumsum([0, *np.where(unsure, 2, steps)])
        if not line:
            by_counter = name.counter is not None and bool(by_ones)
            keys[rows] = frames.sequences[rows]
            if name.clock:
                keys[rows] = np.where(np.cumsum([0, *unsure]), np.nan, numbers[rows])
        line.append(rows)
        start = numbers[rows[-1]] + 2
    strays = np.isnan(numbers)
    numbers[strays] = start + 2 * np.arange(strays.sum())
    return Count(numbers, np.concatenate(line) if line else order, breaks, keys, by_counter)


def _without_strays(
    frames: Frames, legs: list[np.ndarray], families: list[str]
) -> list[np.ndarray]:
    sizes = Counter[str]()
    for rows, family in zip(legs, families, strict=True):
        sizes[family] += len(rows)
    main = max(sizes, key=sizes.__getitem__, default="")
    kept: list[np.ndarray] = []
    for rows, family in zip(legs, families, strict=True):
        foreign = family != main and (
            len(rows) < _FEWEST or not family or frames.unpaired[rows].all()
        )
        # The camera went on counting after this frame, which is thus one of its own over again.
        repeat = len(rows) == 1 and kept and kept[-1].max() > rows[0] > kept[-1].min()
        if not foreign and not repeat:
            kept.append(rows)
    return kept


def _without_outliers(
    rows: np.ndarray, steps: np.ndarray, unpaired: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A file or two numbered far from all others are strays. One that is first leaves a doubt."""
    first, last, unsure = 0, len(rows), np.zeros(len(steps), bool)
    for at in np.flatnonzero(steps > _LEAP).tolist() if len(rows) > 2 * _FEWEST else ():
        if len(rows) - at <= _FEWEST:
            last = min(last, at + 1)
        elif at + 1 < _FEWEST:
            first, unsure[at] = at + 1 if unpaired[rows[: at + 1]].all() else first, True
    return rows[first:last], steps[first : last - 1], unsure[first : last - 1]


def _by_times(
    frames: Frames, rows: np.ndarray, clock: bool, placed: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The frames in each step of a leg whose names are time stamps, and where that is unsure."""
    sequences, times_s = frames.sequences[rows], frames.times_s[rows]
    if not placed and not clock and np.isnan(times_s).all():
        return np.ones(len(rows) - 1), np.zeros(len(rows) - 1, bool)
    # Depth that lies between two images in time is no frame of its own.
    counted = np.flatnonzero(~frames.imageless[rows])
    counted = counted if len(counted) > 1 else np.arange(len(rows))
    offsets = (sequences - sequences[0]).astype(float)
    steps = np.diff(offsets[counted])
    if clock:
        unit_s = 1e-6
    elif np.isfinite(times_s[-1]) and sequences[-1]:
        unit_s = times_s[-1] / sequences[-1]
    elif sequences[0] >= TIME_STAMP:
        unit_s = 1000.0 ** -((len(str(sequences[0])) - 10) // 3)
    else:  # A counter that goes up by more than one.
        unit_s = 0
    counts = np.ones(len(steps))
    if len(steps) > 1:
        padded = np.pad(steps, _AROUND // 2, "reflect")
        windows = np.lib.stride_tricks.sliding_window_view(padded, _AROUND + 1)
        long = steps > _LONG_STEP * np.quantile(windows, 0.4, 1)
        for at in np.flatnonzero(long).tolist():
            counts[at] = _frames_in(steps, long, at, unit_s)
    numbers = np.cumsum([0, *np.nan_to_num(counts, nan=2)])
    usual = np.median(steps) if len(steps) else 1
    beyond = (offsets - offsets.clip(offsets[counted[0]], offsets[counted[-1]])) / usual
    numbers = np.round(np.interp(offsets, offsets[counted], numbers) + beyond)
    unsure = np.zeros(len(rows) - 1, bool)
    unsure[counted[1:][np.isnan(counts)] - 1] = True
    return np.diff(numbers), unsure


def _frames_in(steps: np.ndarray, long: np.ndarray, at: int, unit_s: float) -> float:
    """How many frames a long step holds, or NaN. The car may have slowed, or frames were lost."""
    start = max(at - 2, 0)
    peak = start + int(steps[start : at + 3].argmax())
    slopes = [x for x in (steps[:peak][::-1][:3], steps[peak + 1 : peak + 4]) if len(x) == 3]
    if slopes and all(a > 1.03 * b and b > 1.03 * c and a > 1.2 * c for a, b, c in slopes):
        return 1  # It braked and gathered speed again.
    sides = slice(max(at - _AROUND, 0), at), slice(at + 1, at + 1 + _AROUND)
    usual = [steps[x][~long[x]].mean() for x in sides if (~long[x]).any()]
    if not usual:
        return np.nan
    ratio = steps[at] / np.mean(usual)
    if at + 1 < len(steps) and steps[at : at + 2].sum() < (1 + _LONG_STEP) * np.mean(usual):
        return 1  # This frame was late, and the next on time.
    brief = round(ratio) <= _FEW_LOST + 1 or steps[at] * unit_s <= _NO_TIME_TO_BRAKE_S
    neat = abs(ratio - round(ratio)) < _NEAT and np.ptp(usual) < _STEADY * max(usual)
    return round(ratio) if brief and neat else np.nan
