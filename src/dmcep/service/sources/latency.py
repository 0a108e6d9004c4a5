"""Brings two live pipelines onto one clock. Each delays its frames by a time of its own."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dmcep.service.frames import Shot
from dmcep.tasks.track.registration import edge_agreement

_COMPARED = 9
"""Frames of each stream. The delays may differ by up to half as many."""
_FIRST_RETRY_S, _LAST_RETRY_S = 1.0, 30.0
_CLEAR_LEAD = 1.15
"""Sleepers repeat, so other frames agree in part."""
Timed = tuple[Shot | None, float]


def aligned(shots: Iterator[Timed], patience_s: float) -> Iterator[Timed]:
    """`shots` with depth's delay taken off. The first are held back until it can be measured."""
    recent: dict[str, deque[Shot]] = {x: deque(maxlen=_COMPARED) for x in ("image", "depth")}
    held: list[Timed] = []
    delay_s: float | None = None
    sure, retry_s, next_try_s = False, _FIRST_RETRY_S, 0.0
    try:
        for shot, now in shots:
            held += [(shot, now)] if shot else []
            if shot and not sure:
                recent[shot.stream].append(shot)
                if now >= next_try_s and all(len(x) == _COMPARED for x in recent.values()):
                    delay_s, sure = _delay(recent["image"], recent["depth"])
                    next_try_s, retry_s = now + retry_s, min(2 * retry_s, _LAST_RETRY_S)
            if delay_s is not None or (held and now - held[0][1] > patience_s):
                yield from (_earlier(each, delay_s or 0) for each in held)
                held = []
            if not shot:
                yield None, held[0][1] if held else now
    except Exception:
        yield from (_earlier(each, delay_s or 0) for each in held)
        raise
    yield from (_earlier(each, delay_s or 0) for each in held)


def _earlier(timed: Timed, delay_s: float) -> Timed:
    shot, now = timed
    if shot and shot.stream == "depth" and shot.time_s is not None:
        shot = replace(shot, time_s=shot.time_s - delay_s)
    return shot, now


def _delay(images: Sequence[Shot], depths: Sequence[Shot]) -> tuple[float, bool]:
    """Depth's delay, and whether it is sure. Times give it only up to whole frames.

    The pictures settle the rest: on a moving car, an image's edges agree best with its own depth.
    """
    apart_s = np.subtract.outer([x.time_s or 0 for x in depths], [x.time_s or 0 for x in images])
    middle = len(images) // 2
    image = images[middle].pixels
    scores = [
        0 if image is None or depth.pixels is None else edge_agreement(image, depth.pixels)
        for depth in depths
    ]
    second, best = sorted(scores)[-2:]
    sure = best > _CLEAR_LEAD * second
    partner = int(np.argmax(scores) if sure else np.abs(apart_s[:, middle]).argmin())
    return float(np.median(np.diagonal(apart_s, middle - partner))), sure
