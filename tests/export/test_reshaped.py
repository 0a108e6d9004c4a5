"""Graphs from a camera's bytes, around a network whose shape `compress` has changed."""

import cv2
import numpy as np
import pytest

from dmcep.compress.passes.levels import without_coarsest_head
from dmcep.compress.passes.resolution import with_input_size
from dmcep.compress.passes.streams import with_merged_streams
from dmcep.export.calibration import calibrate
from dmcep.export.graphs import lower
from dmcep.export.raw_graphs import camera_graph, standalone_graph
from dmcep.export.trace import trace
from dmcep.runtime.backends.base import Options
from dmcep.runtime.backends.onnxruntime import Simulated
from dmcep.runtime.camera import CameraGraph
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks import task_of
from dmcep.workflows.camera_export import camera_for


def test_one_backbone_one_head_and_fewer_cells_than_candidates(thin, dataset):
    model = without_coarsest_head(without_coarsest_head(with_merged_streams(thin)))
    model = with_input_size(model, 128, 160)
    spec, names = model.spec.input, model.spec.names
    # A part of a frame, so that objects keep their size in the smaller input.
    sample = dataset.samples("val")[0]
    centre = 400 * sample.labels(names).boxes[0].reshape(2, 2).mean(0)
    x, y = (centre - (100, 80)).clip(0, (200, 240)).astype(int)
    image, depth = (
        cv2.resize(each[y : y + 160, x : x + 200], (640, 512), interpolation=cv2.INTER_NEAREST)
        for each in sample.read(with_depth=True)
    )
    depth[:40, :60] = 65535
    frame, camera, traced = (
        task_of(spec).prepare(image, depth),
        camera_for(spec, "640x512"),
        trace(model),
    )
    network = lower(traced, "tensorrt", "int8", calibrate(traced, [frame]), True).content
    host = Pipeline(Simulated(network, Options(1)), names, spec, 1)
    host.thresholds[:] = host.detect_prepared([frame], 1e-4)[0].scores[0] / 4
    expected = host(image, depth)

    twin = Simulated(camera_graph(network, spec, camera), Options(1))
    host.camera = CameraGraph(twin, spec, camera)
    assert host.camera.accepted(*host.checked(image, depth))
    assert host(image, depth).boxes == pytest.approx(expected.boxes, abs=0.5)

    whole = standalone_graph(network, spec, camera, names, host.thresholds.tolist())
    feed = {"image": image[None, ..., None], "depth": depth[None, ..., None].view(np.uint8)}
    found = Simulated(whole, Options(1)).outputs(feed)
    rows = found["classes"] >= 0
    assert found["classes"][rows].tolist() == expected.classes.tolist()
    assert found["boxes"][rows] == pytest.approx(expected.boxes, abs=0.5)
