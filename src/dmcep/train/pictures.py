"""What a run looks like: its curves, and batches as the network sees them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmcep.model.architecture import TaskSpec
from dmcep.reports.chart import COLOURS, Axis, Chart
from dmcep.tasks import task_of
from dmcep.train.assigner import Targets
from dmcep.vision.images import encode
from dmcep.vision.pictures import depth_in_colour, with_boxes
from dmcep.vision.preprocess import Feed

_SAMPLES, _SIDE_PX = 8, 384


def curve_pictures(history: Sequence[Mapping[str, Any]], epochs: int) -> dict[str, bytes]:
    """SVG files by name."""
    loss_axis = Axis("loss", 0, 1.05 * max(row["loss"] for row in history))
    pictures = {}
    for name, axis, keys in (
        ("loss", loss_axis, ["loss"]),
        ("accuracy", Axis("on val", 0, 1), ["map50_95", "map50"]),
    ):
        chart = Chart(name.title(), Axis("epoch", 0, epochs), axis, width=640, height=360)
        for key, colour in zip(keys, COLOURS, strict=False):
            points = [(row["epoch"], row[key]) for row in history if row[key] is not None]
            chart.line(points, colour)
            chart.legend(key, colour)
            for point in points[-1:]:
                chart.dot(point, colour, f"{point[1]:.3f}")
        pictures[f"{name}.svg"] = chart.svg().encode()
    return pictures


def batch_picture(feed: Feed, targets: Targets, spec: TaskSpec) -> bytes:
    """A JPEG of the first augmented samples, each image above its depth, with their labels."""
    columns = []
    for index, image in enumerate(feed["image"][:_SAMPLES]):
        streams = [task_of(spec.input).picture(image.transpose(1, 2, 0))]
        if "depth" in feed:
            relief, valid = feed["depth"][index]
            streams.append(depth_in_colour(np.where(valid > 0, relief, np.nan)))
        real = targets.classes[index] >= 0
        boxes, classes = targets.boxes[index][real].numpy(), targets.classes[index][real].numpy()
        captions = [spec.names[kind] for kind in classes]
        drawn = np.vstack([with_boxes(x, boxes, classes, captions, _SIDE_PX) for x in streams])
        columns.append(np.pad(drawn, ((0, 6), (0, 6), (0, 0)), constant_values=255))
    across = next(count for count in (4, 3, 2, 1) if len(columns) % count == 0)
    rows = [np.hstack(columns[at : at + across]) for at in range(0, len(columns), across)]
    return encode(np.vstack(rows), ".jpg", 85)
