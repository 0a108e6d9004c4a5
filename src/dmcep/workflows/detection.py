"""Detects in image files, and draws what was found."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.images import encode, read_pixels
from dmcep.core.parallel import ordered_map
from dmcep.data.dataset import Sample, pair_folder, partners
from dmcep.runtime.pipeline import Pipeline, Prepared
from dmcep.runtime.postprocess import Detections

_LEAST_DRAWN_SIDE = 800


def find_samples(paths: Sequence[Path], depth: Path | None) -> list[Sample]:
    """Images from files and folders. Depth is `depth` (a file or folder), or in depth/ beside."""
    for path in filter(None, (*paths, depth)):
        if not path.exists():
            raise DmcepError(f"{path} does not exist. Check the path.")
    if depth and depth.is_file():
        if len(paths) > 1 or paths[0].is_dir():
            raise DmcepError(f"{depth} is one depth map for several images. Give their folder.")
        return [Sample(paths[0], depth)]
    samples = []
    beside = {folder: partners(folder, "depth", depth) for folder in {p.parent for p in paths}}
    for path in paths:
        if path.is_dir():
            samples += pair_folder(path / "images" if (path / "images").is_dir() else path, depth)
        else:
            samples.append(Sample(path, beside[path.parent].get(path.stem)))
    return samples


def detect_files(detector: Pipeline, samples: Sequence[Sample]) -> Iterator[Detections]:
    """Each sample's detections in order, while later files are decoded."""

    def load(sample: Sample) -> Prepared:
        with sample.naming_files():
            return detector.prepare(sample.read(detector.spec.depth is not None))

    return detector.stream_from(load, samples)


def to_json(sample: Sample, found: Detections, names: Sequence[str]) -> dict[str, Any]:
    rows = zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
    detections = [
        {
            "class": kind,
            "name": names[kind],
            "score": round(score, 4),
            "box": [round(x, 2) for x in box],
        }
        for kind, score, box in rows
    ]
    return {"image": str(sample.image), "capped": found.capped, "detections": detections}


def write_pictures(
    folder: Path, samples: Sequence[Sample], found: Sequence[Detections], names: Sequence[str]
) -> None:
    """One JPEG for each sample, named after it. Images that share a stem are numbered."""
    numbered = len({sample.image.stem for sample in samples}) < len(samples)

    def write(index: int) -> None:
        image = samples[index].image
        picture = draw(read_pixels(image), found[index], names)
        (folder / f"{f'{index}-' * numbered}{image.stem}.jpg").write_bytes(encode(picture, ".jpg"))

    list(ordered_map(write, range(len(samples))))


def draw(image: np.ndarray, found: Detections, names: Sequence[str]) -> np.ndarray:
    zoom = max(_LEAST_DRAWN_SIDE / max(image.shape[:2]), 1)
    large = np.atleast_3d(cv2.resize(image, None, fx=zoom, fy=zoom))
    picture = np.broadcast_to(large[..., :3], (*large.shape[:2], 3)).copy()
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(picture.shape[:2]) / 1600
    thickness = round(3 * scale)
    for box, score, kind in zip(found.boxes * zoom, found.scores, found.classes, strict=True):
        hue = np.array([[[(60 + 67 * int(kind)) % 180, 170, 255]]], np.uint8)
        colour = cv2.cvtColor(hue, cv2.COLOR_HSV2BGR)[0, 0].tolist()
        x1, y1, x2, y2 = box.round().astype(int).tolist()
        label = f"{names[kind]} {score:.2f}"
        (width, height), _ = cv2.getTextSize(label, font, scale, 1)
        left, base = min(x1, picture.shape[1] - width), max(y1, height + 6)
        cv2.rectangle(picture, (x1, y1), (x2, y2), colour, thickness)
        cv2.rectangle(picture, (left, base - height - 6), (left + width, base), colour, cv2.FILLED)
        cv2.putText(picture, label, (left, base - 4), font, scale, (0, 0, 0), 1, cv2.LINE_AA)
    return picture
