from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from dmcep import Detector
from dmcep.compress.budget import Budget
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import evaluate
from dmcep.export.graphs import lower
from dmcep.export.layers import LayerGraph
from dmcep.model.torch_backend import torch_pipeline
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.runtime.backends.openvino import INSIDE_SILU, OpenVinoBackend
from dmcep.runtime.loading import cpu_backends
from dmcep.vision.preprocess import to_feed

FIRST = {f"backbones.{stream}.stem.0" for stream in ("image", "depth")}
EDGES = FIRST | {f"head.{tower}.{level}.2" for tower in ("sides", "classes") for level in range(3)}


@pytest.fixture(scope="module")
def torch_scores(model, val_frames):
    return evaluate(torch_pipeline(model), val_frames).overall


def lowered(traced, target, ranges):
    graph = onnx.load_from_string(lower(traced, target, "int8", ranges).content)
    onnx.checker.check_model(graph, full_check=True)
    return graph


def test_the_demo_checkpoint_has_learned(torch_scores):
    assert torch_scores.map50 > 0.9


@pytest.mark.parametrize("backend", [*cpu_backends(), "tensorrt-simulated"])
def test_fp32_agrees_with_pytorch_and_int8_is_close(
    backend, fp32_bundle, int8_bundle, val_frames, torch_scores
):
    fp32, int8 = (evaluate(Detector(x, backend), val_frames) for x in (fp32_bundle, int8_bundle))
    assert fp32.overall.map50_95 == pytest.approx(torch_scores.map50_95, abs=0.001)
    lost = compare(fp32, int8)
    assert (lost.confident > 100, lost.confident_lost) == (True, 0)
    assert abs(lost.map50_95.points) < 2
    # TensorRT's signed grid is half as fine, and `compress` follows it with QAT where it must.
    if backend in cpu_backends():
        assert lost.map50_95.points - 1.645 * lost.map50_95.error < Budget.int8


@pytest.mark.parametrize("kept", [EDGES, EDGES | {"neck.lateral3"}, EDGES - FIRST])
def test_every_int8_convolution_runs_as_an_integer_kernel(traced, ranges, tmp_path, kept):
    assert set(ranges.float_layers) == EDGES
    ranges = replace(ranges, float_layers=tuple(kept))
    open_session(lower(traced, "cpu", "int8", ranges).content, diagnostics=tmp_path)
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert kernels["QLinearConv"] == len(LayerGraph(traced).layers) - len(ranges.float_layers)


def test_integer_first_layers_cannot_overflow_16_bit_sums(traced, ranges):
    graph = lowered(traced, "cpu", replace(ranges, float_layers=tuple(EDGES - FIRST)))
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    for name in FIRST:
        assert 2**14 < 2 * 255 * int(np.abs(values[f"{name}/weight/q"]).max()) < 2**15


def test_openvino_finds_an_input_whose_quantization_is_folded_into_it(traced, ranges, val_frames):
    pytest.importorskip("openvino")
    exact = ranges.activations | {"backbones.image.stem.0:in": 255.0}
    ranges = replace(ranges, activations=exact, float_layers=tuple(EDGES - FIRST))
    graph = lowered(traced, "cpu", ranges)
    feed = to_feed([val_frames.frame(0)])
    assert OpenVinoBackend(graph.SerializeToString())(feed)[1].max() > 0.8


def test_openvino_fuses_silu_into_the_convolutions(traced, ranges):
    pytest.importorskip("openvino")
    backend = OpenVinoBackend(lower(traced, "cpu", "int8", ranges).content)
    operators = backend.requests[0].get_compiled_model().get_runtime_model().get_ops()
    assert not [op for op in operators if INSIDE_SILU in op.get_friendly_name()]


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_nothing_is_quantized_after_the_heads_last_convolutions(traced, ranges, target):
    view = LayerGraph(lowered(traced, target, ranges))
    body = {node.name for node in view.body}
    decoding = {node.op_type for node in view.nodes if node.name not in body}
    assert {"TopK", "Softmax", "Sigmoid"} <= decoding
    assert not decoding & {"QuantizeLinear", "DequantizeLinear"}
    assert not [name for name in EDGES if view.layers[name].node.input[1] in view.makers]


def test_the_tensorrt_graph_is_placed_for_fusion(traced, ranges):
    graph = lowered(traced, "tensorrt", ranges)
    view = LayerGraph(graph)
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}

    def scale(tensor):
        dequantize = view.makers[tensor]
        assert dequantize.op_type == "DequantizeLinear"
        scale, zero_point = (values[name] for name in dequantize.input[1:])
        assert (zero_point.dtype, scale.dtype) == (np.int8, np.float16)
        assert not zero_point.any()
        assert (scale > 0).all()
        return scale

    for name in view.layers.keys() - EDGES:
        source, weight, bias = view.layers[name].node.input
        assert scale(source).shape == ()
        assert scale(weight).shape == values[bias].shape
    joins = [node for node in view.body if node.op_type in ("Concat", "Add", "MaxPool")]
    assert {node.op_type for node in joins} == {"Concat", "Add", "MaxPool"}
    for node in joins:
        shared = {float(scale(tensor)) for tensor in (*node.input, f"{node.output[0]}/dq")}
        assert len(shared) == 1

    inferred = onnx.shape_inference.infer_shapes(graph).graph
    kinds = {each.name: each.type.tensor_type.elem_type for each in inferred.value_info}
    (softmax,) = (node for node in view.nodes if node.op_type == "Softmax")
    assert kinds[softmax.input[0]] == TensorProto.FLOAT
    assert kinds[view.layers["neck.lateral3"].output] == TensorProto.FLOAT16
