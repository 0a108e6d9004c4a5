"""Which of a bundle's TensorRT graphs is built, remembered and run, on the stand-ins."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from dmcep import Detector, DmcepError
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cache import cache_root
from dmcep.vision.preprocess import to_feed
from dmcep.workflows.demo import CHECKPOINT

THRESHOLDS = {"int8-fp16": 0.125, "int8-fp32": 0.25, "fp16": 0.5}
FILES = {"int8-fp16": "tensorrt", "int8-fp32": "tensorrt-int8-fp32", "fp16": "tensorrt-fp16"}


@pytest.fixture
def bundle(lean_bundle, tmp_path):
    """Each variant has a threshold of its own."""
    folder = shutil.copytree(lean_bundle, tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    for variant, threshold in THRESHOLDS.items():
        manifest["graphs"][FILES[variant]]["thresholds"] = [threshold] * len(manifest["names"])
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture
def graphs(bundle):
    return {variant: (bundle / f"{name}.onnx").read_bytes() for variant, name in FILES.items()}


def started(bundle, graphs, **options):
    """The variant that a start runs, having checked its engine and thresholds."""
    detector = Detector(bundle, **options)
    variant = detector.backend.variant
    assert detector.backend.graph_key == FILES[variant]
    assert detector.backend.plan.read_bytes() == graphs[variant]
    assert set(detector.thresholds.tolist()) == {THRESHOLDS[variant]}
    return variant


def rows(printed):
    return dict(line.split(maxsplit=1) for line in printed.splitlines()[:3])


def test_the_fastest_is_kept_and_then_used(stand_in, cli, bundle, graphs, tmp_path):
    stand_in.seconds = dict(zip(graphs.values(), (300, 100, 200), strict=True))
    stand_in.layers = [{"Name": "neck.lateral3", "ms": 1}]
    status, printed, _ = cli("build", bundle, "--out", tmp_path / "a.plan")
    assert status == 0
    assert [row.startswith("kept") for row in rows(printed).values()] == [False, True, False]
    assert all("passed the self-test" in row for row in rows(printed).values())
    assert "Time by module" in printed
    assert (tmp_path / "a.plan").read_bytes() == graphs["int8-fp32"]
    assert started(bundle, graphs, variant="fp16") == "fp16"
    assert started(bundle, graphs) == "int8-fp32"
    assert "INT8-FP32 on tensorrt" in cli("profile", bundle, "--out", tmp_path / "p.json")[1]
    assert "tensorrt (int8-fp32)" in cli("switch", bundle, "--models", tmp_path / "models")[1]
    assert started(tmp_path / "models/current", graphs) == "int8-fp32"
    assert len(stand_in.builds) == 3


def test_a_refused_graph_gives_way_to_the_next(stand_in, cli, bundle, graphs):
    stand_in.refused, stand_in.seconds = [graphs["int8-fp16"]], {graphs["fp16"]: 200}
    stand_in.layers = [{"Name": "neck.lateral3", "ms": 1}]
    status, printed, _ = cli("build", bundle)
    assert status == 0
    assert "Could not find any implementation" in rows(printed)["int8-fp16"]
    assert rows(printed)["int8-fp32"].startswith("kept")
    assert started(bundle, graphs) == "int8-fp32"
    assert len(stand_in.builds) == 3


def erase_weights(graph):
    for tensor in graph.graph.initializer:
        if len(tensor.dims) == 4:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 0, tensor.name))


def test_nothing_is_delivered_if_every_self_test_fails(stand_in, cli, bundle, tmp_path):
    stand_in.miscompile = erase_weights
    status, printed, error = cli("build", bundle, "--out", tmp_path / "a.plan")
    assert (status, printed) == (2, "")
    assert all(name in error.splitlines()[-1] for name in (*FILES, "fails its self-test"))
    assert not [*cache_root().rglob("*.plan"), *tmp_path.glob("*.plan")]
    assert cli("switch", bundle, "--models", tmp_path / "models")[0] == 2
    assert not (tmp_path / "models").exists()
    with pytest.raises(DmcepError, match="fails its self-test"):
        Detector(bundle)


def test_a_first_start_falls_through_once(stand_in, bundle, graphs):
    stand_in.refused = [graphs["int8-fp16"]]
    stand_in.miscompile = lambda graph: len(stand_in.builds) == 2 and erase_weights(graph)
    assert [Detector(bundle).backend.variant for _ in range(2)] == ["fp16", "fp16"]
    assert len(stand_in.builds) == 3


def test_a_passing_fault_does_not_change_the_choice(stand_in, bundle, graphs):
    Detector(bundle).backend.plan.unlink()
    stand_in.refused = [graphs["int8-fp16"]]
    assert started(bundle, graphs) == "int8-fp32"
    stand_in.refused = []
    assert started(bundle, graphs) == "int8-fp16"
    stand_in.trt.__version__, stand_in.refused = "10.16.0", [graphs["int8-fp16"]]
    assert [started(bundle, graphs) for _ in range(2)] == ["int8-fp32"] * 2
    assert len(stand_in.builds) == 6


def test_a_pin_and_its_settings_outlast_an_update(stand_in, cli, bundle, graphs, tmp_path):
    stand_in.layers, stand_in.seconds = [{"Name": "neck.x", "ms": 1}], {graphs["fp16"]: 200}
    (config := tmp_path / "build.yaml").write_text("optimization_level: 5")
    printed = cli("build", bundle, "--variant", "fp16")[1]
    assert rows(printed)["int8-fp16"] == rows(printed)["int8-fp32"] == "not tried"
    assert "(fp16)" in cli("switch", bundle, "--models", tmp_path / "m", "--config", config)[1]
    stand_in.cuda.multiprocessors = 8
    assert started(bundle, graphs) == "fp16"
    assert [each.builder_optimization_level for _, each in stand_in.builds] == [3, 5, 5]
    stand_in.trt.__version__, stand_in.refused = "10.16.0", [graphs["fp16"]]
    with pytest.raises(DmcepError, match="pinned fp16"):
        Detector(bundle)


def test_a_damaged_graph_is_no_reason_to_run_another(stand_in, bundle):
    (bundle / "tensorrt.onnx").write_bytes(b"")
    with pytest.raises(DmcepError, match=r"tensorrt\.onnx is missing, truncated"):
        Detector(bundle)


def test_the_simulation_runs_each_variant_with_its_thresholds(bundle):
    feed, scores = {}, []
    for variant, threshold in THRESHOLDS.items():
        detector = Detector(bundle, "tensorrt-simulated", variant=variant)
        assert detector.backend.label == f"tensorrt-simulated ({variant})"
        assert set(detector.thresholds.tolist()) == {threshold}
        feed = feed or to_feed(Bundle(bundle).selftest_frames()[:1])
        scores.append(detector.backend(feed)[1])
    assert len(np.unique(scores, axis=0)) == 3


def test_a_wrong_variant_or_output_is_named(stand_in, cli, bundle):
    assert "Use one of: int8-fp16, int8-fp32, fp16" in cli("build", bundle, "--variant", "int4")[2]
    assert "not a .plan file" in cli("build", bundle, "--out", bundle / "cpu.onnx")[2]
    assert not stand_in.builds
    for model, backend in (bundle, "onnxruntime"), (CHECKPOINT, None):
        with pytest.raises(DmcepError, match="Give none"):
            Detector(model, backend, variant="fp16")


@pytest.mark.parametrize("stored_format", ["1", "2"])
def test_older_bundles_still_build(stand_in, cli, stored_format):
    stand_in.layers = [{"Name": "neck.lateral3", "ms": 1}]
    status, printed, _ = cli("build", Path(__file__).parents[1] / f"formats/{stored_format}/bundle")
    assert status == 0
    assert "kept: passed the self-test" in printed


# The stand-in engine keeps its own ONNX Runtime. dmcep then starts afresh, and can import none.
WITHOUT_CPU_RUNTIMES = """
import json, runpy, sys, time
rig, clock = runpy.run_path(sys.argv[1])["stand_in_orin"](), time.perf_counter
rig.layers, time.perf_counter = [{"Name": "neck.x", "ms": 1}], lambda: clock() + rig.clock_s
for name in list(sys.modules):
    if name.startswith(("dmcep", "onnxruntime")):
        del sys.modules[name]
sys.modules.update(rig.modules)
sys.path.insert(0, sys.argv[2])
from dmcep.cli.main import main
for command in json.loads(sys.argv[3]):
    try:
        main(command)
    except SystemExit as stop:
        assert stop.code == 0, command
"""


def test_the_tensorrt_path_imports_no_cpu_runtime(bundle, dataset, aborting_runtimes, tmp_path):
    frames = tmp_path / "frames"
    for stream in "images", "depth":
        (frames / stream).mkdir(parents=True)
        shutil.copy(min((dataset.source.parent / stream / "test").iterdir()), frames / stream)
    commands = [
        ("detect", bundle, frames / "images"),
        ("build", bundle),
        ("switch", bundle, "--models", tmp_path / "models"),
        ("profile", bundle, "--out", tmp_path / "profile.json"),
        ("run", tmp_path / "models/current", "--source", frames, "--out", tmp_path / "run"),
    ]
    arguments = Path(__file__).with_name("conftest.py"), aborting_runtimes
    program = sys.executable, "-c", WITHOUT_CPU_RUNTIMES, *arguments
    child = subprocess.run(
        [*program, json.dumps(commands, default=os.fspath)], capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    assert "Backend: tensorrt" in child.stdout
    assert "on tensorrt" in child.stderr
