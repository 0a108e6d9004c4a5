"""Readings that no train could produce. Places are complex metres, so an odometer's are real."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dmcep.core.sequences import runs
from dmcep.service.position.logs.text import Fault

_FASTEST_M_S = 125
_ACCELERATION_M_S2 = 1.0
_STAMP_ERROR_S = 0.2
"""A computer stamps a reading when it arrives, which is not quite when it was taken."""
_NEIGHBOURS = 5
_MOST_JUMPS_AWAY = 100


@dataclass(frozen=True)
class Sensor:
    timed: bool
    least_jump_m: float
    most_noise_m: float
    one_way: bool = False
    """Whether a lone step against the direction of travel is a jump, however long it took."""


@dataclass(frozen=True)
class Steps:
    """From each row to the next."""

    spans: np.ndarray
    moves_m: np.ndarray
    before: np.ndarray
    """The usual velocity of the steps before, in metres for each unit of the key."""
    after: np.ndarray
    noise_m: np.ndarray
    jumps: np.ndarray

    @property
    def expected_m(self) -> np.ndarray:
        return np.asarray((self.before + self.after) / 2 * self.spans)


def medians_around(values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of the `count` values before each and after it. At an end, the other side stands in."""
    if np.iscomplexobj(values):
        real, imaginary = medians_around(values.real, count), medians_around(values.imag, count)
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
    count = min(count, len(values))
    medians = np.sort(sliding_window_view(values, count))[:, count // 2]
    rows = np.arange(len(values))
    return medians[(rows - count).clip(0)], medians[(rows + 1).clip(max=len(medians) - 1)]


def steps_of(keys: np.ndarray, places_m: np.ndarray, sensor: Sensor) -> Steps:
    spans, moves_m = np.diff(keys), np.diff(places_m)
    velocities = moves_m / spans
    too_fast = sensor.timed & (abs(moves_m) > _FASTEST_M_S * (spans + _STAMP_ERROR_S) + 10)
    if too_fast.any() and not too_fast.all():
        velocities = np.interp(keys[1:], keys[1:][~too_fast], velocities[~too_fast])
    before, after = medians_around(velocities, _NEIGHBOURS)
    change_m = abs(np.diff(velocities, prepend=velocities[0])) * spans
    noise_m = (3 * np.maximum(*medians_around(change_m, 9))).clip(max=sensor.most_noise_m)
    speeds = np.maximum(abs(before), abs(after))
    noise_m += sensor.least_jump_m + sensor.timed * speeds * _STAMP_ERROR_S
    # The neighbours' median is three steps away. Frame numbers say nothing of acceleration.
    slack_m = 3 * _ACCELERATION_M_S2 * spans**2 if sensor.timed else 2 * speeds * spans
    middle, reach = (before + after) / 2, abs(after - before) / 2
    jumps = abs(moves_m - middle * spans) > reach * spans + noise_m + slack_m
    if sensor.one_way:
        way = np.sign(np.sign(moves_m).sum())
        backwards = np.maximum(-way * before, -way * after).clip(0)
        jumps |= -way * moves_m > 3 * backwards * spans + noise_m
    # Fewer steps cannot outvote one of their own.
    return Steps(spans, moves_m, before, after, noise_m, too_fast | (jumps & (len(spans) > 3)))


def stale(keys: np.ndarray, places_m: np.ndarray, timed: bool) -> np.ndarray:
    """Rows that repeat a reading because the logger writes more often than the sensor reports."""
    changes = np.flatnonzero(np.diff(places_m, prepend=np.nan) != 0)
    counts, held = np.diff(changes, append=len(keys)), np.diff(keys[changes], append=np.inf)
    longest = 2.0 if timed else 0
    if len(changes) > 5 and np.median(counts) > 1:
        longest = max(longest, 2 * float(np.median(held)))
    repeats = np.repeat(held <= longest, counts)
    repeats[changes] = False
    return repeats


def faults_of(keys: np.ndarray, places_m: np.ndarray, sensor: Sensor) -> tuple[np.ndarray, Steps]:
    """Each row's fault, and the steps between the rest, in which only lasting jumps remain."""
    faults = np.zeros(len(keys), int)
    steps = steps_of(keys, places_m, sensor)
    # Wild rows hide lesser ones beside them, so look again once they are gone.
    for find, fault in (_frozen, Fault.FROZEN), *[(_strays, Fault.JUMP)] * 3:
        rows = np.flatnonzero(faults == Fault.NONE)
        found = find(keys[rows], places_m[rows], steps)
        if found.any() and np.count_nonzero(~found) > 1:
            faults[rows[found]] = fault
            steps = steps_of(keys[rows[~found]], places_m[rows[~found]], sensor)
    return faults, steps


def _frozen(keys: np.ndarray, places_m: np.ndarray, steps: Steps) -> np.ndarray:
    """A reading that was held while the car went on, as in a tunnel, and then caught up."""
    found = np.zeros(len(keys), bool)
    for first, last in runs(steps.moves_m == 0):
        if last < len(steps.spans) and steps.after[last]:
            ahead_m = steps.after[last] * steps.spans[last]
            speed = max(abs(steps.before[first]), abs(steps.after[last]))
            most_m = 2 * speed * (keys[last + 1] - keys[first])
            caught_up = (steps.moves_m[last] / ahead_m).real > 1.8 or steps.jumps[last]
            onward = (steps.moves_m[last] / ahead_m).real > 0
            moving = abs(steps.before[first]) > 0.3 * speed or steps.jumps[last]
            if caught_up and onward and moving and abs(steps.moves_m[last]) < most_m:
                found[first + 1 : last + 1] = True
    return found


def _strays(keys: np.ndarray, places_m: np.ndarray, steps: Steps) -> np.ndarray:
    """Rows between a jump away and a jump back, and a few beyond a jump at either end."""
    found = np.zeros(len(keys), bool)
    jumps = np.flatnonzero(steps.jumps)
    excess_m = steps.moves_m - steps.expected_m

    def joins(first: np.ndarray | int, last: np.ndarray | int) -> np.ndarray:
        """Whether the car would have come from row `first` to row `last` anyway."""
        before, after, span = steps.before[first], steps.after[last - 1], keys[last] - keys[first]
        missed_m = abs(places_m[last] - places_m[first] - (before + after) / 2 * span)
        allowed_m = steps.noise_m[first] + abs(after - before) * span / 2
        return np.asarray(missed_m < np.minimum(allowed_m, abs(excess_m[jump]) / 2))

    done = 0
    for index, jump in enumerate(jumps.tolist()):
        if jump < done:
            continue
        later = jumps[index + 1 : index + _MOST_JUMPS_AWAY]
        if abs(excess_m[jump]) < 2 * steps.noise_m[jump]:
            # Noise makes such a jump now and then, and two of them far apart are no pair.
            later = later[later <= jump + _NEIGHBOURS]
        left_m = abs(excess_m[jump] + np.cumsum(excess_m[later]))
        cancels = left_m < np.minimum(steps.noise_m[jump] + 10, abs(excess_m[jump]) / 3)
        if (back := later[cancels | joins(jump, later + 1)]).size:
            first, done = jump, back[0] + 1
        elif jump + 2 < len(keys) and joins(jump, jump + 2):
            first, done = jump, jump + 2
        elif jump and joins(jump - 1, jump + 1):
            first, done = jump - 1, jump + 1
        elif found[: jump + 1].sum() > jump - 2 and jump < len(keys) / 2:
            first, done = -1, jump + 1
        elif len(keys) - jump <= 3:
            first, done = jump, len(keys)
        else:
            continue
        found[first + 1 : done] = True
    return found
