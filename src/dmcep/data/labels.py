"""Labels: YOLO's `class x y width height` rows in fractions of the frame, and boxes by name."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmcep.core.config import decoded_text
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited
from dmcep.data.named_boxes import LARGEST_LABELS_MB, NamedBox, NamedBoxes, plain_name, read_named
from dmcep.vision.boxes import Labels

LARGEST_LIST_MB = 64
_KEYPOINT_SLACK = 0.6
"""How far a keypoint may lie from its box's centre, in box sizes."""


def read_labels(
    label: Path | NamedBoxes | None,
    names: Sequence[str],
    image: Path | None = None,
    keypoint_values: int = 0,
) -> Labels:
    """In fractions of the frame. No file means clean track.

    In a pose set, `keypoint_values` numbers may follow each box.
    """
    if isinstance(label, Path) and label.suffix.lower() != ".txt":
        label = read_named(label, image)
    if isinstance(label, NamedBoxes):
        label.check_view(image)
        crowd = _numbered(label.crowd, names, label.source) if label.crowd else None
        # A duplicate would count as an object that no detector can find.
        return replace(_numbered(dict.fromkeys(label.rows), names, label.source), crowd=crowd)
    lines = read_lines(label, LARGEST_LABELS_MB) if label else []
    rows = [
        _row(line.split(), len(names), keypoint_values, f"{label}, line {number}")
        for number, line in lines
    ]
    table = np.array(list(dict.fromkeys(rows)), np.float32).reshape(-1, 5)
    centre, half = table[:, 1:3], table[:, 3:] / 2
    boxes = np.concatenate([centre - half, centre + half], 1).clip(0, 1)
    return Labels(boxes, table[:, 0].astype(np.int64))


def read_lines(path: Path, limit_mb: int = LARGEST_LIST_MB) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = decoded_text(read_limited(path, limit_mb), path).splitlines()
    return [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]


def count_keypoint_values(files: Iterable[Path]) -> int:
    """How many numbers follow the box in these files' rows. It is 0 for boxes and polygons."""
    rows = []
    for path in files:
        with suppress(DmcepError, ValueError):  # They are reported when the file is used.
            lines = read_lines(path, LARGEST_LABELS_MB)
            rows += [[*map(float, line.split()[1:])] for _, line in lines]
    rows = [row for row in rows if len(row) > 5]
    if len({len(row) for row in rows}) != 1:
        return 0
    table = np.array(rows)
    centres, sizes, rest = table[:, None, :2], table[:, None, 2:4], table[:, 4:]

    def in_box(points: np.ndarray) -> np.ndarray:
        return (np.abs(points - centres) <= _KEYPOINT_SLACK * sizes).all(-1)

    if rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all():  # Visibility flags.
        return int(rest.shape[1])
    if rest.shape[1] % 2:
        return 0
    points = rest.reshape(len(rest), -1, 2)
    # A polygon's second corner is no size: it lies beside the first, as all the others do.
    placed = (in_box(points) | (points <= 0).all(-1)).mean()
    return int(rest.shape[1]) if placed > 0.75 and in_box(sizes).mean() < 0.5 else 0


def format_labels(labels: Labels) -> str:
    return "".join(
        f"{kind} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for kind, (x1, y1, x2, y2) in zip(labels.classes, labels.boxes, strict=True)
    )


def _numbered(boxes: Iterable[NamedBox], names: Sequence[str], source: Path) -> Labels:
    numbers = {plain_name(name): number for number, name in enumerate(names)}
    rows = [(plain_name(box[0]), *box[1:]) for box in boxes]
    for name in {row[0] for row in rows} - numbers.keys():
        raise DmcepError(f"{source} has the class {name!r}. Use one of: {list(names)}.")
    corners = np.array([row[1:] for row in rows], np.float32).reshape(-1, 4)
    return Labels(corners.clip(0, 1), np.array([numbers[row[0]] for row in rows], np.int64))


def _row(
    fields: list[str], class_count: int, keypoint_values: int, where: str
) -> tuple[float, ...]:
    if keypoint_values and len(fields) not in (5, 5 + keypoint_values):
        raise DmcepError(
            f"{where} has {len(fields)} values, where a class, a box and its keypoints make "
            f"{5 + keypoint_values}. Correct the row, or `kpt_shape` in data.yaml."
        )
    try:
        kind, *values = map(float, fields[:5] if keypoint_values else fields)
        if len(values) >= 6:  # A polygon stands for its bounding box.
            if not all(-0.5 < value < 1.5 for value in values):
                raise ValueError("a corner is far outside the frame")
            low, high = (pick(np.reshape(values, (-1, 2)), 0) for pick in (np.min, np.max))
            values = [*(low + high) / 2, *high - low]
        x, y, width, height = values
    except ValueError:
        raise DmcepError(
            f"{where}: {' '.join(fields)[:60]!r} is no box or polygon. Write `class x y width "
            "height` in fractions, with spaces between and decimal points."
            + " If keypoints follow, state `kpt_shape` in data.yaml."
            * (len(fields) > 6)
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
