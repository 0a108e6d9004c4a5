"""What frames' names say about their order."""

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from statistics import median_low
from typing import NamedTuple

import numpy as np

from dmcep.core.errors import DmcepError

TIME_STAMP = 10**9
"""From here on, a number that does not rise by ones is a time since 1970."""
_DATE = re.compile(r"(?<!\d)(20\d\d)" + r"\D?(\d\d)" * 5 + r"(?:\D?(\d{3}))?(?=\D*$)")
_SECONDS = re.compile(r"(?<!\d)\d{1,12}\.\d+(?=\D*$)")
_NUMBER = re.compile(r"\d+x\d+|\d+")
_MODULI = sorted([*(2**n for n in range(3, 33)), *(10**n for n in range(2, 10))])
_SEAM = 10
"""About so many frames may be lost at a wrap, and the names still show which came first."""


class Name(NamedTuple):
    series: str
    """The name without its counter. It is empty if there is none."""
    counter: int | None
    clock: bool = False
    """Whether the counter is a time, in microseconds."""

    @property
    def family(self) -> str:
        """What stays the same even where a name holds a date beside its counter."""
        return re.sub(r"\d+", "#", self.series)


def parse_name(name: str) -> Name:
    def series(match: re.Match[str]) -> str:
        return f"{name[: match.start()]}#{name[match.end() :]}"

    if date := _DATE.search(name):
        with suppress(ValueError):
            year, month, day, hour, minute, second, ms = map(int, date.groups("0"))
            moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
            return Name(series(date), int(moment.timestamp()) * 10**6 + ms * 1000, True)
    if seconds := _SECONDS.search(name):
        return Name(series(seconds), round(float(seconds[0]) * 1e6), True)
    numbers = [x for x in _NUMBER.finditer(name) if x[0].isdecimal() and int(x[0]) < 2**62]
    # The 1 of `0042_cam1` is a label.
    counters = [x for x in numbers if len(x[0]) > 2 or not name[: x.start()][-1:].isalpha()]
    if not numbers:
        return Name("", None)
    last = (counters or numbers)[-1]
    return Name(series(last), int(last[0]))


def stride(steps: Sequence[int]) -> int:
    """What a counter gains from one frame to the next, given the steps that it took."""
    if not steps or min(steps) == 1 or (len(steps) == 1 and steps[0] < 25):
        return 1
    return median_low(steps)


def step_over_wrap(last: int, first: int, usual: int) -> int | None:
    """How far a counter went from `last` to `first` if it wrapped, or None if it restarted.

    A restart can fall anywhere, so it seldom falls within a thousandth of a power of two or ten.
    """
    modulus = next((x for x in _MODULI if x + (first > 0) > last), None)
    if modulus and 0 < (step := first + modulus - last) <= 1.5 * usual + modulus // 1024:
        return step
    return None


def capture_order(
    stems: Iterable[str], written_s: Callable[[str], float], paired: Callable[[str], bool]
) -> Callable[[str], int]:
    """A sort key that puts the names from before a wrap or a restart first."""
    series, members = max(_by_series(stems).items(), key=lambda x: len(x[1]), default=("", {}))
    counters = sorted(members)
    steps = np.diff(counters)
    usual = stride(steps.tolist())
    runs = [x.tolist() for x in np.split(counters, np.flatnonzero(steps > 3 * usual) + 1)]
    if len(runs) > 1 and len(runs[-1]) == 1 and not paired(members[counters[-1]]):
        runs.pop()  # A stray file says nothing of the counter.
    if len(runs) < 2 or counters[0] >= TIME_STAMP:
        return lambda _: 0
    order = _by_file_times([[written_s(members[x]) for x in run] for run in runs])
    if order == sorted(order):  # Copying leaves such times too, so the names decide.
        holes = [runs[i + 1][0] - runs[i][-1] for i in range(len(runs) - 1)]
        last, after = runs[-1][-1], int(np.argmax(holes)) + 1
        if last > 250 and 2 * max(holes) > last and step_over_wrap(last, counters[0], _SEAM):
            order = order[after:] + order[:after]
    if order == sorted(order):
        return lambda _: 0
    starts, ranks = [run[0] for run in runs], np.argsort(order).tolist()

    def rank(stem: str) -> int:
        name = parse_name(stem)
        if name.series != series or name.counter is None or name.counter > runs[-1][-1]:
            return len(ranks)
        return int(ranks[bisect.bisect(starts, name.counter) - 1])

    return rank


def check_one_camera(
    stems: Iterable[str], written_s: Callable[[str], float], where: object, live: bool
) -> None:
    """Refuse two series that count over the same numbers. A `live` one may be a restart."""
    largest = sorted(_by_series(stems).items(), key=lambda x: -len(x[1]))[:2]
    if len(largest) < 2:
        return
    (one, ours), (other, theirs) = largest
    shared = sorted(ours.keys() & theirs.keys())
    if len(shared) < max(2, len(theirs) / 2, len(ours) / 4):
        return
    a, b = ([written_s(each[x]) for x in shared] for each in (ours, theirs))
    at_once = min(a) < max(b) and min(b) < max(a)
    labelled = Name(one, 0).family != Name(other, 0).family or "cam" in one.lower()
    if at_once or (labelled and not live):
        raise DmcepError(
            f"{where} holds the frames of two cameras, such as {ours[shared[0]]} and "
            f"{theirs[shared[0]]}. Give each camera its own folder and its own --out."
        )


def _by_series(stems: Iterable[str]) -> dict[str, dict[int, str]]:
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for stem in stems:
        if (name := parse_name(stem)).counter is not None:
            found[name.series][name.counter] = stem
    return found


def _by_file_times(times_s: list[list[float]]) -> list[int]:
    """The runs in the order of their writing, if that looks like a camera's, and else unmoved."""
    spans_s = np.array([np.quantile(run, (0.25, 0.75), method="nearest") for run in times_s])
    order = np.argsort(spans_s[:, 0], kind="stable")
    apart = (np.diff(spans_s[order].ravel()) >= 0).all()
    rising = (np.diff(np.concatenate([times_s[run] for run in order])) >= 0).mean() >= 0.8
    # One file that was saved again must not take the lead from the rest.
    return order.tolist() if apart and rising and len(times_s[0]) > 1 else sorted(order.tolist())
