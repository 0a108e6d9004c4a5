"""The contract of a task: how its frames are prepared, detected, augmented and checked."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dmcep.vision.boxes import Labels
from dmcep.vision.depth import Depth
from dmcep.vision.detections import NMS_IOU, Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame, Pair
from dmcep.vision.spec import InputSpec

if TYPE_CHECKING:
    from dmcep.data.augment import Augmentation
    from dmcep.data.frames import FrameSet
    from dmcep.runtime.pipeline import Pipeline
    from dmcep.tasks.tiles import Tiled
    from dmcep.tasks.track.fasteners import Box
    from dmcep.tasks.track.normal import Normal
    from dmcep.vision.sensor import SensorSurvey

Degradation = Callable[[Frame, np.random.Generator], Frame]
Prepared = Any
"""What a task's `read` hands to its `detect`."""


@dataclass(frozen=True)
class InspectionContext:
    """What the service knows of a frame besides its pixels. A task uses what it needs."""

    previous: Callable[[], np.ndarray | None]
    """Loads the image before it, if there is one."""
    normal: Normal | None
    sound: Sequence[str]
    depth_shift_px: tuple[int, int]
    advance: float | None
    """From one frame to the next, in frame lengths."""
    check_registration: bool


@dataclass(frozen=True)
class Inspection:
    found: Detections
    size_px: tuple[int, ...]
    """The width and height of the picture that `found` refers to."""
    close_ups: Callable[[np.ndarray], list[bytes]]
    """JPEGs of a box in those pixels."""
    fault: str | None
    """Why an empty result would not mean sound track."""
    unrecognised: Sequence[Box] = ()
    """Where a fastener was due and nothing was recognised, in fractions of the frame."""
    health: dict[str, Any] = field(default_factory=dict)
    """The frame's figures, as JSON takes them."""
    signatures: tuple[int | None, int | None] = (None, None)
    """Of the image and the depth. A frozen camera repeats them."""
    offset_px: tuple[float, float] | None = None
    """How far depth lies from the image."""
    length_m: float | None = None
    """The track that the frame shows, if it states that itself."""
    blind: tuple[tuple[float, float], ...] = ()
    """Its stretches that show nothing, in fractions of its width."""
    wide_view: Callable[[np.ndarray], bytes] | None = None
    """As `close_ups`, but one JPEG that also shows the neighbours."""
    reduced: Callable[[int | None], Pair] | None = None
    """A copy to train on, with the given long side or else at the network's size."""


@dataclass(frozen=True)
class Task(ABC):
    spec: InputSpec

    name: ClassVar[str]
    checks: ClassVar[tuple[str, ...]]
    """The health checks that its frames allow: `normal`, `fasteners` or `coupling`."""
    no_fastener_check: ClassVar[str]
    """Why a model of this task may lack that check."""
    no_camera_graph: ClassVar[str | None] = None
    """Why no graph can take its frames as a camera's bytes, if that is so."""
    own_placing: ClassVar[str | None] = None
    """How frames are placed on the line, if they state their own length."""
    blind_cause: ClassVar[str] = ""
    """Why the `blind` stretches of its inspections show nothing."""
    recipe: ClassVar[dict[str, Any]] = {}
    """The keys in which its default training recipe differs from `Recipe()`."""

    # The input

    @abstractmethod
    def with_instrument(self, instrument: Instrument | None) -> InputSpec:
        """The spec that reads the pictures of a profile that the user gave."""

    @abstractmethod
    def for_source(
        self, survey: Callable[[], SensorSurvey], instrument: Instrument | None = None
    ) -> InputSpec:
        """The spec that reads a source's files. `survey` is only called if the task needs it."""

    def known_input(self, long_side: int) -> InputSpec | None:
        """The input of a new model. None if it must be learned from the training frames."""
        return None

    def check_retraining(self, instrument: Instrument | None, source: Path) -> None:  # noqa: B027
        """Refuse a data set that this model cannot be trained on."""

    # Preparing

    def prepare(self, image: np.ndarray, depth: np.ndarray | None) -> Frame:
        """The one preprocessing, for training, calibration, evaluation and the car."""
        return self.fit(*self.decode(image, depth))

    def cut(self, image: np.ndarray, depth: np.ndarray | None) -> Frame | Tiled:
        """As `prepare`, but in tiles if this model does not take such a picture whole."""
        return self.prepare(image, depth)

    @abstractmethod
    def decode(self, image: np.ndarray, depth: np.ndarray | None) -> Pair:
        """The first half of `prepare`: the pair at its own size, fit to be shown."""

    @abstractmethod
    def fit(self, image: np.ndarray, depth: Depth | None) -> Frame:
        """The second half: a decoded pair at the network's size."""

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        """A prepared frame's image in gray or BGR."""
        return np.ascontiguousarray(pixels)

    @property
    def rails(self) -> tuple[str, ...]:
        """The parts of a picture that are each a sample. Empty if the whole picture is one."""
        return ()

    def only(self, rail: str | None) -> Task:
        """The task that prepares one of `rails`."""
        return self

    def labels_of(self, rail: str, labels: Labels, width_px: int) -> Labels:
        """From fractions of a picture of that width, the labels of one of `rails`."""
        return labels

    # Detecting

    @abstractmethod
    def read(self, image: np.ndarray, depth: np.ndarray | None) -> Prepared:
        """The work on a picture of any size that comes before the network."""

    @abstractmethod
    def detect(self, detector: Pipeline, batch: list[Prepared]) -> list[Detections]:
        """In each picture's own pixels."""

    @property
    def nms(self) -> tuple[tuple[int, int] | None, float]:
        """The size that boxes are clipped to before NMS, and its IoU."""
        return (self.spec.width, self.spec.height), NMS_IOU

    # Augmenting and degrading

    @abstractmethod
    def augment(
        self,
        frames: FrameSet,
        index: int,
        settings: Augmentation,
        crop: int,
        rng: np.random.Generator,
    ) -> tuple[Frame, Labels]:
        """Frame `index`, at the network's size or cropped to `crop` pixels."""

    @property
    @abstractmethod
    def degradations(self) -> list[Degradation]:
        """What the sensor does to a frame on a bad day."""

    @property
    def blankings(self) -> list[Degradation]:
        """Each removes one of two streams."""
        return []

    # Health

    @abstractmethod
    def inspect(self, detector: Pipeline, pair: Pair, context: InspectionContext) -> Inspection:
        """Detect in one frame of a run, and check that it showed enough."""
