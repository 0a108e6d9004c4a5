"""The files of one frame."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from dmcep.core.errors import DmcepError, StreamError
from dmcep.data.labels import read_labels
from dmcep.data.named_boxes import NamedBoxes
from dmcep.tasks import task_of
from dmcep.tasks.tiles import Tiled
from dmcep.vision.boxes import Labels
from dmcep.vision.images import has_depth_page, names_in, read_pair, read_pixels, unmarked
from dmcep.vision.preprocess import Frame, Pair
from dmcep.vision.spec import InputSpec
from dmcep.vision.tiling import Grid, Tile, cropped


@dataclass(frozen=True)
class Sample:
    image: Path
    depth: Path | None = None
    """The image itself, if that is a TIFF of two pages."""
    label: Path | NamedBoxes | None = None
    """A YOLO, VOC or LabelMe file, or this frame's part of a COCO file."""
    keypoint_values: int = 0
    """How many numbers follow the box in a YOLO row."""
    rail: str | None = None
    """One of the task's `rails`, if a picture is several samples."""
    tile: tuple[Grid, Tile] | None = None
    """Set if this sample is one tile of its picture."""

    def labels(self, names: Sequence[str]) -> Labels:
        """In fractions of the frame."""
        labels = read_labels(self.label, names, self.image, self.keypoint_values)
        return self.tile[0].labels_of(self.tile[1], labels) if self.tile else labels

    def read(self, with_depth: bool) -> Pair:
        pair = self._read_files(with_depth)
        return cropped(*pair, self.tile[1]) if self.tile else pair

    def frame(self, spec: InputSpec) -> Frame:
        """The picture, or if that is cut into tiles its first."""
        cut = self.cut(spec)
        return cut.first() if isinstance(cut, Tiled) else cut

    def cut(self, spec: InputSpec) -> Frame | Tiled:
        with self.naming_files():
            return task_of(spec).only(self.rail).cut(*self.read(spec.depth is not None))

    def _read_files(self, with_depth: bool) -> Pair:
        if not with_depth:
            return read_pixels(self.image), None
        if self.depth is None and not has_depth_page(self.image):
            raise DmcepError(f"{self.image} has no depth partner. {self._depth_remedy()}")
        return read_pair(self.image, self.depth or self.image)

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Turn a complaint about this sample's arrays into one about its files."""
        try:
            yield
        except StreamError as error:
            raise DmcepError(
                f"{getattr(self, error.stream) or self.image} {error.problem}"
            ) from error

    def _depth_remedy(self) -> str:
        folder, own = partner_folder(self.image.parent, "depth"), self.image.stem
        home = folder / f"{own}.png" if folder else self.image.with_name(f"{own}_depth.png")
        for name in names_in(home.parent):
            stem = name.rpartition(".")[0]
            if stem == home.stem or (stem != unmarked(stem) == own):
                return (
                    f"{home.parent / name} is of a type that is not read. Save it as {home.name}."
                )
        return f"Add {home}, or remove the image."


def readable_pairs(samples: Iterable[Sample]) -> Iterator[Pair]:
    """For a survey. A bad file is passed over here, and reported when its turn comes."""
    for sample in samples:
        with suppress(DmcepError, OSError):
            yield sample.read(sample.depth is not None)


def partner_folder(images: Path, kind: str) -> Path | None:
    """`images` with its last part named images renamed to `kind`."""
    for parts in images.parts, images.absolute().parts:
        for index in reversed(range(len(parts))):
            if parts[index].lower() in ("images", "jpegimages"):
                return Path(*parts[:index], kind, *parts[index + 1 :])
    return None
