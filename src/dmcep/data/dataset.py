"""A labelled data set: its splits as samples, and each sample as a frame with its labels."""

import hashlib
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.sequences import spread
from dmcep.data.coco import CocoFile
from dmcep.data.description import UNLABELLED, describe, moved
from dmcep.data.labels import count_keypoint_values, read_lines
from dmcep.data.named_boxes import NamedBoxes, plain_name, read_named
from dmcep.data.partners import images_in, paired
from dmcep.data.sample import Sample, partner_folder, readable_pairs
from dmcep.data.splitting import seeded_split
from dmcep.tasks import task_of, task_of_data
from dmcep.tasks.base import Task
from dmcep.tasks.tiles import Tiled
from dmcep.vision.boxes import Labels
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import InputSpec, Sensor

SPLITS = ("train", "val", "test")
Listing = Callable[[], list[Sample]]
_SURVEYED_FRAMES, _SURVEYED_LABEL_FILES = 24, 200
_SURVEYING = threading.Lock()
"""Frames are loaded on many threads, and the first of them surveys the sensor for all."""


@dataclass(frozen=True)
class Dataset:
    source: Path
    names: tuple[str, ...]
    splits: Mapping[str, Listing]
    """A split is listed when it is first used, so that one that is not here harms no other."""
    synthetic: bool
    instrument: Instrument | None
    """Only a set of B-scans has one."""
    unlabelled: Listing
    """Frames for a teacher to label."""
    stated_sensor: Sensor = Sensor()
    folders: Mapping[str, list[Path]] = field(default_factory=dict)
    """By split, the folders that were searched for images."""

    @cached_property
    def task(self) -> Task:
        return task_of_data(self.instrument)

    @property
    def sensor(self) -> Sensor:
        """What the frames' values mean, as data.yaml states it or as the frames show it."""
        return self._survey().sensor

    def reading(self, spec: InputSpec) -> InputSpec:
        """The spec with which a model reads this set's frames."""
        return task_of(spec).for_source(self._survey, self.instrument)

    def _survey(self) -> SensorSurvey:
        with _SURVEYING:
            return self._surveyed

    @cached_property
    def _surveyed(self) -> SensorSurvey:
        samples = []
        for listing in self.splits.values():
            with suppress(DmcepError):
                samples += spread(listing(), _SURVEYED_FRAMES // len(self.splits))
        return SensorSurvey(readable_pairs(samples), self.stated_sensor)

    @cached_property
    def has_depth(self) -> bool:
        for listing in self.splits.values():
            with suppress(DmcepError):
                folders = (partner_folder(x.image.parent, "depth") for x in listing()[:1])
                if any(x.depth for x in listing()) or any(x and x.is_dir() for x in folders):
                    return True
        return False

    def samples(self, split: str) -> list[Sample]:
        if split not in self.splits:
            raise DmcepError(
                f"{self.source} has no `{split}` split. Add one, or use: {', '.join(self.splits)}."
            )
        if not (samples := self.splits[split]()):
            raise DmcepError(f"{self.source} has no frames for `{split}`. Add some.")
        if not any(sample.label for sample in samples):
            folder = samples[0].image.parent
            raise DmcepError(
                f"{folder} has no label files for `{split}`. Put one for each image, with the "
                f"same stem, in {partner_folder(folder, 'labels') or folder}."
            )
        return [replace(x, rail=rail) for x in samples for rail in self.task.rails] or samples

    def labels(self, sample: Sample) -> Labels:
        """In fractions of the frame."""
        labels = sample.labels(self.names)
        if sample.rail is None:
            return labels
        return self.task.labels_of(sample.rail, labels, sample.read(False)[0].shape[1])

    def load(self, sample: Sample, spec: InputSpec) -> tuple[Frame | Tiled, Labels]:
        """The frame at the network's size or its tiles, and its labels in those pixels."""
        labels = self.labels(sample)
        frame = sample.cut(self.reading(spec))
        return frame, labels.mapped(frame.from_fractions)

    def frames(self, sample: Sample, spec: InputSpec) -> list[tuple[Sample, Frame, Labels]]:
        """As `load`, with each tile a sample of its own."""
        cut, labels = self.load(sample, spec)
        if not isinstance(cut, Tiled):
            return [(sample, cut, labels)]
        labels, tiles = labels.mapped(cut.to_fractions), []
        for tile in cut.grid:
            frame = cut.prepare(tile)
            own = cut.grid.labels_of(tile, labels).mapped(frame.from_fractions)
            tiles.append((replace(sample, tile=(cut.grid, tile)), frame, own))
        return tiles

    def for_classes(self, names: tuple[str, ...]) -> "Dataset":
        """The set as a model with these classes sees it. All but YOLO name each box's class."""
        if names == self.names:
            return self
        ours, theirs = ([*map(plain_name, each)] for each in (self.names, names))
        numbered = (_has_rows(x) for listing in self.splits.values() for x in listing())
        if ours == theirs or (set(ours) <= set(theirs) and not any(numbered)):
            return replace(self, names=names)
        raise DmcepError(
            f"{self.source} lists the classes {list(self.names)}, but the model has "
            f"{list(names)}. Use the model's names in its order, or retrain with --init."
        )

    def fingerprint(self, *splits: str) -> str:
        """A hash of the splits' contents, the same wherever the set is stored."""
        digest = hashlib.sha256(repr(self.names).encode())
        for sample in (sample for split in splits for sample in self.samples(split)):
            for part in filter(None, (sample.image, sample.depth, sample.label)):
                if isinstance(part, NamedBoxes):
                    digest.update((repr(part.rows) + repr(part.crowd) * bool(part.crowd)).encode())
                    continue
                digest.update(part.name.encode(errors="surrogateescape"))
                digest.update(part.read_bytes())
        return digest.hexdigest()


def open_dataset(path: Path) -> Dataset:
    """Given a data.yaml, a data set's folder or a COCO file."""
    description, coco = describe(path), cache(CocoFile)
    source, entries = description.source, dict(description.entries)

    def listing(places: list[Path]) -> Listing:
        def listed() -> list[Sample]:
            samples = [sample for place in places for sample in _listed(place, coco)]
            return _with_keypoints(samples, description.keypoint_values)

        return cache(listed)

    unlabelled = listing(entries.pop(UNLABELLED, []))
    splits = {split: listing(entries[split]) for split in SPLITS if split in entries}
    if splits.keys() == {"train"}:
        whole = splits["train"]
        splits = {x: cache(partial(lambda x: seeded_split(whole(), x), x)) for x in SPLITS}
    files = [x for split in SPLITS for x in entries.get(split, []) if x.suffix == ".json"]
    names = description.names or tuple(dict.fromkeys(x for f in files for x in coco(f).names))
    names = names or _names_in_labels(splits, source)
    folders = {split: [x for x in places if x.is_dir()] for split, places in entries.items()}
    facts = description.synthetic, description.instrument, unlabelled, description.sensor
    return Dataset(source, names, splits, *facts, folders)


def _listed(place: Path, coco: Callable[[Path], CocoFile]) -> list[Sample]:
    if not place.is_file():
        return paired(images_in(place, nested=True))
    if place.suffix == ".json":
        return coco(place).samples()
    # Pascal VOC lists bare stems.
    voc = place.parent.parent.parent / "JPEGImages" if place.parent.name == "Main" else None
    found = images_in(voc, nested=True) if voc else []
    stems = {path.relative_to(voc or "").with_suffix("").as_posix(): path for path in found}
    images = []
    for number, line in read_lines(place):
        entry = line.replace("\\", "/")
        image = stems.get(entry) or place.parent / entry
        if not image.is_file() and not (image := moved(place.parent, entry) or image).is_file():
            raise DmcepError(
                f"{place}, line {number}: {line[:200]} does not exist. Give each image's path "
                "from that file's folder."
            )
        images.append(image)
    return paired(sorted(set(images)))


def _with_keypoints(samples: list[Sample], count: int | None) -> list[Sample]:
    """A row of a box and keypoints may look like a polygon, but a whole split's rows do not."""
    if count is None:
        some = spread([x for x in samples if _has_rows(x)], _SURVEYED_LABEL_FILES)
        count = count_keypoint_values(x.label for x in some if isinstance(x.label, Path))
    return [replace(sample, keypoint_values=count) for sample in samples] if count else samples


def _has_rows(sample: Sample) -> bool:
    return isinstance(sample.label, Path) and sample.label.name.lower().endswith(".txt")


def _names_in_labels(splits: Mapping[str, Listing], source: Path) -> tuple[str, ...]:
    samples = [x for listing in splits.values() for x in listing() if not _has_rows(x)]
    files = [read_named(x.label, x.image) for x in samples if isinstance(x.label, Path)]
    names = {row[0] for boxes in files for row in boxes.rows}
    if not names:
        raise DmcepError(
            f"{source} names no classes. Write `names: [fastener, nut_miss]` in a data.yaml, or "
            "one name on each line of a classes.txt."
        )
    return tuple(sorted(names))
