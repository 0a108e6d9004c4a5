"""A graph's nodes as a trainable module that takes any batch size, and can be written back."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dmcep.model.architecture import Calibrations, TaskSpec
from dmcep.model.blocks import Conv
from dmcep.model.lifted.inputs import with_scaling_in_weights
from dmcep.model.lifted.operators import OPERATORS, WITH_SETTINGS
from dmcep.runtime.backends.onnxruntime import open_session
from dmcep.vision.preprocess import Feed

Values = dict[str, Tensor]
"""Tensors by name. The batch is in place of a first axis of 1, and otherwise in front."""


@dataclass(frozen=True, eq=False)
class Node:
    source: onnx.NodeProto
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    runs: Literal["layer", "batched", "mapped", "frozen"]
    """As a trainable convolution with its activation, on the whole batch as on one frame, through
    `torch.vmap`, or in ONNX Runtime with no gradient."""
    attributes: Mapping[str, Any] = field(default_factory=dict)
    precise: bool = False
    """It computes in FP32 even in mixed precision, since it writes or decodes the boxes."""

    @property
    def kind(self) -> str:
        return self.source.op_type

    @property
    def name(self) -> str:
        return self.source.name

    def __deepcopy__(self, _: object) -> "Node":
        return self


class PaddedConv(Conv):
    """With uneven padding, as TensorFlow's exports have it."""

    pads: tuple[int, ...]

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(nn.functional.pad(x, self.pads))


class LiftedModel(nn.Module):
    """`dmcep.importing.lifting` makes one."""

    def __init__(self, spec: TaskSpec, shell: onnx.ModelProto, kept: Sequence[str]) -> None:
        """`shell` is the graph with no nodes. The tensors in `kept` must keep their shapes."""
        super().__init__()
        self.spec, self.shell, self.kept = spec, shell, tuple(kept)
        self.int8: Calibrations = {}
        self.nodes: list[Node] = []
        self.units = nn.ModuleDict()
        self.constants: dict[str, np.ndarray] = {}
        """Each has one reader, so that pruning can change it."""
        self.single: set[str] = set()
        """The tensors whose first axis is 1 in the graph."""
        self.maps: tuple[str, ...] = ()
        """The outputs of the last convolutions."""
        self.features: tuple[str, ...] = ()
        self.adapter_layers = nn.ModuleDict()
        """Only during fine-tuning: they map `features` to the teacher's."""
        self.register_buffer("_anchor", torch.zeros(()), persistent=False)

    def forward(self, image: Tensor, depth: Tensor | None = None) -> Values:
        values = {"image": image} | ({} if depth is None else {"depth": depth})
        for node in self.nodes:
            self.run(node, values)
        return values

    def run(self, node: Node, values: Values) -> None:
        """Add the node's outputs to `values`."""
        inputs = [values[name] for name in node.inputs if name in values]
        # In bfloat16 on a CPU, PyTorch 2.16 gives some dilated convolutions gradients of 1e35.
        dilated = max(node.attributes.get("dilations", [1])) > 1
        in_fp32 = node.precise or dilated or node.runs == "frozen"
        mixed = torch.is_autocast_enabled(kind := inputs[0].device.type) and not in_fp32
        with torch.autocast(kind, enabled=mixed, cache_enabled=False):
            if in_fp32:
                inputs = [x.float() if x.is_floating_point() else x for x in inputs]
            if node.runs == "layer":
                outputs: Sequence[Tensor] = [self.unit(node)(*inputs)]
            elif node.runs == "batched":
                outputs = self.compute(node, *inputs)
            else:
                outputs = self._for_each_frame(node, inputs)
        values.update(zip(node.outputs, outputs, strict=True))

    def compute(self, node: Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The operator itself, given the inputs that are no constants."""
        given, arguments = iter(inputs), list[Any]()
        for index, name in enumerate(node.inputs):
            if name not in self.constants:
                arguments.append(next(given) if name else None)
            elif index and node.kind in WITH_SETTINGS:
                arguments.append(self.constants[name].tolist())
            else:
                arguments.append(torch.as_tensor(self.constants[name], device=inputs[0].device))
        outputs = OPERATORS[node.kind](*arguments, **node.attributes)
        return outputs if isinstance(outputs, tuple) else (outputs,)

    def compute_frozen(self, node: Node, *inputs: Tensor) -> tuple[Tensor, ...]:
        """The same in ONNX Runtime."""
        given = (each.detach().cpu().contiguous().numpy() for each in inputs)
        feed = {
            x: self.constants[x] if x in self.constants else next(given) for x in node.inputs if x
        }
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in node.outputs]
        graph = helper.make_graph([_written(node)], node.kind, ports, results)
        session = _session(self._holding(graph).SerializeToString())
        return tuple(torch.tensor(x, device=inputs[0].device) for x in session.run(None, feed))

    def choosing_as(self, other: Values, own: Values) -> Values:
        """`own`, decoded again with the candidates and classes that were chosen in `other`.

        Two models' outputs then tell of the same cells, row by row, however the graph decodes.
        """
        values, changed = dict(own), set[str]()
        for node in self.nodes:
            last = node.outputs[-1]
            if node.precise and last in other and not own[last].is_floating_point():
                values[last] = other[last]
                if node.kind == "TopK":
                    axis = node.attributes.get("axis", -1)
                    axis += axis >= 0 and last not in self.single
                    values[node.outputs[0]] = values[node.inputs[0]].gather(axis, other[last])
            elif changed.intersection(node.inputs):
                self.run(node, values)
            else:
                continue
            changed.update(node.outputs)
        return values

    def unit(self, node: Node) -> Conv:
        return cast(Conv, self.units[unit_key(node.name)])

    def convs(self) -> Iterator[tuple[str, Conv]]:
        return ((node.name, self.unit(node)) for node in self.nodes if node.runs == "layer")

    def adapters(self) -> Iterator[tuple[str, nn.Module]]:
        return zip(self.features, self.adapter_layers.values(), strict=True)

    def detections(self, values: Values) -> list[Tensor]:
        """The boxes and the scores."""
        return [values[each.name] for each in self.shell.graph.output]

    @property
    def trainable(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    @torch.no_grad()
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every tensor, as the graph has them."""
        values = self(*blank_inputs(self.shell, self.device))
        shapes = {k: tuple(v.shape[k not in self.single :]) for k, v in values.items()}
        return shapes | {name: value.shape for name, value in self.constants.items()}

    def remove_unused(self) -> None:
        self.nodes = leading_to(self.nodes, self.kept)
        used = {name for node in self.nodes for name in (*node.inputs, *node.outputs)}
        self.constants = {k: v for k, v in self.constants.items() if k in used}
        self.maps = tuple(name for name in self.maps if name in used)
        for key in self.units.keys() - {unit_key(node.name) for node in self.nodes}:
            del self.units[key]

    @property
    def device(self) -> torch.device:
        return cast(Tensor, self._anchor).device

    def tensors(self, feed: Feed) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array).to(self.device) for name, array in feed.items()}

    @property
    def graph(self) -> onnx.ModelProto:
        """In FP32, as a bundle gets it."""
        return with_scaling_in_weights(self.to_onnx())

    def to_onnx(self) -> onnx.ModelProto:
        """In FP32, with every tensor in `kept`. Lifting it gives this model again."""
        constants, nodes = dict(self.constants), []
        for node in self.nodes:
            layer = node.runs == "layer"
            nodes += _layer_nodes(node, self.unit(node), constants) if layer else [_written(node)]
        stored = [numpy_helper.from_array(value, name) for name, value in constants.items()]
        ports = self.shell.graph
        return self._holding(
            helper.make_graph(nodes, ports.name, ports.input, ports.output, stored)
        )

    def _holding(self, graph: onnx.GraphProto) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.shell)
        model.graph.CopyFrom(graph)
        return model

    def _for_each_frame(self, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        names = [name for name in node.inputs if name and name not in self.constants]
        frames = [x[:, None] if k in self.single else x for k, x in zip(names, inputs, strict=True)]
        if node.runs == "mapped":
            outputs = torch.vmap(functools.partial(self.compute, node))(*frames)
        else:
            each = [self.compute_frozen(node, *frame) for frame in zip(*frames, strict=True)]
            outputs = tuple(map(torch.stack, zip(*each, strict=True)))
        pairs = zip(node.outputs, outputs, strict=True)
        return [x.squeeze(1) if name in self.single else x for name, x in pairs]


def unit_key(layer: str) -> str:
    return layer.replace(".", "/")


def blank_inputs(model: onnx.ModelProto, device: torch.device) -> list[Tensor]:
    kinds = (each.type.tensor_type for each in model.graph.input)
    arrays = (
        np.zeros(
            [x.dim_value for x in kind.shape.dim], helper.tensor_dtype_to_np_dtype(kind.elem_type)
        )
        for kind in kinds
    )
    return [torch.from_numpy(array).to(device) for array in arrays]


def leading_to(nodes: Sequence[Node], tensors: Iterable[str]) -> list[Node]:
    """Those of `nodes` that `tensors` depend on."""
    wanted, needed = set(tensors), []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            wanted.update(node.inputs)
            needed.append(node)
    return needed[::-1]


_session = functools.lru_cache(32)(functools.partial(open_session, threads=1))


def _written(node: Node) -> onnx.NodeProto:
    written = onnx.NodeProto()
    written.CopyFrom(node.source)
    written.input[:], written.output[:] = node.inputs, node.outputs
    return written


def _layer_nodes(node: Node, unit: Conv, constants: dict[str, np.ndarray]) -> list[onnx.NodeProto]:
    """The convolution and its activation. Their weights are added to `constants`."""
    normed = isinstance(unit.norm, nn.BatchNorm2d)
    plain = fuse_conv_bn_eval(unit.conv, cast(nn.BatchNorm2d, unit.norm)) if normed else unit.conv
    conv, name, (output,) = _written(node), node.name, node.outputs
    for part, value in ("weight", plain.weight), ("bias", cast(Tensor, plain.bias)):
        constants[f"{name}/{part}"] = value.detach().cpu().contiguous().numpy()
        conv.input.append(f"{name}/{part}")
    for attribute in conv.attribute:
        if attribute.name == "group":
            attribute.i = unit.conv.groups
    if unit.activation == "none":
        return [conv]
    conv.output[0] = total = f"{name}/sum"
    if unit.activation == "relu":
        return [conv, helper.make_node("Relu", [total], [output], f"{name}/Relu")]
    sigmoid = helper.make_node("Sigmoid", [total], [f"{name}/sigmoid"], f"{name}/Sigmoid")
    return [
        conv,
        sigmoid,
        helper.make_node("Mul", [total, *sigmoid.output], [output], f"{name}/Mul"),
    ]
