"""The line on the map: latitude and longitude for a chainage, from the log's fixes."""

from dataclasses import dataclass

import numpy as np

from dmcep.service.position.logs.distance import offsets_m
from dmcep.service.position.logs.loading import PositionLog
from dmcep.service.position.placing import Places

_STEP_M = 5.0
"""Fixes are averaged over so much track, which evens out their noise and cuts no curve."""
_LONGEST_STEP_M, _BEYOND_M = 100.0, 15.0
"""Across a longer stretch without a fix, or further from the last one, the route is not guessed."""
_LEAST_LENGTH_M = 1.0


@dataclass(frozen=True)
class Route:
    chainage_m: np.ndarray
    """Rising."""
    fixes: np.ndarray
    """Longitude + 1j * latitude. The longitude goes on counting past 180 degrees."""

    def at(self, chainage_m: np.ndarray, right_m: np.ndarray | float = 0.0) -> np.ndarray:
        """Fixes, or NaN. `right_m` is from the track's middle, facing the way chainage rises."""
        known_m, fixes = self.chainage_m, self.fixes
        slopes = np.gradient(fixes, known_m)
        row = (np.searchsorted(known_m, chainage_m) - 1).clip(0, len(known_m) - 2)
        step_m = known_m[row + 1] - known_m[row]
        t = ((chainage_m - known_m[row]) / step_m).clip(0, 1)
        slope = (1 - t) * slopes[row] + t * slopes[row + 1]
        # A parabola between the two, since a chord would cut the curve.
        middle = (1 - t) * fixes[row] + t * fixes[row + 1]
        middle += t * (1 - t) * step_m * (slopes[row] - slopes[row + 1]) / 2
        middle += (chainage_m - known_m[row] - t * step_m) * slope

        with np.errstate(invalid="ignore"):
            heading, degree_m = (
                offsets_m(middle, middle + slope),
                1e4 * offsets_m(middle, middle + 1e-4 + 1e-4j),
            )
            aside_m = -1j * right_m * heading / np.abs(heading)
            found = middle + aside_m.real / degree_m.real + 1j * aside_m.imag / degree_m.imag
        nearest_m = np.minimum(abs(chainage_m - known_m[row]), abs(chainage_m - known_m[row + 1]))
        spanned = (t > 0) & (t < 1) & (step_m <= _LONGEST_STEP_M)
        return np.where(spanned | (nearest_m <= _BEYOND_M), found, np.nan)


def route_of(log: PositionLog, places: Places) -> Route | None:
    if not len(log.fixes) or not len(log.rows):
        return None
    keys, longitudes, latitudes = log.fixes.T
    # A fix that a later version of the log set aside has no row.
    row = np.searchsorted(log.rows[:, 0], keys).clip(max=len(log.rows) - 1)
    factor, offset_m = places.log_to_chainage
    chainage_m = factor * log.rows[row, 1] + offset_m
    known = (log.rows[row, 0] == keys) & np.isfinite(chainage_m)
    if not known.any() or (length_m := np.ptp(chainage_m := chainage_m[known])) < _LEAST_LENGTH_M:
        return None
    steps = np.floor((chainage_m - chainage_m.min()) / length_m * (length_m // _STEP_M + 1.999))
    _, step, counts = np.unique(steps, return_inverse=True, return_counts=True)
    columns = chainage_m, np.unwrap(longitudes[known], period=360), latitudes[known]
    means_m, east, north = (np.bincount(step, column) / counts for column in columns)
    return Route(means_m, east + 1j * north)
