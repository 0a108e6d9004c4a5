"""Holds the graphs' preprocessing and NMS to the host's, around a network that is a constant."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from onnx import TensorProto, helper

from dmcep.export import operators
from dmcep.export.builder import GraphBuilder
from dmcep.export.raw_graphs import camera_graph, standalone_graph
from dmcep.runtime.backends.base import Options
from dmcep.runtime.backends.onnxruntime import Simulated, open_session
from dmcep.runtime.backends.tensorrt import api
from dmcep.runtime.backends.tensorrt.build import BuildSettings, build_plan
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.camera import CameraGraph
from dmcep.runtime.pipeline import Pipeline
from dmcep.tasks import task_of
from dmcep.vision.spec import (
    DepthScaling,
    DepthSpec,
    InputSpec,
    PreprocessingConfig,
    Sensor,
    UsualDepth,
)
from dmcep.workflows.camera_export import camera_for

DEPTH = DepthSpec("uint16", 3000, UsualDepth((17000, 19000), (2000, 4000)))
NAMES = ("a", "b", "c")


def model_of(graph, inputs, outputs):
    ports = ([helper.make_tensor_value_info(*x) for x in each] for each in (inputs, outputs))
    whole = helper.make_graph(graph.nodes, "test", *ports, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    return model.SerializeToString()


def constant_network(spec, boxes=((0, 0, 9, 9),), scores=((0, 0, 0),)):
    graph, outputs = GraphBuilder("constant"), []
    for name, values in ("boxes", boxes), ("scores", scores):
        graph.op("Identity", np.array([values], float), out=(name,))
        outputs.append((name, TensorProto.FLOAT, (1, *np.shape(values))))
    inputs = [("image", TensorProto.UINT8, (1, spec.channels, spec.height, spec.width))]
    inputs += [("depth", TensorProto.FLOAT, (1, 2, spec.height, spec.width))] * bool(spec.depth)
    return model_of(graph, inputs, outputs)


def noisy_pair(camera, level=18000, holes=(0,)):
    """Noise shows a wrong tap or rounding in every pixel. Holes come singly and in patches."""
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, camera.image_shape, np.uint8)
    hills = cv2.resize(rng.normal(0, 2500, (5, 5)), camera.size)
    depth = (level + hills + rng.normal(0, 200, hills.shape)).astype(np.int32)
    for code in holes:
        patches = cv2.resize(rng.random((9, 9)), camera.size)
        depth[(patches > 0.8) | (rng.random(depth.shape) < 0.03)] = code
    return image, depth.astype(np.uint16)


def both_frames(spec, camera, image, depth):
    backend = Simulated(camera_graph(constant_network(spec), spec, camera), Options(1))
    graph, depth = CameraGraph(backend, spec, camera), depth if spec.depth else None
    expected = task_of(spec).prepare(image, depth)
    assert graph.disagreement(Simulated(constant_network(spec), Options(1)), expected) is None
    return graph(*graph.accepted(*graph.checked(spec, image, depth)))[0], expected


def assert_same(frame, expected, levels=0, tolerance=1e-5):
    assert frame.window == expected.window
    assert frame.image.shape == expected.image.shape
    apart = np.abs(frame.image.astype(int) - expected.image)
    assert apart.max() <= max(levels, 1)
    assert levels or apart.mean() < 0.002  # A tie may fall either way.
    assert (frame.depth is None) == (expected.depth is None)
    if expected.depth is not None:
        np.testing.assert_allclose(frame.depth, expected.depth, 0, tolerance)


@pytest.mark.parametrize(
    "size",
    [
        *("64x32", "128x64", "192x96", "256x128", "410x204", "824x412", "1536x768"),
        *("333x167", "700x330", "50x33", "64x40", "90x32"),
    ],
)
def test_any_frame_size_is_prepared_as_on_the_host(size):
    spec = InputSpec(32, 64, depth=DEPTH)
    camera = camera_for(spec, size)
    frame, expected = both_frames(spec, camera, *noisy_pair(camera))
    assert 0.01 < np.isnan(expected.depth).mean() < 0.4
    # OpenCV enlarges 8-bit pictures in fixed point.
    assert_same(frame, expected, levels=int(camera.width < 64))


@pytest.mark.parametrize(("model", "size"), [(1, ""), (3, ""), (1, "x3"), (3, "x1")])
def test_gray_and_colour_without_depth(model, size):
    spec = InputSpec(64, 32, model)
    camera = camera_for(spec, f"150x300{size}")
    assert_same(*both_frames(spec, camera, *noisy_pair(camera)))


@pytest.mark.parametrize(
    ("sensor", "level", "holes"),
    [
        (None, 18000, (0, 65535, 32768)),
        (Sensor(depth_holes=(0, 17500)), 18000, (0, 17500)),
        (Sensor(depth_holes=(65535,), depth_signed=False), 18000, (65535, 0)),
        (Sensor(depth_holes=(-9999,), depth_signed=True), 0, (-9999, -32768, 0)),
    ],
)
def test_hole_codes_and_signed_depth(sensor, level, holes):
    usual = UsualDepth((level - 1000, level + 1000), (2000, 4000))
    spec = InputSpec(32, 32, depth=DepthSpec("uint16", 3000, usual), sensor=sensor)
    camera = camera_for(spec, "200x200")
    assert_same(*both_frames(spec, camera, *noisy_pair(camera, level, holes)))


def test_65535_is_a_hole_also_where_the_usual_level_is_not_known():
    spec = InputSpec(32, 32, depth=DepthSpec("uint16", 3000))
    camera = camera_for(spec, "200x200")
    assert_same(*both_frames(spec, camera, *noisy_pair(camera, holes=(0, 65535))))


@pytest.mark.parametrize("readings", [np.s_[:0], np.s_[1::4], np.s_[:1, :1], np.s_[:1, :5]])
def test_depth_with_next_to_no_readings(readings):
    spec = InputSpec(32, 32, depth=DepthSpec("uint16", 3000))
    camera = camera_for(spec, "32x32")
    image, depth = noisy_pair(camera, holes=())
    sparse = np.zeros_like(depth)
    sparse[readings] = depth[readings]
    assert_same(*both_frames(spec, camera, image, sparse))


@pytest.mark.parametrize(
    ("resize", "interpolation", "scaling"),
    [
        ("letterbox", "linear", None),
        ("letterbox-corner", "cubic", DepthScaling("nearest", "minmax", scale=2, hole=-1, pad=3)),
        ("stretch", "nearest", DepthScaling("linear", "minmax")),
        ("letterbox", "area", DepthScaling("nearest", "median", (-3000, 2000), 1e-3, 0.5)),
    ],
)
def test_an_imported_detector_keeps_its_own_preprocessing(resize, interpolation, scaling):
    config = PreprocessingConfig(resize, interpolation, depth=scaling)
    spec = InputSpec(48, 48, 3, scaling and DEPTH, conventions=config)
    camera = camera_for(spec, "170x123")
    assert_same(*both_frames(spec, camera, *noisy_pair(camera)), levels=1, tolerance=1e-4)


def test_the_median_is_numpys():
    graph, rng = GraphBuilder("test"), np.random.default_rng(0)
    graph.op("Identity", operators.median(graph, "values", "valid"), out=("median",))
    inputs = [("values", TensorProto.FLOAT, [5000]), ("valid", TensorProto.BOOL, [5000])]
    session = open_session(model_of(graph, inputs, [("median", TensorProto.FLOAT, None)]), 1)
    for count in 1, 2, 3, 4, 7, 100, 4999, 5000:
        for values in rng.uniform(-32768, 65535, 5000), rng.integers(65534, 65536, 5000):
            values, valid = values.astype(np.float32), rng.permutation(5000) < count
            (found,) = session.run(None, {"values": values, "valid": valid})
            assert found.item() == np.median(values[valid])


@pytest.mark.parametrize("config", [None, PreprocessingConfig("letterbox", nms_iou=0.3)])
@pytest.mark.parametrize("thresholds", [(0.25, 0.5, 0.875), (1, 1, 1)])
def test_thresholds_and_nms_are_the_hosts(config, thresholds):
    spec, rng = InputSpec(64, 64, conventions=config), np.random.default_rng(1)
    centres, sides = rng.uniform(0, 64, (200, 2)), rng.uniform(8, 20, (200, 2))
    scores = rng.random((200, 3))
    scores[0] = 0.25, 0.5, 0.875  # A score that equals its threshold passes.
    centres[0], sides[0] = 32, 1
    network = constant_network(spec, np.hstack([centres - sides, centres + sides]), scores)
    camera = camera_for(spec, "300x250")
    image, _ = noisy_pair(camera)
    expected = Pipeline(Simulated(network, Options(1)), NAMES, spec, thresholds)(image)
    boxes, scores, classes = final_boxes(network, spec, camera, thresholds, image)
    assert len(expected) > 20 or thresholds[0] == 1
    assert classes.tolist() == expected.classes.tolist()
    assert scores.tolist() == expected.scores.tolist()
    assert boxes == pytest.approx(expected.boxes, abs=1e-3)


@pytest.mark.parametrize("count", [16, 40])
def test_a_chain_of_overlaps_loses_no_box(count):
    """Each box overlaps only its neighbours enough, so NMS keeps every other one."""
    spec = InputSpec(64, 64)
    chain, scores = [(x, 0, x + 5, 9) for x in range(count)], np.zeros((count, 3))
    scores[:, 0] = np.linspace(0.9, 0.6, count)
    network, camera = constant_network(spec, chain, scores), camera_for(spec, "64x64")
    boxes, _, _ = final_boxes(network, spec, camera, (0.5,) * 3, noisy_pair(camera)[0])
    assert boxes[:8, 0].tolist() == list(range(0, 16, 2))
    assert set(range(0, count, 2)) <= set(boxes[:, 0])


def test_tensorrt_for_rtx_builds_both_graphs(monkeypatch):
    pytest.importorskip("tensorrt_rtx", reason="TensorRT for RTX is not installed")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    api.logger.cache_clear()
    bundle = Bundle(Path(__file__).parents[1] / "formats/3/bundle")
    spec, names = bundle.manifest.input, bundle.manifest.names
    camera = camera_for(spec, "410x400x3")
    for graph in (
        standalone_graph(bundle.graph("tensorrt-int8-fp32"), spec, camera, names, [0.5]),
        camera_graph(constant_network(spec), spec, camera),
    ):
        assert build_plan(graph, BuildSettings(capabilities=(86,)))[1:4] == b"trt"


def final_boxes(network, spec, camera, thresholds, image):
    graph = standalone_graph(network, spec, camera, NAMES, thresholds)
    outputs = open_session(graph, 1).run(None, {"image": image[None]})
    boxes, scores, classes = (each[0] for each in outputs)
    count = np.count_nonzero(scores)
    assert not boxes[count:].any()
    assert (classes[count:] == -1).all()
    return boxes[:count], scores[:count], classes[:count]
