"""YOLO label files: one `class x y width height` row per object, as fractions of the frame."""

from pathlib import Path

import numpy as np

from dmcep.core.boxes import Labels
from dmcep.core.errors import DmcepError


def read_labels(path: Path | None, class_count: int) -> Labels:
    """The file's labels, as fractions of the frame. No file means clean track."""
    text = path.read_text("utf-8-sig", errors="replace") if path else ""
    rows = [
        _row(line.split(), class_count, f"{path}, line {number}")
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip()
    ]
    # A row that stands twice would count as an object that no detector can find.
    table = np.array(list(dict.fromkeys(rows)), np.float32).reshape(-1, 5)
    centre, half = table[:, 1:3], table[:, 3:] / 2
    boxes = np.concatenate([centre - half, centre + half], 1).clip(0, 1)
    return Labels(boxes, table[:, 0].astype(np.int64))


def format_labels(labels: Labels) -> str:
    return "".join(
        f"{kind} {(x1 + x2) / 2:.6f} {(y1 + y2) / 2:.6f} {x2 - x1:.6f} {y2 - y1:.6f}\n"
        for kind, (x1, y1, x2, y2) in zip(labels.classes, labels.boxes, strict=True)
    )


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
