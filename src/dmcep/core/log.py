"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

log = logging.getLogger("dmcep")
_LINE_EVERY_S = 30


def progress(items: Iterable[T], label: str, total: int, later: float = 0) -> Iterator[T]:
    """Yield `items`, showing how far along they are if the `dmcep` logger is at INFO.

    The time left includes `later`: the work that follows, counted in items.
    """
    from rich.console import Console  # Here, so that a command without a bar starts sooner.
    from rich.progress import BarColumn, Progress

    console, start = Console(stderr=True), time.monotonic()
    shown = start

    def status(done: int) -> str:
        left_s = (time.monotonic() - start) / done * (total + later - done)
        return f"{done} of {total}, about {duration(left_s)} left"

    if console.is_terminal and log.isEnabledFor(logging.INFO):
        columns = "{task.description}", BarColumn(), "{task.fields[status]}"
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task(label, total=total, status="")
            for done, item in enumerate(items, 1):
                yield item
                bar.update(task, completed=done, status=status(done))
        return
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown > _LINE_EVERY_S:
            shown = now
            log.info("%s: %s", label, status(done))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
