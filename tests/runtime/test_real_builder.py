"""TensorRT's own builder, for an Ampere and an Ada card. TensorRT for RTX needs no GPU for it."""

import sys
from dataclasses import replace

import pytest

from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.distill import with_relu
from dmcep.compress.passes.fusion_weights import with_pooled_weights
from dmcep.compress.passes.smcfa import BranchPruner, Cut
from dmcep.core.errors import DmcepError
from dmcep.export.calibration import calibrate
from dmcep.export.graphs import lower
from dmcep.export.trace import trace
from dmcep.model.network import Dmcep
from dmcep.runtime.backends import BACKENDS
from dmcep.runtime.backends.tensorrt import api
from dmcep.runtime.backends.tensorrt.build import BuildSettings, build_plan
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import Frame

pytest.importorskip("tensorrt_rtx", reason="TensorRT for RTX is not installed")


@pytest.fixture(autouse=True)
def _rtx_even_beside_tensorrt(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    api.logger.cache_clear()


@pytest.fixture(scope="module", params=["full", "pruned", "one stream"])
def calibrated(request, model, train_frames):
    frames = train_frames.balanced(2)
    if request.param == "pruned":
        pruner = BranchPruner(with_pooled_weights(model, frames), frames)
        lean = pruner.apply([Cut(0, ("k3",)), Cut(1, ()), Cut(2, ())])
        probe = Schedule(batch=2, crop=64)
        model = with_relu(
            with_fewer_channels(lean, 0.8, COST_MODELS["tensorrt"], train_frames, probe)
        )
    if request.param == "one stream":
        shape = replace(model.spec.architecture, streams=("image",))
        model = Dmcep(
            replace(model.spec, input=replace(model.spec.input, depth=None), architecture=shape)
        )
        frames = [Frame(frame.image, None) for frame in frames]
    graph = trace(model)
    return graph, calibrate(graph, frames)


@pytest.mark.parametrize("variant", ["int8-fp16", "int8-fp32", "fp16"])
def test_an_engine_builds(calibrated, variant):
    graph, ranges = calibrated
    content = lower(graph, "tensorrt", variant[:4], ranges, variant == "int8-fp32").content
    plan = build_plan(content, BuildSettings(capabilities=(86, 89)))
    assert plan[1:4] == b"trt"
    assert len(plan) > len(content) / 4


def test_the_builder_refuses_the_cpu_graph(lean_bundle):
    with pytest.raises(DmcepError, match="TensorRT"):
        build_plan((lean_bundle / "cpu.onnx").read_bytes(), BuildSettings(capabilities=(86,)))


@pytest.mark.skipif(BACKENDS["tensorrt"].available(), reason="There is a GPU")
def test_without_a_gpu_build_says_so(cli, lean_bundle, tmp_path):
    status, _, error = cli("build", lean_bundle)
    assert status == 2
    assert "no GPU" in error
    config = error.split("--config ")[-1].strip(".\n")
    status, printed, _ = cli("build", lean_bundle, "--config", config, "--out", tmp_path / "a.plan")
    assert status == 0
    assert "NOT self-tested" in printed
    assert printed.split()[:3] == ["int8-fp16", "kept:", "built"]
    assert (tmp_path / "a.plan").read_bytes()[1:4] == b"trt"
