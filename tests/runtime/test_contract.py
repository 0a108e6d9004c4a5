"""What every backend must do. The GPU cases run wherever there is a GPU."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from dmcep import Detector
from dmcep.eval.evaluate import evaluate
from dmcep.model.torch_backend import torch_pipeline
from dmcep.runtime.backends.tensorrt.runner import TensorRtBackend
from dmcep.vision.boxes import pairwise_iou
from dmcep.workflows.demo import CHECKPOINT


def needs(module, gpu=False):
    reason = None if importlib.util.find_spec(module) else f"{module} is not installed"
    reason = "PyTorch sees no GPU" if gpu and not torch.cuda.is_available() else reason
    return pytest.mark.skipif(reason is not None, reason=str(reason))


NO_ENGINE = TensorRtBackend.why_unusable()
BACKENDS = [
    "onnxruntime",
    pytest.param("openvino", marks=needs("openvino")),
    "tensorrt-simulated",
    "tensorrt on stand-ins",
    pytest.param("tensorrt", marks=pytest.mark.skipif(bool(NO_ENGINE), reason=str(NO_ENGINE))),
    "torch",
    pytest.param("torch on a GPU", marks=needs("torch", gpu=True)),
    pytest.param("torch-tensorrt", marks=needs("torch_tensorrt", gpu=True)),
]


@pytest.fixture(params=BACKENDS)
def open_detector(request, monkeypatch):
    name = request.param.split()[0]
    if request.param.endswith("stand-ins"):
        request.getfixturevalue("stand_in")
    if request.param == "torch":
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    def opened(checkpoint, bundle):
        detector = Detector(checkpoint if name.startswith("torch") else bundle, name)
        assert detector.backend.name == name
        return detector

    return opened


@pytest.fixture
def detector(open_detector, fp32_bundle):
    return open_detector(CHECKPOINT, fp32_bundle)


@pytest.fixture(scope="module")
def pairs(dataset):
    return [sample.read(with_depth=True) for sample in dataset.samples("val")[:5]]


@pytest.fixture(scope="module")
def reference(model, val_frames):
    return evaluate(torch_pipeline(model), val_frames.pick(range(8)))


def test_one_evaluator_gives_the_originals_scores_class_by_class(detector, val_frames, reference):
    evaluation = evaluate(detector, val_frames.pick(range(8)))
    assert evaluation.overall.map50_95 == pytest.approx(reference.overall.map50_95, abs=0.005)
    for name, scores in reference.classes.items():
        assert evaluation.classes[name].recall == scores.recall


def test_boxes_are_in_the_inputs_pixels(detector, pairs, val_frames):
    found, labels = detector(*pairs[0]), val_frames.labels[0].scaled(400 / 320, 400 / 320)
    overlaps = pairwise_iou(labels.boxes, found.boxes)
    assert (overlaps.max(1) > 0.7).all()
    assert (found.classes[overlaps.argmax(1)] == labels.classes).all()
    assert (np.diff(found.scores) <= 0).all()


def test_streams_and_threads_give_what_single_calls_do(
    fresh_runtimes, open_detector, thin_file, lean_fp32_bundle, pairs
):
    detector = open_detector(thin_file, lean_fp32_bundle)
    singly = [detector(*pair) for pair in pairs]
    with ThreadPoolExecutor(3) as pool:
        threaded = list(pool.map(lambda pair: detector(*pair), pairs))
    for results in list(detector.stream(iter(pairs))), threaded:
        for found, expected in zip(results, singly, strict=True):
            np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
