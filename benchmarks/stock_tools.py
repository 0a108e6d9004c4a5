"""The general tools, each given the care that its documentation asks for on a detector."""

import copy
import io
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import onnx
import torch
import torch_pruning
from contenders import Runnable

from dmcep.compress.ops.surgery import has_fixed_outputs, traced_forward, tracing_inputs
from dmcep.export.layers import LayerGraph
from dmcep.export.trace import trace
from dmcep.model.fold import folded
from dmcep.model.network import Dmcep
from dmcep.runtime.backends.openvino import import_openvino
from dmcep.runtime.loading import cpu_backends
from dmcep.vision.preprocess import Feed

Variants = Iterable[tuple[str, Runnable]]
"""A tool's results under each of its settings that is worth trying."""


def on_every_runtime(graph: onnx.ModelProto, settings: str = "") -> Variants:
    for name in cpu_backends():
        yield f"{settings} on {name}".strip(), Runnable(name, graph.SerializeToString())


def unquantized(graph: onnx.ModelProto) -> Variants:
    yield from on_every_runtime(graph)
    yield "converted on openvino", Runnable.of_openvino(converted(graph))


def converted(graph: onnx.ModelProto) -> Any:
    """OpenVINO's converter joins each SiLU into one operator, which NNCF then keeps fused."""
    return import_openvino().convert_model(io.BytesIO(graph.SerializeToString()))


def onnxruntime_static(graph: onnx.ModelProto, feeds: list[Feed]) -> Variants:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.remaining = iter(feeds)

        def get_next(self) -> Feed | None:
            return next(self.remaining, None)

    view = LayerGraph(graph)
    for settings, kept in ("u8s8", ()), ("u8s8, float edges", view.edge_layers()):
        with tempfile.TemporaryDirectory() as folder:
            quantization.quantize_static(
                copy.deepcopy(graph),
                result := Path(folder) / "int8.onnx",
                Reader(),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=[*_decoding(view), *kept],
            )
            yield from on_every_runtime(onnx.load(result), settings)


def openvino_nncf(graph: onnx.ModelProto, feeds: list[Feed]) -> Variants:
    os.environ["NNCF_CI"] = "1"  # NNCF then sends no usage events.
    import nncf

    view = LayerGraph(graph)
    for preset, kept in ("performance", ()), ("mixed", ()), ("mixed", view.edge_layers()):
        quantized = nncf.quantize(
            converted(graph),
            nncf.Dataset(feeds),
            preset=nncf.QuantizationPreset(preset),
            subset_size=len(feeds),
            ignored_scope=nncf.IgnoredScope(
                names=[*_decoding(view), *kept, *(f"{name}/WithoutBiases" for name in kept)],
                validate=False,
            ),
        )
        settings = f"{preset}{', float edges' * bool(kept)} on openvino"
        yield settings, Runnable.of_openvino(quantized)


def modelopt_default(model: Dmcep, feeds: list[Feed], batch: int = 1) -> onnx.ModelProto:
    @torch.no_grad()
    def calibrate(network: Dmcep) -> None:
        for feed in feeds:
            network(**network.tensors(feed))

    from modelopt.torch import quantization

    config = quantization.INT8_DEFAULT_CFG
    return trace(quantization.quantize(folded(model), config, calibrate), batch)


INT8: dict[str, Callable[[Dmcep, list[Feed]], Variants]] = {
    "quantize_static": lambda model, feeds: onnxruntime_static(trace(model), feeds),
    "NNCF": lambda model, feeds: openvino_nncf(trace(model), feeds),
    "ModelOpt": lambda model, feeds: on_every_runtime(modelopt_default(model, feeds)),
}


def magnitude_pruned(model: Dmcep, ratio: float) -> Dmcep:
    """Torch-Pruning's group L2 magnitude, with `ratio` of every layer's channels removed."""
    result = copy.deepcopy(model).eval()
    fixed = [u.conv for name, u in result.convs() if has_fixed_outputs(name, u) and not u.depthwise]
    torch_pruning.pruner.BasePruner(
        result,
        tracing_inputs(result),
        importance=torch_pruning.importance.GroupMagnitudeImportance(p=2),
        pruning_ratio=ratio,
        ignored_layers=fixed,
        round_to=8,
        forward_fn=traced_forward,
    ).step()
    return result


def _decoding(view: LayerGraph) -> list[str]:
    """Boxes and scores collapse in INT8, and every tool's guide says to leave them out."""
    body = {node.name for node in view.body}
    return [node.name for node in view.nodes if node.name not in body]
