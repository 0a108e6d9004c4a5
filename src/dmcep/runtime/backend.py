"""What every backend does."""

from abc import ABC, abstractmethod

import numpy as np

from dmcep.core.preprocess import Feed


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

    @abstractmethod
    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        """Boxes (frames x candidates x 4) and scores (frames x candidates x classes)."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name
