"""A frame on its way through the service: delivered by a source, then given its status."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from dmcep.vision.preprocess import Pair
from dmcep.vision.spec import Stream

Status = Literal["inspected", "unjudged", "dropped", "unpaired", "unreadable", "failed", "waiting"]
Stamps = tuple[str, str]
Allocate = Callable[[tuple[int, ...], np.dtype], np.ndarray]
"""As `np.empty`, in memory that a GPU reads by itself."""
GONE = "gone"


class MissedError(Exception):
    """A frame that cannot be inspected."""

    def __init__(self, status: Status, detail: str) -> None:
        super().__init__(detail)
        self.status = status


@dataclass(frozen=True)
class Shot:
    """One picture of one stream. Shots pair by `id` if they have one, and otherwise by time."""

    stream: Stream
    pixels: np.ndarray | None
    id: int | None = None
    time_s: float | None = None


@dataclass(frozen=True)
class SourceFrame:
    name: str
    time_s: float | None
    load: Callable[[], Pair]
    """Runs on a worker thread. It raises MissedError."""
    stamps: Callable[[], Stamps]
    """Tell its image and depth from others of the same name. Empty for one that did not come."""
    image: Callable[[], np.ndarray]
    """Loads the image alone."""
    arrived_s: float | None = None
    """When the camera delivered it, on any clock."""
    depth_name: str | None = None

    def stamp(self) -> str:
        """The image's. It is never empty, even if the file was deleted after it was read."""
        return self.stamps()[0] or GONE


class Source(Protocol):
    live: bool
    """Whether each frame is delivered only once. Files are delivered again at each start."""
    allocate: Allocate | None
    """If it is set, raw pixels go straight into its arrays."""

    def listed(self) -> Iterator[SourceFrame]:
        """The frames that are there now, in the order in which they were taken."""

    def __iter__(self) -> Iterator[SourceFrame | None]:
        """None, a few times a second, while no frame is ready."""


@dataclass(frozen=True)
class Sighting:
    name: str
    score: float
    box: tuple[float, ...]
    """In fractions of the frame."""
    evidence: str | None
    """The stem of its close-ups, from the run's folder."""
    zone: str | None = None
    side: str | None = None


@dataclass(frozen=True)
class Outcome:
    name: str
    time_s: float | None
    status: Status
    detail: str = ""
    stamp: str = ""
    """Empty unless the detector has seen the frame."""
    signatures: tuple[int | None, int | None] = (None, None)
    """Of the image and the depth. A frozen camera repeats them."""
    offset_px: tuple[float, float] | None = None
    thumbnail: bytes | None = None
    width_px: int | None = None
    sightings: tuple[Sighting, ...] = ()
    length_m: float | None = None
    """The rail that it shows, if the frame states its own length."""
    blind: tuple[tuple[float, float], ...] = ()
    """Its stretches without coupling, in fractions of its width."""
    unrecognised: tuple[Sighting, ...] = ()
    """Places where a fastener was due and nothing was recognised. Box and evidence are kept."""
    health: dict[str, Any] = field(default_factory=dict)
    """The frame's figures, as JSON takes them."""
