"""The files of one frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError, StreamError
from dmcep.core.images import read_pixels
from dmcep.core.preprocess import Frame, prepare
from dmcep.core.spec import InputSpec
from dmcep.data.labels import NamedBoxes


@dataclass(frozen=True)
class Sample:
    image: Path
    depth: Path | None = None
    label: Path | NamedBoxes | None = None
    """A YOLO or VOC file, or this frame's part of a COCO file."""

    def read(self, with_depth: bool) -> tuple[np.ndarray, np.ndarray | None]:
        if not with_depth:
            return read_pixels(self.image), None
        if self.depth is None:
            raise DmcepError(
                f"{self.image} has no depth partner. Add {self._depth_home()}, or remove the image."
            )
        return read_pixels(self.image), read_pixels(self.depth)

    def frame(self, spec: InputSpec) -> Frame:
        with self.naming_files():
            return prepare(spec, *self.read(spec.depth is not None))

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Turn a complaint about this sample's arrays into one about its files."""
        try:
            yield
        except StreamError as error:
            raise DmcepError(f"{getattr(self, error.stream)} {error.problem}") from error

    def _depth_home(self) -> Path:
        if folder := partner_folder(self.image.parent, "depth"):
            return folder / f"{self.image.stem}.png"
        return self.image.with_name(f"{self.image.stem}_depth.png")


def partner_folder(images: Path, kind: str) -> Path | None:
    """`images` with its last part named images renamed to `kind`."""
    for parts in images.parts, images.absolute().parts:
        for index in reversed(range(len(parts))):
            if parts[index].lower() in ("images", "jpegimages"):
                return Path(*parts[:index], kind, *parts[index + 1 :])
    return None
