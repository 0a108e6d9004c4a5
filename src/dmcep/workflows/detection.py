"""Detects in image files, and draws what was found."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import ordered_map
from dmcep.core.sequences import spread
from dmcep.data.partners import images_in, paired
from dmcep.data.sample import Sample
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks.base import Prepared
from dmcep.vision.detections import Detections
from dmcep.vision.images import encode, read_pixels
from dmcep.vision.pictures import with_boxes
from dmcep.vision.pixels import eight_bit
from dmcep.vision.preprocess import Pair
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import Sensor

_WIDEST_JPEG = 65_500
_SURVEYED_FRAMES = 8


def find_samples(paths: Sequence[Path], depth: Path | None) -> list[Sample]:
    """Images from files and folders. Depth is `depth` (a file or folder), or in depth/ beside."""
    for path in filter(None, (*paths, depth)):
        if not path.exists():
            raise DmcepError(f"{path} does not exist. Check the path.")
    if depth and depth.is_file():
        if len(paths) > 1 or paths[0].is_dir():
            raise DmcepError(f"{depth} is one depth map for several images. Give their folder.")
        return [Sample(paths[0], depth)]
    folders = {x: x / "images" if (x / "images").is_dir() else x for x in paths if x.is_dir()}
    return paired(
        (image for x in paths for image in (images_in(folders[x]) if x in folders else [x])), depth
    )


def settle_sensor(
    detector: Pipeline, samples: Sequence[Sample], stated: Sensor | None
) -> dict[Path, Pair]:
    """Make the detector read these files' values rightly. Returns the pairs that it has read."""
    read = {}

    def survey() -> SensorSurvey:
        for sample in spread(samples, _SURVEYED_FRAMES):
            with suppress(DmcepError):  # It is reported when its turn comes.
                read[sample.image] = sample.read(detector.spec.depth is not None)
        return SensorSurvey(read.values(), stated)

    detector.spec = detector.task.for_source(survey)
    return read


def detect_files(
    detector: Pipeline, samples: Iterable[Sample], read: dict[Path, Pair] | None = None
) -> Iterator[Detections]:
    """Each sample's detections in order, while later files are decoded. Some may be `read`."""

    def load(sample: Sample) -> Prepared:
        with sample.naming_files():
            pair = read.pop(sample.image, None) if read else None
            return detector.prepare(pair or sample.read(detector.spec.depth is not None))

    return detector.stream_from(load, samples)


def to_json(sample: Sample, found: Detections, names: Sequence[str]) -> dict[str, Any]:
    rows = zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
    detections = [
        {
            "class": kind,
            "name": names[kind],
            "score": round(score, 4),
            "box": [round(x, 2) for x in box],
            **found.notes(index),
        }
        for index, (kind, score, box) in enumerate(rows)
    ]
    return {"image": str(sample.image), "capped": found.capped, "detections": detections}


def write_pictures(
    folder: Path,
    samples: Sequence[Sample],
    found: Sequence[Detections],
    names: Sequence[str],
    image_bits: int | None = None,
) -> None:
    """One JPEG for each sample, named after it. Images that share a stem are numbered."""
    numbered = len({sample.image.stem for sample in samples}) < len(samples)

    def write(index: int) -> None:
        image, each = samples[index].image, found[index]
        captions = [f"{names[k]} {x:.2f}" for k, x in zip(each.classes, each.scores, strict=True)]
        pixels = eight_bit(read_pixels(image), image_bits)
        picture = with_boxes(pixels, each.boxes, each.classes, captions)
        suffix = ".jpg" if max(picture.shape) <= _WIDEST_JPEG else ".png"
        name = f"{f'{index}-' * numbered}{image.stem}{suffix}"
        (folder / name).write_bytes(encode(picture, suffix))

    list(ordered_map(write, range(len(samples))))
