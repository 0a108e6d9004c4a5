"""Checks an imported detector's raw outputs against its spec. It needs no labels."""

import numpy as np

from dmcep.importing.layouts import ROUNDING, Layout, grid_strides
from dmcep.importing.spec import ImportSpec

_LARGEST_FRACTION = 1.5
_SMALLEST_REACH_PIXELS = 10
"""Boxes in pixels reach further from the origin. Fractions and offsets from a cell do not."""
_ENOUGH_BOXES = 16


def check_outputs(
    layout: Layout, rows: np.ndarray, spec: ImportSpec, size: tuple[int, ...], graph_classes: int
) -> None:
    """Raises a ValueError with the remedy, unless `rows` can be what `spec` says they are."""
    _check_class_count(graph_classes, spec)
    if not np.isfinite(rows).all():
        raise ValueError("Its outputs are not finite. Check the scaling under `image` and `depth`.")
    if layout.stacked:
        return _check_anchors(layout, spec, size)
    scores = rows[:, 4:5] if layout.after_box == "class" else rows[:, 4:]
    if are_probabilities(scores) != (spec.scores == "probabilities"):
        right = "logits" if spec.scores == "probabilities" else "probabilities"
        raise ValueError(
            f"It gives scores from {scores.min():.3g} to {scores.max():.3g}. If they are {right}, "
            f"state `scores: {right}` in --spec. Otherwise check `names` and the scaling."
        )
    if layout.after_box == "class":
        _check_class_count(round(rows[:, 5].max()) + 1, spec)
    return _check_boxes(layout, rows, spec, size)


def _check_class_count(count: int, spec: ImportSpec) -> None:
    if count > len(spec.names):
        raise ValueError(
            f"Its class numbers go up to {count - 1}, but `names` has only {len(spec.names)}. "
            "List every class in --spec, from number 0 on."
        )


def are_probabilities(values: np.ndarray) -> bool:
    return bool(-1e-3 <= values.min() <= values.max() <= 1 + 1e-3)


def are_fractions(rows: np.ndarray) -> bool:
    return _reach(_distinct_boxes(rows)) <= _LARGEST_FRACTION


def _distinct_boxes(rows: np.ndarray) -> np.ndarray:
    """Without the zeros that fill a list of detections up to its length."""
    boxes = np.unique(rows[:, :4].round(5), axis=0)
    if not len(boxes := boxes[np.abs(boxes).max(1) > ROUNDING]):
        raise ValueError("It gives no box to check on the test frames. Add --data with objects.")
    return boxes


def _reach(boxes: np.ndarray) -> float:
    return float(np.percentile(np.abs(boxes).max(1), 95))


def _check_boxes(layout: Layout, rows: np.ndarray, spec: ImportSpec, size: tuple[int, ...]) -> None:
    reach, frame = _reach(boxes := _distinct_boxes(rows)), np.array(size[::-1])
    fits = {
        "pixels": reach >= _SMALLEST_REACH_PIXELS,
        "yolox": reach < _SMALLEST_REACH_PIXELS and bool(grid_strides(layout.rows, size)),
        "fractions": reach <= _LARGEST_FRACTION,
    }
    if fits["yolox"] and layout.after_box == "objectness" and len(boxes) >= _ENOUGH_BOXES:
        # Fractions cross the picture from the first cell to the last. Offsets from a cell do not.
        crossing = (rows[layout.rows - 1, :2] - rows[0, :2]).sum() > 0.5
        fits["yolox" if crossing and fits["fractions"] else "fractions"] = False
    if not fits[unit := "yolox" if spec.boxes == "yolox" else spec.box_unit]:
        remedies = {
            "pixels": "For boxes in pixels, state `box_unit: pixels`, and `boxes` as decoded.",
            "yolox": "For YOLOX's undecoded boxes, state `boxes: yolox` in --spec.",
            "fractions": "For fractions of the input, state `box_unit: fractions` in --spec.",
        }
        remedy = " ".join(text for name, text in remedies.items() if fits[name])
        raise ValueError(
            f"Its box values reach about {reach:.3g}, which does not fit `{unit}`. "
            f"{remedy or 'Export it with its boxes decoded.'}"
        )
    if unit == "yolox":
        return
    point, second = np.split(boxes * (np.tile(frame, 2) if unit == "fractions" else 1), 2, axis=1)
    sides = second - point if spec.boxes == "xyxy" else second
    if (sides < 0).any(1).mean() > 0.5:
        other = "`boxes: cxcywh` or `boxes: xywh`" if spec.boxes == "xyxy" else "`boxes: xyxy`"
        raise ValueError(f"As `{spec.boxes}`, most boxes have a negative side. State {other}.")
    if unit == "fractions" and np.median(sides.max(1)) < 0.5:
        raise ValueError("Most of its boxes are under a pixel wide. Export it with them decoded.")
    # A width has no reason to exceed its box's x every time. A right edge has.
    ordered, inside = (second >= point).all(1).mean(), (second < 1.1 * frame).all(1).mean()
    if spec.boxes != "xyxy" and len(boxes) >= _ENOUGH_BOXES and ordered > 0.98 and inside > 0.8:
        raise ValueError(f"Its boxes are corners, not `{spec.boxes}`. State `boxes: xyxy`.")


def _check_anchors(layout: Layout, spec: ImportSpec, size: tuple[int, ...]) -> None:
    if spec.boxes != "yolov5" or len(spec.anchors) != len(layout.tables):
        raise ValueError(
            "Those are raw maps, and the graph does not hold their anchors. Export it decoded "
            "(YOLOv7: --grid). Or, for YOLOv5 and YOLOv7, state `boxes: yolov5` in --spec, and "
            f"the trained model's `anchors` in pixels: {len(layout.tables)} lists, finest first."
        )
    coarsest = layout.tables[-1]
    if max(spec.anchors[-1]) < size[0] / coarsest.shape[coarsest.axes[1]]:
        raise ValueError(
            "The last `anchors` are smaller than a cell. Give them in pixels (times each level's "
            "stride), with the finest level first."
        )
