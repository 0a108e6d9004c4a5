"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import logging
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")

log = logging.getLogger("dmcep")
console = Console(stderr=True)
_LINE_EVERY_S = 30


def progress(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, showing how far along they are if the `dmcep` logger is at INFO."""
    if console.is_terminal and log.isEnabledFor(logging.INFO):
        yield from track(items, label, total=total, console=console, transient=True)
        return
    start = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown > _LINE_EVERY_S:
            shown = now
            left_s = (now - start) / done * (total - done)
            log.info("%s: %d of %d, about %.0f s left", label, done, total, left_s)
