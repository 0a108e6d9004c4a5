"""Finds a data set's files and pairs them by stem."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmcep.core.boxes import Labels
from dmcep.core.config import read_yaml
from dmcep.core.errors import DmcepError
from dmcep.core.images import DEPTH_SUFFIXES, IMAGE_SUFFIXES, files_by_stem, read_pixels
from dmcep.core.preprocess import Frame, StreamError, prepare
from dmcep.core.spec import InputSpec
from dmcep.data.labels import read_labels

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Sample:
    """The files of one frame."""

    image: Path
    depth: Path | None = None
    label: Path | None = None

    def read(self, with_depth: bool) -> tuple[np.ndarray, np.ndarray | None]:
        if not with_depth:
            return read_pixels(self.image), None
        if self.depth is None:
            folder = partner_folder(self.image.parent, "depth") or Path("depth")
            raise DmcepError(
                f"{self.image} has no depth partner. Add {folder / self.image.stem}.png, "
                "or remove the image."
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


@dataclass(frozen=True)
class Dataset:
    source: Path
    names: tuple[str, ...]
    folders: dict[str, Path]
    """The folder of images of each split."""
    synthetic: bool

    @property
    def has_depth(self) -> bool:
        partners = (partner_folder(folder, "depth") for folder in self.folders.values())
        return any(folder and folder.is_dir() for folder in partners)

    def samples(self, split: str) -> list[Sample]:
        if split not in self.folders:
            raise DmcepError(
                f"{self.source} has no `{split}` split. Add one, or use: {', '.join(self.folders)}."
            )
        folder = self.folders[split]
        samples = pair_folder(folder)
        if not any(sample.label for sample in samples):
            raise DmcepError(
                f"{folder} has no label files. Put one for each image, with the same stem, in "
                f"{partner_folder(folder, 'labels') or 'labels/, beside a folder named images'}."
            )
        return samples

    def load(self, sample: Sample, spec: InputSpec) -> tuple[Frame, Labels]:
        """The frame at the network's size, and its labels in those pixels."""
        labels = read_labels(sample.label, len(self.names))
        return sample.frame(spec), labels.scaled(spec.width, spec.height)

    def check_names(self, names: tuple[str, ...]) -> None:
        if names != self.names:
            raise DmcepError(
                f"{self.source} lists the classes {list(self.names)}, but the model has "
                f"{list(names)}. Use the model's names in its order, or retrain with --init."
            )

    def fingerprint(self, *splits: str) -> str:
        """A hash of the splits' contents, the same wherever the set is stored."""
        digest = hashlib.sha256(repr(self.names).encode())
        for sample in (sample for split in splits for sample in self.samples(split)):
            for path in filter(None, (sample.image, sample.depth, sample.label)):
                digest.update(path.name.encode() + path.read_bytes())
        return digest.hexdigest()


def open_dataset(path: Path) -> Dataset:
    """Read a `data.yaml`, given the file or its folder."""
    source = path / "data.yaml" if path.is_dir() else path
    if not source.is_file():
        raise DmcepError(f"{source} does not exist. Give a data.yaml, or the folder that holds it.")
    description = read_yaml(source)
    folders = {}
    for split in SPLITS:
        entry = description.get(split, description.get("valid") if split == "val" else None)
        if isinstance(entry, str):
            folders[split] = _split_folder(source.parent, description.get("path"), entry)
        elif entry is not None or (split == "test" and not folders):
            raise DmcepError(
                f"{source} needs one folder for each split that it has, such as `val: images/val`."
            )
    names = _names(description.get("names"), source)
    return Dataset(source, names, folders, description.get("synthetic") is True)


def _split_folder(home: Path, root: object, entry: str) -> Path:
    """A set that was moved keeps a stale `path`, and Roboflow writes one `../` too many."""
    places = [home / entry, home / entry.removeprefix("../")]
    stated = [home / root / entry] if isinstance(root, str) else []
    # Beside the file comes first: a copy must not go on reading the set that it was copied from.
    return next((place for place in (*places[::-1], *stated) if place.is_dir()), places[0])


def pair_folder(folder: Path, depth_folder: Path | None = None) -> list[Sample]:
    """The images in `folder`, each with the depth and label files of the same stem."""
    images = files_by_stem(folder, IMAGE_SUFFIXES)
    if not images:
        raise DmcepError(f"{folder} holds no images. Check the path, and that files are in it.")
    depths = partners(folder, "depth", depth_folder)
    labels = partners(folder, "labels")
    return [Sample(path, depths.get(stem), labels.get(stem)) for stem, path in images.items()]


def partners(images: Path, kind: str, folder: Path | None = None) -> dict[str, Path]:
    """The `depth` or `labels` files that go with a folder of images, by stem."""
    folder = folder or partner_folder(images, kind)
    return files_by_stem(folder, DEPTH_SUFFIXES if kind == "depth" else (".txt",)) if folder else {}


def partner_folder(images: Path, kind: str) -> Path | None:
    """`images` with its last part named images renamed to `kind`."""
    parts = list((images if "images" in images.parts else images.absolute()).parts)
    if "images" not in parts:
        return None
    parts[-1 - parts[::-1].index("images")] = kind
    return Path(*parts)


def _names(entry: object, source: Path) -> tuple[str, ...]:
    if isinstance(entry, dict) and set(entry) == set(range(len(entry))):
        entry = [entry[index] for index in range(len(entry))]
    if not isinstance(entry, list) or not entry or len(set(map(str, entry))) < len(entry):
        raise DmcepError(
            f"{source} needs `names`, with each class once. Write a list such as "
            "`names: [fastener, nut_miss]`, or a map numbered from 0."
        )
    return tuple(map(str, entry))
