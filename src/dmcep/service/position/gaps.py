"""The track that was not inspected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from dmcep.service.position.placing import Places
from dmcep.service.results import Gap

NEVER_CAME = "no frame came"
CAR_WENT_ON = "the car moved while no frame came"
SEAM_M = 0.02


def gaps(names: Sequence[str], causes: Sequence[str | None], places: Places) -> Iterator[Gap]:
    """Each stretch between two inspected frames that holds a missed frame, or bare track.

    `causes` is None for an inspected frame. `from_m` and `to_m` bound what no such frame shows.
    """
    order, numbers, edges_m = places.count.order.tolist(), places.numbers, places.edges_m.tolist()
    # Between two frames that have their places, a lost count hides nothing.
    cuts = [
        at
        for at, row in enumerate(order)
        if row in places.count.breaks and np.isnan(places.chainage_m[[order[at - 1], row]]).any()
    ]

    gap = partial(_gap, names)

    outer = zip((True, False), (order[:1], order[-1:]), places.beyond_m, strict=True)
    for leading, end, far_m in outer:
        if end and abs(far_m - places.chainage_m[end[0]]) > abs(places.length_m[end[0]]):
            span_m = [min(edges_m[end[0]], key=lambda edge: abs(edge - far_m)), far_m]
            number = numbers[end[0]] + (not leading)
            yield gap(end, number, span_m[:: 1 - 2 * leading], {CAR_WENT_ON: 0})
    for start, stop in pairwise([0, *cuts, len(order)]):
        if start:
            last, first = order[start - 1 : start + 1]
            span_m = [edges_m[last][1], edges_m[first][0]]
            yield gap([last, first], numbers[last] + 1, span_m, {places.count.breaks[first]: 0})
        before: int | None = None
        missed: list[int] = []
        for after in [*order[start:stop], None]:
            if after is not None and causes[after]:
                missed.append(after)
                continue
            if ends := [row for row in (before, *missed, after) if row is not None]:
                span_m = _bare(ends, before, after, edges_m)
                steps = [(a, b) for a, b in pairwise(ends) if b not in places.count.breaks]
                absent = sum(max(round(numbers[b] - numbers[a]) - 1, 0) for a, b in steps)
                if missed or absent or abs(span_m[1] - span_m[0]) > SEAM_M:
                    counts = Counter(str(causes[x]) for x in missed) + Counter({NEVER_CAME: absent})
                    why = dict(counts) or {"the frames do not meet": 0}
                    yield gap(missed or ends, numbers[ends[0]] + (before is not None), span_m, why)
            before, missed = after, []


def _bare(
    rows: list[int], before: int | None, after: int | None, edges_m: list[list[float]]
) -> list[float]:
    """The track that `rows` span, less what the inspected ones at their ends show.

    The car may have reversed on the way, so the span is that of all of them.
    """
    first, last = edges_m[rows[0]], edges_m[rows[-1]]
    if first[0] != first[0] or last[0] != last[0]:
        return [first[before is not None], last[after is None]]
    known_m = [edge for row in rows for edge in edges_m[row] if edge == edge]
    low, high = min(known_m), max(known_m)
    shown = sorted(sorted(edges_m[row]) for row in (before, after) if row is not None)
    for near, far in shown:
        low = max(low, far) if near <= low else low
    for near, far in reversed(shown):
        high = min(high, near) if far >= high else high
    rising = last[0] > first[0] or (last[0] == first[0] and first[1] > first[0])
    if high <= low:
        return [first[before is not None]] * 2
    return [low, high] if rising else [high, low]


def blind_gaps(
    names: Sequence[str], spans: Sequence[tuple[int, float, float]], places: Places, cause: str
) -> Iterator[Gap]:
    """Stretches within inspected frames, given as a frame's index and fractions of its length."""
    joined: list[tuple[int, float, int, float]] = []
    for row, start, end in sorted(spans, key=lambda span: (places.numbers[span[0]], span[1])):
        goes_on = joined and start <= 0 and joined[-1][3] >= 1
        goes_on = goes_on and places.numbers[joined[-1][2]] == places.numbers[row] - 1
        joined.append((*(joined.pop()[:2] if goes_on else (row, start)), row, end))
    for first, start, last, end in joined:
        span_m = places.along(np.array([first, last]), np.array([[start], [end]]))[:, 0]
        yield _gap(names, [first, last], places.numbers[first], span_m.tolist(), {cause: 0})


def _gap(
    names: Sequence[str], ends: Sequence[int], number: float, span_m: Sequence[float], why: dict
) -> Gap:
    return Gap(
        first_frame=names[ends[0]],
        last_frame=names[ends[-1]],
        first_number=float(number),
        frames=sum(why.values()),
        from_m=metres(span_m[0]),
        to_m=metres(span_m[1]),
        length_m=metres(abs(span_m[1] - span_m[0])),
        causes=why,
    )


def metres(value: Any) -> float | None:
    return round(float(value), 3) if value == value else None
