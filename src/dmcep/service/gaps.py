"""The track that was not inspected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dmcep.service.position import Places

NEVER_CAME = "no frame came"
_SEAM_M = 0.02


def gaps(names: Sequence[str], causes: Sequence[str | None], places: Places) -> Iterator[dict]:
    """Each stretch between two inspected frames that holds a missed frame, or bare track.

    `causes` is None for an inspected frame. `from_m` and `to_m` bound what no such frame shows.
    """
    order = np.argsort(places.numbers, kind="stable").tolist()
    numbers, middle_m = places.numbers.tolist(), places.chainage_m.tolist()
    half_m, sign = places.length_m / 2, np.sign(places.length_m)
    before: int | None = None
    missed: list[int] = []
    for after in [*order, None]:
        if after is not None and causes[after]:
            missed.append(after)
            continue
        ends = [row for row in (before, *missed, after) if row is not None]
        if ends:
            first, last = ends[0], ends[-1]
            from_m = middle_m[first] + (-half_m if before is None else half_m)
            to_m = middle_m[last] + (half_m if after is None else -half_m)
            bare_m = sign * (to_m - from_m)
            absent = round(numbers[last] - numbers[first]) + 1 - len(ends)
            if missed or absent > 0 or (len(ends) > 1 and bare_m > _SEAM_M):
                counts = Counter(str(causes[row]) for row in missed) + Counter({NEVER_CAME: absent})
                yield {
                    "first_frame": names[missed[0] if missed else first],
                    "last_frame": names[missed[-1] if missed else last],
                    "first_number": numbers[first] + (before is not None),
                    "frames": counts.total(),
                    "from_m": metres(from_m),
                    "to_m": metres(from_m if bare_m <= 0 else to_m),
                    "length_m": metres(np.maximum(bare_m, 0)),
                    "causes": dict(counts) or {"the frames do not meet": 0},
                }
        before, missed = after, []


def metres(value: Any) -> float | None:
    return round(float(value), 3) if value == value else None
