import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dmcep import Detector, DmcepError
from dmcep.compress.costs import COST_MODELS
from dmcep.core.files import sha256
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.postprocess import postprocess
from dmcep.runtime.profile import MODULES, read_profile
from dmcep.workflows.demo import CHECKPOINT

WORKSTATION_ONLY = ["torch", "onnx", "onnxsim", "modelopt", "safetensors", "torch_pruning"]


@pytest.fixture
def bundle(lean_bundle, tmp_path):
    return shutil.copytree(lean_bundle, tmp_path / "bundle")


def edit_manifest(bundle, change):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def run_without(modules, *arguments):
    program = f"import sys; sys.modules.update(dict.fromkeys({modules})); import dmcep.__main__"
    return subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_the_base_install_runs_a_bundle_and_names_the_extra_for_more(lean_bundle, dataset):
    absent = [*WORKSTATION_ONLY, "openvino", "tensorrt", "tensorrt_rtx", "cuda"]
    detect = run_without(absent, "detect", lean_bundle, dataset.source.parent / "images/test")
    assert (detect.returncode, detect.stderr) == (0, "")
    assert "Backend: onnxruntime" in detect.stdout
    assert "fastener" in detect.stdout
    assert run_without(absent, "eval", lean_bundle, "--data", dataset.source).returncode == 0
    checkpoint = run_without(absent, "detect", CHECKPOINT, dataset.source.parent / "images/test")
    assert checkpoint.returncode == 2
    assert 'pip install ".[workstation]"' in checkpoint.stderr


def test_no_backend_reports_usage():
    pytest.importorskip("openvino")
    program = (
        "import os, sys; from dmcep.runtime.backends.openvino import *; import_openvino();"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], sys.modules['openvino_telemetry'])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 None\n"


@pytest.mark.parametrize("name", ["manifest.json", "cpu.onnx", "selftest.npz"])
def test_a_truncated_file_is_named(bundle, name):
    (bundle / name).write_bytes((bundle / name).read_bytes()[:500])
    with pytest.raises(DmcepError, match=f"{name} is .* Copy the bundle again"):
        Detector(bundle, "onnxruntime")


@pytest.mark.parametrize(
    "change", [lambda boxes: boxes.pop(0), lambda boxes: boxes[0].update(box=[0, 0, 9, 9])]
)
def test_the_self_test_sees_an_extra_and_a_missing_box(bundle, change):
    edit_manifest(bundle, lambda manifest: change(manifest["graphs"]["cpu"]["expected"][0]))
    with pytest.raises(DmcepError, match="self-test"):
        Detector(bundle, "onnxruntime")


def test_the_default_backend_is_the_fastest_that_was_measured(bundle):
    pytest.importorskip("openvino")
    from dmcep.runtime.backends import BACKENDS
    from dmcep.runtime.loading import default_backend

    if BACKENDS["tensorrt"].available():
        pytest.skip("There is a GPU")
    edit_manifest(
        bundle, lambda m: m["graphs"]["cpu"]["measured"]["openvino"].update(latency_ms=1e-3)
    )
    assert default_backend(Bundle(bundle)) == "openvino"
    edit_manifest(bundle, lambda m: m["graphs"]["cpu"]["measured"].pop("openvino"))
    assert default_backend(Bundle(bundle)) == "onnxruntime"


def test_postprocessing_on_a_worked_example():
    boxes = np.array(
        [[-5, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10], [40, 0, 50, 10]], np.float32
    )
    scores = np.array([[0.9, 0], [0.8, 0.7], [0.3, 0.3], [0.1, 0.1]], np.float32)
    found = postprocess(boxes, scores, np.array([0.2, 0.5]), (64, 64))
    assert found.classes.tolist() == [0, 1, 0]
    assert found.boxes.tolist() == [[0, 0, 10, 10], [0, 0, 10, 11], [20, 0, 30, 10]]
    assert not found.capped
    assert postprocess(boxes, scores, np.array([0.05, 0.5]), (64, 64)).capped
    assert len(postprocess(boxes, scores, np.array([1, 1]), (64, 64))) == 0
    with pytest.raises(DmcepError, match="not finite"):
        postprocess(boxes, scores * np.nan, np.array([0.2, 0.5]), (64, 64))


def test_a_profile_steers_the_cost_model(cli, int8_bundle, model, tmp_path):
    path = tmp_path / "costs.json"
    assert cli("profile", int8_bundle, "--out", path, "--backend", "onnxruntime")[0] == 0
    profile = read_profile(path, sha256(CHECKPOINT.read_bytes()))
    assert profile.float_though_int8 == ()
    fitted = COST_MODELS["tensorrt"].fitted(model, profile).module_ms(model, "int8")
    assert fitted == pytest.approx({name: profile.modules_ms[name] for name in MODULES})
    with pytest.raises(DmcepError, match="another model"):
        read_profile(path, "0" * 64)


def test_openvino_is_held_to_its_own_rounding(bundle):
    pytest.importorskip("openvino")
    edit_manifest(bundle, lambda m: m["graphs"]["cpu"]["expected_on"]["openvino"][0].pop(0))
    Detector(bundle, "onnxruntime")
    with pytest.raises(DmcepError, match="self-test"):
        Detector(bundle, "openvino")
