"""The day on which a frame was taken."""

import time

_YEAR_2001_S, _YEAR_2100_S = 1e9, 4.1e9


def frame_date(time_s: float | None) -> str | None:
    """In UTC. None for a time that counts from a camera's or a video's own start."""
    if time_s is None or not _YEAR_2001_S < time_s < _YEAR_2100_S:
        return None
    return time.strftime("%Y-%m-%d", time.gmtime(time_s))
