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
    numbers, edges_m = places.numbers.tolist(), places.edges_m.tolist()
    before: int | None = None
    missed: list[int] = []
    for after in [*order, None]:
        if after is not None and causes[after]:
            missed.append(after)
            continue
        ends = [row for row in (before, *missed, after) if row is not None]
        if ends:
            first, last = ends[0], ends[-1]
            from_m, to_m = edges_m[first][before is not None], edges_m[last][after is None]
            bare_m = np.sign(places.length_m[first]) * (to_m - from_m)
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


def blind_gaps(
    names: Sequence[str], spans: Sequence[tuple[int, float, float]], places: Places, cause: str
) -> Iterator[dict]:
    """Stretches within inspected frames, given as a frame's index and fractions of its length."""
    joined: list[tuple[int, float, int, float]] = []
    for row, start, end in sorted(spans, key=lambda span: (places.numbers[span[0]], span[1])):
        goes_on = joined and start <= 0 and joined[-1][3] >= 1
        goes_on = goes_on and places.numbers[joined[-1][2]] == places.numbers[row] - 1
        joined.append((*(joined.pop()[:2] if goes_on else (row, start)), row, end))
    for first, start, last, end in joined:
        from_m, to_m = places.along(np.array([first, last]), np.array([[start], [end]]))[:, 0]
        yield {
            "first_frame": names[first],
            "last_frame": names[last],
            "first_number": float(places.numbers[first]),
            "frames": 0,
            "from_m": metres(from_m),
            "to_m": metres(to_m),
            "length_m": metres(abs(to_m - from_m)),
            "causes": {cause: 0},
        }


def metres(value: Any) -> float | None:
    return round(float(value), 3) if value == value else None
