"""What every backend does."""

from typing import Protocol

import numpy as np

from dmcep.core.preprocess import Feed


class Backend(Protocol):
    name: str
    batch: int
    """The most frames that one call takes."""
    lanes: int
    """How many calls at once make it faster."""

    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        """Boxes (frames x candidates x 4) and scores (frames x candidates x classes)."""
        ...
