"""What every backend does."""

import queue
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from dmcep.core.errors import DmcepError
from dmcep.core.machine import cpu_description
from dmcep.core.parallel import MOST_WORKERS, core_count
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.profile import RunLayer
from dmcep.vision.preprocess import Feed

if TYPE_CHECKING:
    from dmcep.runtime.backends.tensorrt.build import BuildSettings
    from dmcep.runtime.camera import CameraGraph

Run = Callable[[Feed], tuple[np.ndarray, np.ndarray]]
Outputs = dict[str, np.ndarray]
Opener = Callable[[str | None, "Options"], "Backend"]


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    throughput: bool = False
    """One frame on each core. Cores that share a frame finish it sooner, and many frames later."""
    cached: bool = False
    """Whether the compiled graph is worth keeping for another start."""
    settings: "BuildSettings | None" = None

    @property
    def cpu_lanes(self) -> int:
        return min(self.threads or core_count(), MOST_WORKERS) if self.throughput else 1


class Backend(ABC):
    name: str
    batch = 1
    """The most frames that one call takes."""
    lanes = 1
    """How many calls at once make it faster."""
    graph_key: str | None = None
    """Which of its bundle's `graphs` it runs. That entry has its thresholds and accuracy."""
    variant: str | None = None
    """The name of that graph, if it is one of the TensorRT variants."""
    camera: "CameraGraph | None" = None
    """That graph's twin for one camera's bytes, if the bundle has one."""

    @classmethod
    def open(cls, model: Any, options: Options) -> "Backend":
        """`model` is an ONNX file's content, or a checkpoint's network."""
        return cls(model, options)  # type: ignore[call-arg]

    @abstractmethod
    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        """Boxes (frames x candidates x 4) and scores (frames x candidates x classes)."""

    def outputs(self, feed: Feed) -> Outputs:
        """Every output by name. A camera graph has more than boxes and scores."""
        raise DmcepError(f"{self.name} cannot run a camera graph. Use a bundle without one.")

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """As `np.empty`, in the memory from which this backend takes an input fastest."""
        return np.empty(shape, dtype)

    @staticmethod
    @abstractmethod
    def version() -> str:
        """Of the runtime. It raises, with the remedy, if that cannot run here."""

    @classmethod
    def why_unusable(cls) -> str | None:
        try:
            cls.version()
        except DmcepError as error:
            return str(error)
        return None

    @staticmethod
    def device() -> str:
        return cpu_description()

    @staticmethod
    def choose(bundle: Bundle, variant: str | None, options: Options, opener: Opener) -> "Backend":
        """Open `variant`, or else whichever of the bundle's graphs this backend should run."""
        return opener(variant, options)

    def layers(self, graph: bytes, feed: Feed) -> list[RunLayer]:
        """What the runtime made of `graph`, which it is running, and each layer's time."""
        raise DmcepError(f"{self.name} has no profiler. Use another --backend.")

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


class Lanes(Backend):
    """Hands each call to a free runner, so that a GPU's copies overlap and no core idles."""

    def __init__(self, make_runner: Callable[[], Run], lanes: int = 2) -> None:
        self.lanes = lanes
        self._idle: queue.LifoQueue[Run] = queue.LifoQueue()
        for _ in range(self.lanes):
            self._idle.put(make_runner())

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        run = self._idle.get()
        try:
            return run(feed)
        finally:
            self._idle.put(run)
