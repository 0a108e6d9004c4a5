"""`dmcep export --standalone` with a real network, and what it and `--camera` refuse."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from dmcep import Detector, DmcepError
from dmcep.runtime.bundle import Bundle
from dmcep.vision.instrument import PACKAGED, load_instrument
from dmcep.vision.spec import DepthSpec, InputSpec
from dmcep.workflows.camera_export import camera_for, export_standalone
from dmcep.workflows.demo import CHECKPOINT

ROOT = Path(__file__).parents[2]
FORMATS = ROOT / "tests/formats"


@pytest.fixture(scope="module")
def standalone(lean_bundle, tmp_path_factory):
    export_standalone(lean_bundle, "1030x962", out := tmp_path_factory.mktemp("standalone"))
    return out / "model.onnx"


@pytest.fixture(scope="module")
def pair(dataset):
    given = dataset.samples("val")[0].read(with_depth=True)
    image, depth = (cv2.resize(x, (1030, 962), interpolation=cv2.INTER_NEAREST) for x in given)
    depth[:90, :200], depth[-90:, :200] = 0, 65535
    return image, depth


@pytest.fixture(scope="module")
def rows(standalone, pair):
    """Class, score and box, on ONNX Runtime with its default optimizations."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    image, depth = (each[None, ..., None].view(np.uint8) for each in pair)
    boxes, scores, classes = onnxruntime.InferenceSession(standalone, options).run(
        ["boxes", "scores", "classes"], {"image": image, "depth": depth}
    )
    return np.column_stack([classes[0], scores[0], boxes[0]])[classes[0] >= 0]


def assert_same_boxes(rows, others):
    """INT8 moves scores by hundredths between runtimes, so doubtful boxes may differ."""
    for first, second in (rows, others), (others, rows):
        sure = first[first[:, 1] > 0.6]
        assert sure.size
        for row in sure:
            assert (np.abs(second - row) <= [0, 0.15, 8, 8, 8, 8]).all(1).any()


def test_it_finds_what_the_bundle_finds(standalone, rows, pair, lean_bundle):
    found = Detector(lean_bundle, "tensorrt-simulated")(*pair)
    assert_same_boxes(rows, np.column_stack([found.classes, found.scores, found.boxes]))
    manifest = Bundle(lean_bundle).manifest
    assert tuple(standalone.with_name("labels.txt").read_text().splitlines()) == manifest.names
    facts = {each.key: json.loads(each.value) for each in onnx.load(standalone).metadata_props}
    assert tuple(facts["thresholds"]) == manifest.graphs["tensorrt"].thresholds
    assert {0, 65535} <= set(facts["depth_holes"])


def test_it_keeps_to_what_tensorrt_10_3_allows(standalone):
    model = onnx.load(standalone)
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
    types = [each.type.tensor_type for each in graph.value_info]
    assert onnx.TensorProto.UINT8 not in {each.elem_type for each in types}
    assert all(side.HasField("dim_value") for each in types for side in each.shape.dim)
    assert {x.op_type for x in graph.node if {"image", "depth"} & set(x.input)} == {"Cast"}


@pytest.mark.skipif("ONNXRUNTIME_ROOT" not in os.environ, reason="It needs ONNX Runtime for C++")
def test_the_cpp_example_prints_the_same_boxes(standalone, rows, pair, tmp_path):
    prefix = f"-DCMAKE_PREFIX_PATH={os.environ['ONNXRUNTIME_ROOT']}"
    subprocess.run(["cmake", "-S", ROOT / "runtime/cpp", "-B", tmp_path, prefix], check=True)
    subprocess.run(["cmake", "--build", tmp_path], check=True)
    files = [tmp_path / "image.raw", tmp_path / "depth.raw"]
    for pixels, path in zip(pair, files, strict=True):
        pixels.tofile(path)
    printed = subprocess.check_output([tmp_path / "detect", standalone, *files], text=True)
    assert_same_boxes(rows, np.loadtxt(printed.splitlines(), ndmin=2))
    swapped = subprocess.run([tmp_path / "detect", standalone, *files[::-1]], capture_output=True)
    assert swapped.returncode == 2
    assert b"depth.raw has 1981720 bytes, and the model takes 990860" in swapped.stderr


@pytest.mark.parametrize("stored", ["2", "3"])
def test_int8_never_has_fp16_scales(tmp_path, stored):
    export_standalone(FORMATS / stored / "bundle", "400x400", tmp_path / "out")
    onnx.checker.check_model(model := onnx.load(tmp_path / "out/model.onnx"), full_check=True)
    types = {each.data_type for each in model.graph.initializer}
    assert onnx.TensorProto.INT8 in types
    assert onnx.TensorProto.FLOAT16 not in types


def test_a_checkpoint_with_a_stated_sensor(cli, tmp_path):
    (sensor := tmp_path / "sensor.yaml").write_text("depth_holes: [0, 17000]")
    options = "--standalone", "640X512", "--sensor", sensor, "--precision", "fp32"
    status, printed, _ = cli(
        "export", FORMATS / "3/checkpoint.safetensors", *options, "--out", tmp_path / "out"
    )
    assert status == 0
    assert "640x512 in gray and unsigned 16-bit depth whose holes are [0, 17000" in printed
    inputs = onnx.load(tmp_path / "out/model.onnx").graph.input
    shapes = {x.name: [side.dim_value for side in x.type.tensor_type.shape.dim] for x in inputs}
    assert shapes == {"image": [1, 512, 640, 1], "depth": [1, 512, 640, 2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "is no checkpoint. Add --standalone"),
        ("--standalone 512x512 --camera 512x512", "Give one of them"),
        ("--standalone 512", "is not a frame size"),
        ("--camera=", "is not a frame size"),
        ("--camera 0x512", "`width` is 0"),
        ("--camera 99999x99999", "from 32 to 8192"),
        ("--camera 512x512x2", "1 for gray, or 3 for colour"),
        ("--standalone 512x4096", "into \\d+ tiles"),
        ("--camera 512x512 --batch 2", "one frame per call"),
        ("--camera 512x512 --precision fp16", "keeps its graphs"),
        ("--standalone 512x512 --precision fp32", "has no fp32 graph"),
    ],
)
def test_what_cannot_work_is_refused(cli, lean_bundle, tmp_path, options, message):
    status, _, error = cli("export", lean_bundle, *options.split(), "--out", tmp_path / "out")
    assert status == 2
    assert re.search(message, error)
    assert not (tmp_path / "out").exists()


def test_a_bundle_is_never_replaced_by_a_standalone_graph(lean_bundle, dataset, tmp_path):
    out = shutil.copytree(lean_bundle, tmp_path / "bundle")
    with pytest.raises(DmcepError, match="is a bundle, and would be replaced"):
        export_standalone(CHECKPOINT, "512x512", out)
    with pytest.raises(DmcepError, match="keeps its thresholds"):
        export_standalone(lean_bundle, "512x512", tmp_path / "out", dataset=dataset)


def test_models_that_take_no_cameras_bytes_are_refused():
    with pytest.raises(DmcepError, match="B-scans"):
        camera_for(InputSpec(64, 64, instrument=load_instrument(PACKAGED)), "512x512")
    with pytest.raises(DmcepError, match="float depth"):
        camera_for(InputSpec(64, 64, depth=DepthSpec("float", 0.2)), "512x512")
