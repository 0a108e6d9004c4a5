"""Distance along the line, from odometer readings or GNSS fixes whose keys rise."""

from dataclasses import dataclass

import numpy as np

from dmcep.core.sequences import runs
from dmcep.service.position.logs.jumps import Sensor, Steps, faults_of, medians_around
from dmcep.service.position.logs.order import named
from dmcep.service.position.logs.text import Fault

SURE_M = 0.5
"""A move that was not measured is made up only if it is known to this."""
_SEMI_MAJOR_AXIS_M, _ECCENTRICITY_SQUARED = 6_378_137.0, 6.694_379_990_14e-3  # WGS 84
_LEG_M = 20.0
"""Long beside a receiver's noise, and short beside a railway's tightest curve.

Noise across the track makes a leg a little too long, so noisy fixes get longer legs."""
_GNSS_SURE_M = 10.0
_SMOOTHING_S, _STANDING_S, _STANDING_M_S = 3.0, 10.0, 0.3


@dataclass(frozen=True)
class Distances:
    faults: np.ndarray
    metres: np.ndarray
    """One for each row without a fault. NaN from where the distance was lost."""
    doubts: list[str]


def from_odometer(keys: np.ndarray, metres: np.ndarray, timed: bool, absolute: bool) -> Distances:
    """An `absolute` log states chainage, which may truly begin again at 0 on another line."""
    least_m = 0.5 + _resolution(metres, (100, 10, 1))
    faults, steps = faults_of(keys, metres, Sensor(timed, least_m, 1, one_way=True))
    keys, metres = keys[faults == Fault.NONE], metres[faults == Fault.NONE]
    added_m, doubts, expected_m = np.zeros(len(keys)), [], steps.expected_m
    moduli_m = np.outer([1, 0.1, 0.01, 0.001], 2.0 ** np.array([8, 15, 16, 20, 24, 31, 32]))
    moduli_m = np.append(moduli_m, 10.0 ** np.arange(1, 9))
    for step in np.flatnonzero(steps.jumps).tolist():
        ends_m, lost_m = metres[step : step + 2], expected_m[step] - steps.moves_m[step]
        modulus_m = moduli_m[np.argmin(abs(moduli_m - abs(lost_m)))]
        missed_m = abs(modulus_m - abs(lost_m))
        reach_m = 1.5 * abs(expected_m[step]) + least_m
        if missed_m < min(steps.noise_m[step], modulus_m / 200) and max(abs(ends_m)) <= modulus_m:
            added_m[step + 1] = np.copysign(modulus_m, lost_m)
        elif not absolute and min(abs(ends_m)) <= reach_m and _is_brief(steps, step, timed, SURE_M):
            added_m[step + 1] = lost_m
        else:
            added_m[step + 1] = np.nan
            doubts.append(
                f"The odometer jumps from {ends_m[0]:.1f} to {ends_m[1]:.1f} m at "
                f"{named(keys[step + 1], timed)}, so later frames have no chainage."
            )
            break
    return Distances(faults, metres + np.cumsum(added_m), doubts)


def from_fixes(keys: np.ndarray, fixes: np.ndarray, timed: bool) -> Distances:
    """`fixes` are longitude + 1j * latitude. The distance falls while the car reverses."""
    middle = fixes[np.argsort(fixes.imag)[len(fixes) // 2]]
    least_m = 1 + 111e3 * _resolution(fixes.imag + fixes.real, (1e-3, 1e-4, 1e-5))
    faults, steps = faults_of(keys, offsets_m(middle, fixes), Sensor(timed, least_m, 25))
    keys, fixes = keys[faults == Fault.NONE], fixes[faults == Fault.NONE]
    # One map for a whole line would distort it, so each step is measured where it lies.
    moves_m, expected_m = offsets_m(fixes[:-1], fixes[1:]), steps.expected_m
    end, doubts = len(keys), []
    for step in np.flatnonzero(steps.jumps).tolist():
        excess_m = steps.moves_m[step] - expected_m[step]
        if abs(excess_m) < 2 * steps.noise_m[step]:
            continue
        # Either side may be the true one, which matters only for the part along the track.
        moving = abs(expected_m[step]) > steps.noise_m[step] / 4
        along_m = (excess_m * np.exp(-1j * np.angle(expected_m[step]))).real if moving else 0
        near = abs(along_m) < _GNSS_SURE_M and abs(excess_m) < 20 * _GNSS_SURE_M
        if not (near and _is_brief(steps, step, timed, _GNSS_SURE_M)):
            end = step + 1
            doubts = [
                f"The fixes jump by {abs(excess_m):.0f} m at {named(keys[end], timed)} and do not "
                "come back, so later frames have no chainage."
            ]
            break
        moves_m[step] = expected_m[step]
    places_m = np.cumsum(np.append(0, moves_m))[:end]
    times_s = (keys[:end] - keys[0]) / (1 if timed else np.median(steps.spans))
    metres = np.full(len(keys), np.nan)
    metres[:end] = _along_track(times_s, places_m) if end > 1 else 0
    if np.isnan(metres[:end]).any():
        last = named(keys[np.isfinite(metres)][-1], timed)
        doubts = [
            f"The line curves where there is no fix after {last}. Its length there is unknown, so "
            "later frames have no chainage."
        ]
    return Distances(faults, metres, doubts)


def _resolution(values: np.ndarray, candidates: tuple[float, ...]) -> float:
    """The step in which a coarse sensor counts, or 0. Only one that repeats itself is coarse."""
    moves = np.diff(values)
    if moves.all():
        return 0
    return next((x for x in candidates if abs(moves / x - np.round(moves / x)).max() < 1e-4), 0)


def _is_brief(steps: Steps, step: int, timed: bool, within_m: float) -> bool:
    """Whether the speeds on both sides tell how far the car went in this step."""
    span = steps.spans[step]
    usual = np.median(steps.spans[max(step - 10, 0) : step + 10])
    # Under a steady acceleration the two speeds lie six steps apart, and their mean is right.
    unsure_m = abs(steps.after[step] - steps.before[step]) * span / 6
    return bool(span <= (5 if timed else 1.5 * usual) and unsure_m <= within_m)


def offsets_m(origins: np.ndarray, fixes: np.ndarray) -> np.ndarray:
    """East + 1j * north, on the ellipsoid. A sphere is up to 5 m out in a kilometre."""
    latitudes = np.radians(origins.imag + fixes.imag) / 2
    flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitudes) ** 2
    radius_m = _SEMI_MAJOR_AXIS_M / np.sqrt(flattening)
    east = np.radians((fixes.real - origins.real + 180) % 360 - 180) * np.cos(latitudes)
    north = np.radians(fixes.imag - origins.imag) * (1 - _ECCENTRICITY_SQUARED) / flattening
    return np.asarray(radius_m * (east + 1j * north))


def _along_track(times_s: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """Each place projected on a line of long legs, so that noise cancels and does not add up."""
    noise_m = _noise_m(times_s, places_m)
    once_m = _averaged(times_s, places_m)
    # Averaging twice and subtracting takes out the lag of acceleration and of curves.
    change_m = 2 * once_m - _averaged(times_s, once_m) - places_m
    places_m = places_m + change_m * (3 * noise_m / (abs(change_m) + 1e-12)).clip(max=1)
    ends_s = (times_s - _STANDING_S).clip(0), (times_s + _STANDING_S).clip(max=times_s[-1])
    moved_m = abs(np.interp(ends_s[1], times_s, once_m) - np.interp(ends_s[0], times_s, once_m))
    slow = moved_m < _STANDING_M_S * (ends_s[1] - ends_s[0])

    corners = _corners(times_s, places_m, slow, (30 * noise_m).clip(_LEG_M, 2.5 * _LEG_M))
    legs_m = np.diff(places_m[corners])
    turns = np.angle(legs_m[1:] / legs_m[:-1])
    # A train cannot turn round, so a leg that points back is one in reverse.
    reversing = abs(turns) > 2 * np.pi / 3
    ways = np.cumprod(np.append(1, np.where(reversing, -1, 1)))
    turns = np.where(reversing, turns - np.pi * np.sign(turns), turns)
    arcs_m = _arcs_m(abs(legs_m), turns)
    lengths_m = ways * (abs(legs_m) + np.where(arcs_m < _GNSS_SURE_M, arcs_m, np.nan))
    leg = (np.searchsorted(corners, np.arange(len(times_s))) - 1).clip(0, len(legs_m) - 1)
    shares = (places_m - places_m[corners[leg]]) / np.where(legs_m == 0, 1, legs_m)[leg]
    metres = np.cumsum(np.append(0, lengths_m))[leg] + shares.real * lengths_m[leg]
    metres[0] = 0

    aside_m = shares.imag * abs(legs_m)[leg]
    for start, end in runs(slow):
        # Jitter goes every way, and a car that inches forward only one.
        spread_m = max(aside_m[start:end].std(), noise_m[start:end].mean())
        if metres[start:end].std() < 3 * spread_m:
            metres[start:end] = np.median(metres[start:end])
    metres -= metres[0]
    return np.asarray(metres if np.nanmax(metres) >= -np.nanmin(metres) else -metres)


def _noise_m(times_s: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """About the standard deviation of the fixes near each, from their third differences."""
    if len(times_s) < 8:
        return np.zeros(len(times_s))
    spans = np.diff(times_s)
    third_m = abs(np.diff(np.diff(places_m) / spans, 2)) * np.minimum(spans[2:], spans[:-2])
    # The quieter side counts, so that clean fixes beside noisy ones are left as they are.
    return np.asarray(np.minimum(*medians_around(np.pad(third_m, (1, 2), "edge"), 11)) / 4)


def _averaged(times_s: np.ndarray, places_m: np.ndarray) -> np.ndarray:
    """The mean about each time. It narrows at the ends and beside a silence, to stay centred."""
    rows = np.arange(len(times_s))
    before = rows - np.searchsorted(times_s, times_s - _SMOOTHING_S - 1e-3)
    reach = np.minimum(before, np.searchsorted(times_s, times_s + _SMOOTHING_S + 1e-3) - 1 - rows)
    first, last = rows - reach, rows + reach

    def mean(values: np.ndarray) -> np.ndarray:
        sums = np.cumsum(np.append(0, values))
        return np.asarray((sums[last + 1] - sums[first]) / (2 * reach + 1))

    velocities = (places_m[last] - places_m[first]) / (times_s[last] - times_s[first] + 1e-12)
    return np.asarray(mean(places_m) + velocities * (times_s - mean(times_s)))


def _corners(
    times_s: np.ndarray, places_m: np.ndarray, slow: np.ndarray, legs_m: np.ndarray
) -> np.ndarray:
    """Rows at least a leg apart. None lies in a stop, where fixes may wander as far as that."""
    each_second = np.diff(np.floor(times_s), prepend=-1) > 0
    rows = np.append(np.flatnonzero(each_second & ~slow), len(times_s) - 1)
    corners, last_m = [0], complex(places_m[0])
    for row, place_m, leg_m in zip(
        rows.tolist(), places_m[rows].tolist(), legs_m[rows].tolist(), strict=True
    ):
        if abs(place_m - last_m) >= leg_m:
            corners.append(row)
            last_m = place_m
    if len(corners) == 1:
        corners.append(int(np.argmax(abs(places_m - last_m))))
    return np.array(corners)


def _arcs_m(chords_m: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """How much longer than its chord the track is, where fixes lie far apart."""
    # The longer of two legs has the greater share of the turn between them.
    per_metre = turns / (chords_m[:-1] + chords_m[1:])
    entry, leaving = np.append(0, per_metre) * chords_m, np.append(per_metre, 0) * chords_m
    arcs_m = chords_m * (2 * entry**2 + entry * leaving + 2 * leaving**2) / 30  # A cubic's length.
    return np.where(chords_m > 3 * _LEG_M, arcs_m, 0)
