"""`doctor` fails where the service could not run, and only there."""

import os
import sys

import cv2
import pytest


@pytest.fixture
def doctor(cli, stand_in, aborting_runtimes, monkeypatch):
    """On a machine whose ONNX Runtime aborts on import."""
    monkeypatch.setenv("PYTHONPATH", str(aborting_runtimes), prepend=os.pathsep)
    monkeypatch.setitem(sys.modules, "openvino", None)

    def run(*arguments):
        status, printed, _ = cli("doctor", *arguments)
        return status, {line.split()[0]: line for line in printed.splitlines()}

    return run


def test_a_jetson_needs_its_gpu_and_no_cpu_runtime(doctor, stand_in, jetson, lean_bundle):
    status, lines = doctor(lean_bundle)
    assert status == 0
    assert "self-test passed with the variant int8-fp16" in lines["tensorrt"]
    assert "It crashes (Abort" in lines["onnxruntime"]
    assert "pip" not in " ".join(lines.values())
    stand_in.cuda.failures["cudaGetDevice"] = "cudaErrorNoDevice"
    status, lines = doctor()
    assert status == 1
    assert "`video`" in lines["GPU"]


def test_a_workstation_fails_only_if_its_bundle_cannot_run(doctor, stand_in, lean_bundle):
    stand_in.cuda.failures["cudaGetDevice"] = "cudaErrorNoDevice"
    assert doctor()[0] == 0
    status, lines = doctor(lean_bundle)
    assert status == 1
    assert lines["This"].endswith("See above: onnxruntime.")


def test_an_old_opencv_fails(doctor, monkeypatch):
    monkeypatch.setattr(cv2, "__version__", "4.6.0")
    status, lines = doctor()
    assert status == 1
    assert "4.8 or later" in lines["OpenCV"]
