"""What normal looks like to a model. A bundle carries it, and the car holds each frame to it."""

from dataclasses import dataclass

from dmcep.tasks.track.fasteners import Pattern
from dmcep.tasks.track.health import Bounds


@dataclass(frozen=True)
class Normal:
    frames: int
    """How many frames of `val` it was learned from."""
    bounds: Bounds
    fasteners: Pattern | None = None
