"""Lines up two trips over one rail, whose chainages drift apart.

Counting sleepers takes out an odometer's error. That leaves an offset of some whole sleepers,
which changes only where a trip lost count. The defects that both trips found tell that offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_DRIFT_M = 15.0
_PLACED_TO_M = 0.06
"""How well two trips agree on one defect's place among the sleepers."""
_ODOMETER_ERROR = 0.01
"""Taken as the standard deviation of a distance over which no sleepers were counted."""
_OFF_BEAT = 0.25
"""In pitches. A spacing this far from a whole number of them may be miscounted."""
_MATCH, _JUMP = 3.0, 8.0
"""As log odds: what a match gains, and what an unexplained change of the offset costs."""
_BEAM = 300


@dataclass(frozen=True)
class Ruler:
    """Turns one trip's chainage into a count of its sleepers, in metres at a nominal pitch."""

    seats_m: np.ndarray
    counted_m: np.ndarray
    doubts_m: np.ndarray
    """The sum of what may have been miscounted so far."""

    @classmethod
    def of(cls, seats_m: np.ndarray, own_pitch_m: float, pitch_m: float) -> "Ruler":
        """Without seats it leaves chainage as it is."""
        if not len(seats_m):
            return cls(np.zeros(1), np.zeros(1), np.zeros(1))
        sleeper = np.cumsum(np.diff(seats_m, prepend=-np.inf) > own_pitch_m / 3) - 1
        seats_m = np.bincount(sleeper, seats_m) / np.bincount(sleeper)
        steps = np.diff(seats_m) / own_pitch_m
        if (single := steps.round() == 1).any():  # A gap is measured with this trip's odometer.
            steps /= steps[single].mean()
        whole = steps.round()
        off_beat = np.where(abs(steps - whole) > _OFF_BEAT, 0.5, 0)
        doubts = off_beat + _ODOMETER_ERROR * np.where(whole > 2, steps, 0)
        counted, doubts = (np.cumsum(np.append(0, each)) * pitch_m for each in (whole, doubts))
        return cls(seats_m, seats_m[0] + counted, doubts)

    def count(self, chainage_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts, and the doubt up to each."""
        beyond_m = chainage_m - chainage_m.clip(self.seats_m[0], self.seats_m[-1])
        return (
            np.interp(chainage_m, self.seats_m, self.counted_m) + beyond_m,
            np.interp(chainage_m, self.seats_m, self.doubts_m) + _ODOMETER_ERROR * beyond_m,
        )

    def chainage(self, counted_m: np.ndarray) -> np.ndarray:
        beyond_m = counted_m - counted_m.clip(self.counted_m[0], self.counted_m[-1])
        return np.asarray(np.interp(counted_m, self.counted_m, self.seats_m) + beyond_m)


@dataclass(frozen=True)
class Drift:
    old: Ruler
    new: Ruler
    anchors_m: np.ndarray
    """The old and the new chainage of defects that both trips found, N x 2, in their order."""

    def carried(self, old_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Old chainages in the new trip's, and how far out each may be."""
        if not len(self.anchors_m):
            return old_m, np.full(len(old_m), MOST_DRIFT_M)
        from_m, to_m = self.anchors_m[np.argsort(self.anchors_m[:, 0])].T
        after = np.searchsorted(from_m, old_m)
        around = np.stack([after - 1, after]).clip(0, len(from_m) - 1)
        counts, doubts = self.old.count(old_m)
        (old_counts, old_doubts), (new_counts, new_doubts) = (
            self.old.count(from_m[around]),
            self.new.count(to_m[around]),
        )
        new_m = self.new.chainage(new_counts + counts - old_counts)
        doubts = abs(doubts - old_doubts) + abs(self.new.count(new_m)[1] - new_doubts)
        # Where the offset jumps between two anchors, either may be the one that holds here.
        spread_m = np.where(doubts.max(0) < _PLACED_TO_M, abs(new_m[1] - new_m[0]), 0)
        best = (doubts + 1e-6 * abs(old_m - from_m[around])).argmin(0), np.arange(len(old_m))
        # A single match may be chance.
        least_m = MOST_DRIFT_M if len(from_m) == 1 else 0
        return new_m[best], (3 * doubts[best] + spread_m).clip(least_m, MOST_DRIFT_M)


def find_drift(old: Ruler, new: Ruler, candidates: Sequence[tuple[np.ndarray, float]]) -> Drift:
    """The likeliest chain of matches, by Viterbi's algorithm.

    `candidates` has, for each new defect in order, the chainages of the old ones that it could be,
    and its own.
    """
    pairs_m: list[tuple[float, float]] = []
    links: list[int] = []
    # A row for each chain that may still win: score, offset, old doubt, new doubt, last pair.
    beam = np.empty((0, 5))
    for old_m, new_m in candidates:
        if not len(old_m):
            continue
        (counts, doubts), (count, doubt) = old.count(old_m), new.count(np.full(len(old_m), new_m))
        offsets = count - counts
        # A chain may begin here. Of two that are equally long, the one with less drift wins.
        scores, link = -abs(new_m - old_m) / MOST_DRIFT_M, np.full(len(old_m), -1.0)
        if len(beam):
            unsure_m = abs(doubts[:, None] - beam[:, 2]) + abs(doubt[:, None] - beam[:, 3])
            sigma_m = _PLACED_TO_M + unsure_m
            misfit = ((offsets[:, None] - beam[:, 1]) / sigma_m) ** 2 / 2
            # However long the count was lost, a match after it still gains something.
            vague = np.minimum(np.log(sigma_m / _PLACED_TO_M), _MATCH - 1)
            joined = beam[:, 0] - np.minimum(misfit + vague, _JUMP)
            link = np.where(joined.max(1) > scores, beam[joined.argmax(1), 4], link)
            scores = np.maximum(scores, joined.max(1))
        rows = len(pairs_m) + np.arange(len(old_m))
        beam = np.vstack([beam, np.stack([scores + _MATCH, offsets, doubts, doubt, rows], 1)])
        beam = beam[np.argsort(-beam[:, 0], kind="stable")[:_BEAM]]
        beam = beam[beam[:, 0] >= beam[0, 0] - _JUMP]
        pairs_m += [(each, new_m) for each in old_m.tolist()]
        links += link.astype(int).tolist()
    chain, row = [], int(beam[0, 4]) if len(beam) else -1
    while row >= 0:
        chain.append(pairs_m[row])
        row = links[row]
    return Drift(old, new, np.array(chain[::-1]).reshape(-1, 2))
