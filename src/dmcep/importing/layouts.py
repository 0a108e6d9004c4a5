"""The ways in which an imported detector's outputs can hold boxes, scores and classes."""

import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import onnx

from dmcep.importing.fp32 import MOVING
from dmcep.importing.spec import ImportSpec

Outputs = dict[str, np.ndarray]
"""What the graph gave for a few frames, by name, with the frames along a new first axis."""
ROUNDING = 1e-6
_STRIDES = (8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32)


class Table(NamedTuple):
    """An output, read as a row for each candidate."""

    name: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    """Reshaped to `shape` and transposed by `axes`, it has its columns last."""

    @property
    def columns(self) -> int:
        return self.shape[self.axes[-1]]

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.columns

    def values(self, outputs: Outputs) -> np.ndarray:
        tables = [each.reshape(self.shape).transpose(self.axes) for each in outputs[self.name]]
        return np.reshape(tables, (-1, self.columns)).astype(np.float32)


@dataclass(frozen=True)
class Layout:
    tables: tuple[Table, ...]
    after_box: Literal["scores", "objectness", "class"]
    """A score for each class; an objectness and then those; or one score and a class number."""
    stacked: bool = False
    """Each table is one level of the head, finest first. Otherwise they stand side by side."""

    @property
    def rows(self) -> int:
        return sum(x.rows for x in self.tables) if self.stacked else self.tables[0].rows

    def values(self, outputs: Outputs) -> np.ndarray:
        return np.concatenate([x.values(outputs) for x in self.tables], 0 if self.stacked else 1)


def class_outputs(model: onnx.ModelProto) -> dict[str, int | None]:
    """The outputs that carry an index from ArgMax or TopK, and its range where that is known."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {x.name: x.type.tensor_type.shape.dim for x in (*graph.value_info, *graph.output)}
    indices: dict[str, int | None] = {}
    for node in graph.node:
        if node.op_type == "ArgMax":
            axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
            sides = shapes.get(node.input[0])
            indices[node.output[0]] = sides[axis].dim_value if sides else None
        elif node.op_type == "TopK":
            indices[node.output[1]] = None
        elif node.op_type in (*MOVING, "Cast", "Div", "Floor", "Mod", "Sub"):
            for source in indices.keys() & node.input[: None if node.op_type == "Concat" else 1]:
                indices |= dict.fromkeys(node.output, indices[source])
    return {each.name: indices[each.name] for each in graph.output if each.name in indices}


def find_layouts(outputs: Outputs, spec: ImportSpec, indexed: Collection[str]) -> list[Layout]:
    """The layouts that fit, likeliest first. The outputs in `indexed` hold class numbers."""
    shapes = {name: each.shape[1:] for name, each in outputs.items()}
    levels, classes = _levels(shapes, spec), len(spec.names)
    found = [] if spec.boxes == "yolov5" else list(_side_by_side(outputs, classes, indexed))
    if levels and not found:
        return [Layout(levels, "objectness", stacked=True)]
    if not found:
        raise ValueError(
            f"With {classes} names, dmcep takes rows of a box and then {classes} scores, an "
            f"objectness and {classes} scores, or a score and a class number: in one output such "
            f"as [1, N, {4 + classes}], or in one for each part. With `boxes: yolov5` it takes "
            f"maps of [1, anchors, H, W, {5 + classes}]. Export decoded boxes and scores before "
            "NMS, or correct `names`."
        )

    def likelihood(layout: Layout) -> tuple[bool, ...]:
        first, last = layout.tables[0].name, layout.tables[-1].name
        named = bool(re.search("class|cls|label", last, re.IGNORECASE))
        return layout.after_box == "class", last in indexed, "box" in first.lower(), named

    most = max(len(each.tables) for each in found)
    return sorted((x for x in found if len(x.tables) == most), key=likelihood, reverse=True)


def grid_strides(rows: int, size: tuple[int, ...]) -> tuple[int, ...]:
    """The strides of a head that has one row for each cell. Empty if no usual head has so many."""
    for strides in _STRIDES:
        if rows == sum(math.ceil(size[0] / x) * math.ceil(size[1] / x) for x in strides):
            return strides
    return ()


def _side_by_side(outputs: Outputs, classes: int, indexed: Collection[str]) -> Iterator[Layout]:
    tables = []
    scored: dict[tuple[int, ...], Literal["scores", "objectness"]] = {
        (4 + classes,): "scores",
        (4, classes): "scores",
        (5 + classes,): "objectness",
        (4, 1, classes): "objectness",
    }
    for name, values in outputs.items():
        sides = [side for side in values.shape[1:] if side != 1]
        if values.ndim <= 5 and len(sides) in (1, 2):
            tables += [Table(name, (*sides, 1)[:2], axes) for axes in ((0, 1), (1, 0))]
    for parts in (x for count in (1, 2, 3) for x in itertools.permutations(tables, count)):
        if len({x.name for x in parts}) < len(parts) or len({x.rows for x in parts}) > 1:
            continue
        columns, is_index = tuple(x.columns for x in parts), parts[-1].name in indexed
        if columns in ((6,), (4, 1, 1)):
            score, last = (layout := Layout(parts, "class")).values(outputs)[:, 4:].T
            if _is_class(score, last, is_index or columns not in scored, classes):
                yield layout
                continue
        if columns in scored and not any(x.name in indexed for x in parts[1:] or parts):
            yield Layout(parts, scored[columns])


def _is_class(score: np.ndarray, last: np.ndarray, expected: bool, classes: int) -> bool:
    """With one or two classes a row of scores has six columns too, so the values must tell."""
    if np.abs(last - last.round()).max() > ROUNDING:
        return False
    if expected:
        return True
    if classes == 1:  # A score that is always 1 is a usual sight beside an objectness.
        return bool(last.round().max() != 1)
    # A score can be 0 throughout. Beside another that is above 0, it is not exactly 1 or 0.
    return bool(((last > 0.5) & (np.abs(score) > ROUNDING)).any())


def _levels(shapes: dict[str, tuple[int, ...]], spec: ImportSpec) -> tuple[Table, ...]:
    """The raw maps of an anchor-based head, with rows in the order of anchor, y and x."""
    columns, levels = 5 + len(spec.names), []
    anchors = len(spec.anchors[0]) // 2 if spec.anchors else 3
    for name, shape in shapes.items():
        if len(shape) == 5 and (shape[1], shape[4]) == (anchors, columns):
            levels.append(Table(name, shape[1:], (0, 1, 2, 3)))
        elif len(shape) == 4 and shape[1] == anchors * columns:
            levels.append(Table(name, (anchors, columns, *shape[2:]), (0, 2, 3, 1)))
        elif len(shape) == 4 and shape[3] == anchors * columns:
            levels.append(Table(name, (*shape[1:3], anchors, columns), (2, 0, 1, 3)))
    return tuple(sorted(levels, key=lambda level: -level.rows))
