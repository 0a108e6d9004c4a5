"""Labels: YOLO's `class x y width height` rows in fractions of the frame, and boxes by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from dmcep.core.boxes import Labels
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited

LARGEST_LABELS_MB, LARGEST_LIST_MB = 4, 64
NamedBox = tuple[str, float, float, float, float]


@dataclass(frozen=True)
class NamedBoxes:
    """A frame's objects as COCO and VOC give them: a class's name, and corners in fractions."""

    source: Path
    rows: tuple[NamedBox, ...]


def read_labels(label: Path | NamedBoxes | None, names: Sequence[str]) -> Labels:
    """In fractions of the frame. No file means clean track."""
    if isinstance(label, Path) and label.suffix.lower() == ".xml":
        label = read_voc(label)
    if isinstance(label, NamedBoxes):
        return _numbered(label, names)
    lines = read_lines(label, LARGEST_LABELS_MB) if label else []
    rows = [_row(line.split(), len(names), f"{label}, line {number}") for number, line in lines]
    # A row that stands twice would count as an object that no detector can find.
    table = np.array(list(dict.fromkeys(rows)), np.float32).reshape(-1, 5)
    centre, half = table[:, 1:3], table[:, 3:] / 2
    boxes = np.concatenate([centre - half, centre + half], 1).clip(0, 1)
    return Labels(boxes, table[:, 0].astype(np.int64))


def read_lines(path: Path, limit_mb: int = LARGEST_LIST_MB) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = read_limited(path, limit_mb).decode("utf-8-sig", "replace").splitlines()
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def read_voc(path: Path) -> NamedBoxes:
    def numbers(parent: ElementTree.Element, section: str, *tags: str) -> list[float]:
        return [float(parent.findtext(f"{section}/{tag}", "")) for tag in tags]

    try:
        root = ElementTree.fromstring(read_limited(path, LARGEST_LABELS_MB))
        if root.tag != "annotation":
            raise ValueError(f"it begins with <{root.tag}>")
        rows = [
            named_box(
                each.findtext("name", "").strip(),
                numbers(each, "bndbox", "xmin", "ymin", "xmax", "ymax"),
                numbers(root, "size", "width", "height"),
                f"{path}, object {number}",
            )
            for number, each in enumerate(root.findall("object"), 1)
        ]
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DmcepError(
            f"{path} is broken or is not Pascal VOC ({error}). It needs a <size>, and a <bndbox> "
            "for each object."
        ) from error
    return NamedBoxes(path, tuple(rows))


def named_box(name: str, corners: Sequence[float], size: Sequence[float], where: str) -> NamedBox:
    (x1, y1, x2, y2), (width, height) = map(float, corners), map(float, size)
    inside = 0 < (x1 + x2) / 2 < width and 0 < (y1 + y2) / 2 < height
    # Fractions written in place of pixels would make every box a dot in the corner.
    if not (inside and x2 > x1 and y2 > y1 and max(x2, y2) > 1):
        raise DmcepError(
            f"{where}: the box from {x1:g}, {y1:g} to {x2:g}, {y2:g} is empty or outside its "
            f"image of {width:g}x{height:g}. Correct the box, in pixels, or the image's size."
        )
    return name, x1 / width, y1 / height, x2 / width, y2 / height


def format_labels(labels: Labels) -> str:
    return "".join(
        f"{kind} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for kind, (x1, y1, x2, y2) in zip(labels.classes, labels.boxes, strict=True)
    )


def _numbered(boxes: NamedBoxes, names: Sequence[str]) -> Labels:
    rows = list(dict.fromkeys(boxes.rows))
    for name in {row[0] for row in rows} - set(names):
        raise DmcepError(f"{boxes.source} has the class {name!r}. Use one of: {list(names)}.")
    corners = np.array([row[1:] for row in rows], np.float32).reshape(-1, 4)
    return Labels(corners.clip(0, 1), np.array([names.index(row[0]) for row in rows], np.int64))


def _row(fields: list[str], class_count: int, where: str) -> tuple[float, ...]:
    try:
        kind, *values = map(float, fields)
        if len(values) >= 6:  # A polygon stands for its bounding box.
            low, high = (pick(np.reshape(values, (-1, 2)), 0) for pick in (np.min, np.max))
            values = [*(low + high) / 2, *high - low]
        x, y, width, height = values
    except ValueError:
        raise DmcepError(
            f"{where}: {' '.join(fields)[:60]!r} is no box or polygon. "
            "Write `class x y width height`, with spaces between and decimal points."
        ) from None
    if kind not in range(class_count):
        raise DmcepError(
            f"{where}: class {fields[0]} is out of range. Use 0 to {class_count - 1}, "
            "or add the class to `names` in data.yaml."
        )
    if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < width <= 1.001 and 0 < height <= 1.001):
        raise DmcepError(
            f"{where}: the box {' '.join(fields[1:])} is out of range. Give its centre and a "
            "size above 0 as fractions of the image, from 0 to 1."
        )
    return kind, x, y, width, height
