"""Our handling of engines, on the stand-ins."""

import gc
import sys

import numpy as np
import pytest
from onnx import numpy_helper

from dmcep import Detector, DmcepError
from dmcep.runtime import loading
from dmcep.runtime.backends.tensorrt.build import BuildSettings
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.cache import cache_root
from dmcep.runtime.profiling import profile_bundle
from dmcep.workflows.building import build_engine
from dmcep.workflows.exporting import export_bundle


def build(bundle, **settings):
    preferred = next(iter(Bundle(bundle).manifest.variants))
    built = build_engine(Bundle(bundle), BuildSettings(**settings), preferred)
    assert built.latencies_ms
    return built.plan


def test_the_cache_key_covers_graph_version_gpu_and_options(
    stand_in, lean_fp32_bundle, lean_bundle
):
    plans = [build(lean_bundle), build(lean_bundle)]
    assert len(stand_in.builds) == 1
    plans += [build(lean_fp32_bundle), build(lean_bundle, optimization_level=5)]
    stand_in.trt.__version__ = "11.4.1"
    plans.append(build(lean_bundle))
    stand_in.cuda.gpu_name = b"RTX 4090"
    plans.append(build(lean_bundle))
    stand_in.cuda.multiprocessors = 8  # As another power mode does.
    plans.append(build(lean_bundle))
    assert len(set(plans)) == len(stand_in.builds) == 6


def test_a_start_uses_the_engine_that_was_built_and_plans_are_plain(stand_in, lean_bundle):
    plan = build(lean_bundle, optimization_level=5)
    assert plan.read_bytes() == Bundle(lean_bundle).graph("tensorrt")  # The builder's bytes alone.
    assert Detector(lean_bundle).backend.plan == plan
    assert len(stand_in.builds) == 1


@pytest.mark.parametrize(
    ("flag", "flags"), [({"STRONGLY_TYPED": 1}, 2), ({"STRONGLY_TYPED": 0}, 1), ({}, 0)]
)
def test_the_network_is_strongly_typed_however_the_flag_is_numbered(
    stand_in, lean_bundle, flag, flags
):
    stand_in.trt.NetworkDefinitionCreationFlag = type("Flags", (), flag)
    build(lean_bundle)
    assert stand_in.builds[0][0].flags == flags


@pytest.mark.parametrize("keep", [0, 1000])
def test_a_corrupt_engine_is_rebuilt_with_the_timing_cache(stand_in, lean_bundle, keep):
    plan = build(lean_bundle)
    plan.write_bytes(plan.read_bytes()[:keep])
    assert Detector(lean_bundle).backend.name == "tensorrt"
    assert stand_in.builds[1][1].timings.serialize() == b"++"


@pytest.mark.parametrize("factor", [0.2, 40])
def test_an_engine_with_corrupted_scales_is_refused(stand_in, lean_bundle, factor):
    def corrupt(graph):
        for tensor in graph.graph.initializer:
            if "/scale" in tensor.name and not tensor.dims:
                value = np.asarray(numpy_helper.to_array(tensor) * np.float16(factor))
                tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))

    stand_in.miscompile = corrupt
    with pytest.raises(DmcepError, match="fails its self-test on tensorrt"):
        build(lean_bundle)
    assert not list(cache_root().rglob("*.plan"))
    with pytest.raises(DmcepError, match="fails its self-test on tensorrt"):
        Detector(lean_bundle, variant="int8-fp16")


@pytest.mark.parametrize(
    ("function", "status", "remedy"),
    [
        ("cudaGetDevice", "cudaErrorNoDevice", "No GPU is visible"),
        ("cudaGetDevice", "cudaErrorInsufficientDriver", "Install a newer driver"),
        ("cudaMalloc", "cudaErrorMemoryAllocation", "too little free memory"),
    ],
)
def test_a_failing_gpu_is_an_error_and_never_a_fallback(
    stand_in, lean_bundle, function, status, remedy
):
    stand_in.cuda.failures[function] = status
    with pytest.raises(DmcepError, match=remedy):
        Detector(lean_bundle, "tensorrt")


def test_a_foreign_engine_names_its_file(stand_in, lean_bundle):
    stand_in.loadable = False
    with pytest.raises(DmcepError, match=r"\.plan: it was built for another GPU"):
        Detector(lean_bundle)


def test_a_jetson_never_drops_to_its_cpu_unasked(stand_in, lean_bundle, request):
    stand_in.cuda.failures["cudaGetDevice"] = "cudaErrorNoDevice"
    assert Detector(lean_bundle).backend.name in loading.cpu_backends()
    request.getfixturevalue("jetson")
    with pytest.raises(DmcepError, match="No GPU"):
        Detector(lean_bundle)


def test_batches_keep_order_and_memory_is_allocated_once(stand_in, dataset, thin_file, tmp_path):
    export_bundle(thin_file, tmp_path / "b", "fp16", None, batch=3)
    pairs = [sample.read(with_depth=True) for sample in dataset.samples("val")[:7]]
    detector, single = Detector(tmp_path / "b"), Detector(tmp_path / "b", "onnxruntime")
    stand_in.cuda.calls.clear()
    for found, pair in zip(detector.stream(pairs), pairs, strict=True):
        np.testing.assert_allclose(np.sort(found.boxes, 0), np.sort(single(*pair).boxes, 0), atol=1)
    assert stand_in.cuda.calls == {"cudaGraphLaunch": 3, "cudaStreamSynchronize": 3}
    del detector
    gc.collect()
    assert not stand_in.cuda.memory


@pytest.mark.parametrize("key", ["Format/Datatype", "Datatype"])
def test_the_audit_reads_the_inspector_of_10_and_of_11(stand_in, int8_bundle, key):
    def layer(name, kind, nodes, datatype, ms):
        metadata = "\x1e".join(f"[ONNX Layer: {node}]" for node in nodes)
        return {
            "Name": name,
            "LayerType": kind,
            "Metadata": metadata,
            "Inputs": [{key: datatype}],
            "ms": ms,
        }

    stand_in.layers = [
        layer("a", "CaskConvolution", ["backbones.image.stem.0"], "Half", 1),
        layer(
            "b", "CaskConvolution", ["smcfa.0.units.k3.1/weight/q", "smcfa.0.units.k3.1"], "Int8", 2
        ),
        layer("c", "CaskConvolution", ["smcfa.0.units.k7.0"], "Half", 4),
        layer(
            "Reformatting CopyNode for Input Tensor 0 to neck.lateral3", "Reformat", [], "Half", 8
        ),
        layer("e", "kgen", ["/Softmax"], "Float", 16),
    ]
    profile = profile_bundle(Bundle(int8_bundle))
    assert list(profile.modules_ms.values()) == [1, 0, 6, 8, 0, 16]
    assert profile.float_though_int8 == ("smcfa.0.units.k7.0",)
    assert list(profile.reformats_ms.values()) == [8]


def test_another_devices_timing_cache_is_replaced(stand_in, lean_bundle):
    build(lean_bundle)
    (timings,) = cache_root().rglob("timing.cache")
    timings.write_bytes(b"another device")
    build(lean_bundle, optimization_level=5)
    assert timings.read_bytes() == stand_in.builds[1][1].timings.serialize() == b"+"


def test_tensorrts_warnings_are_shown_once_without_its_chatter(
    stand_in, cli, lean_bundle, tmp_path
):
    stand_in.load_warning = "Using an engine plan file across different models of devices"
    error = cli("switch", lean_bundle, "--models", tmp_path)[2]
    assert error.count(stand_in.load_warning) == 1
    assert "Loaded engine size" not in error


@pytest.mark.parametrize("step", ["enqueue", "cudaStreamEndCapture", "cudaGraphInstantiate"])
def test_an_engine_runs_where_no_cuda_graph_can_be_captured(stand_in, lean_bundle, dataset, step):
    pair = dataset.samples("val")[0].read(with_depth=True)
    expected = Detector(lean_bundle)(*pair)
    stand_in.capturable = step != "enqueue"
    stand_in.cuda.failures[step] = "cudaErrorStreamCaptureInvalidated"
    stand_in.cuda.calls.clear()
    found = Detector(lean_bundle)(*pair)
    assert len(found)
    np.testing.assert_array_equal(found.boxes, expected.boxes)
    assert not stand_in.cuda.calls["cudaGraphLaunch"]


@pytest.mark.parametrize("fault", ["tensorrt", "cuda.bindings.runtime", "driver"])
def test_a_jetson_is_never_told_to_use_pip(stand_in, jetson, lean_bundle, monkeypatch, fault):
    if fault == "driver":
        stand_in.cuda.failures["cudaGetDevice"] = "cudaErrorInsufficientDriver"
    else:
        monkeypatch.setitem(sys.modules, fault, None)
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(DmcepError, match=r"jetson/install\.sh") as refusal:
        Detector(lean_bundle)
    assert "pip" not in str(refusal.value)
