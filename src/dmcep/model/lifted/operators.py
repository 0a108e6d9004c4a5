"""ONNX operators in PyTorch, each written for the one frame that its graph was exported for.

A function takes a node's inputs by position, and its attributes by name. Lifting checks every node
against ONNX Runtime, so a rare setting that a function lacks or gets wrong only freezes that node.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor
from torch.nn import functional

Numbers = list[int]


def _cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.to(getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(to).name))


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a.div(b, rounding_mode=None if a.is_floating_point() else "trunc")


def _reshape(x: Tensor, shape: Numbers, *, allowzero: int = 0) -> Tensor:
    return x.reshape([side or x.shape[axis] for axis, side in enumerate(shape)])


def _unsqueeze(x: Tensor, axes: Numbers) -> Tensor:
    return functools.reduce(torch.unsqueeze, sorted(a % (x.ndim + len(axes)) for a in axes), x)


def _slice(
    x: Tensor,
    starts: Numbers,
    ends: Numbers,
    axes: Numbers | None = None,
    steps: Numbers | None = None,
) -> Tensor:
    index = [slice(None)] * x.ndim
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, each in zip(axes or range(len(starts)), bounds, strict=True):
        index[axis] = slice(*each)
    return x[tuple(index)]


def _pad(x: Tensor, pads: Numbers, value: float | None = None, *, mode: str = "constant") -> Tensor:
    sides = [pads[axis + end] for axis in reversed(range(x.ndim)) for end in (0, x.ndim)]
    if mode == "constant":
        return functional.pad(x, sides, value=value)
    return functional.pad(x, sides[:4], {"edge": "replicate"}.get(mode, mode))


def _padded(x: Tensor, pads: Numbers, value: float = 0) -> tuple[Tensor, Numbers]:
    """`x` and the even padding that is left for PyTorch's own functions, which take no other."""
    top, left, bottom, right = pads
    if (top, left) == (bottom, right):
        return x, [top, left]
    return functional.pad(x, (left, right, top, bottom), value=value), [0, 0]


def window(sides: Numbers, kernel: Numbers, given: dict[str, Any]) -> tuple[Numbers, ...]:
    """The strides, dilations and four pads of a convolution or a pooling, from its attributes."""
    strides, dilations = given.get("strides", [1, 1]), given.get("dilations", [1, 1])
    if not (way := given.get("auto_pad", "")).startswith("SAME"):
        return strides, dilations, given.get("pads", [0] * 4)
    totals = [
        max((math.ceil(side / stride) - 1) * stride + (size - 1) * dilation + 1 - side, 0)
        for side, size, stride, dilation in zip(sides, kernel, strides, dilations, strict=True)
    ]
    first = [(total + (way == "SAME_LOWER")) // 2 for total in totals]
    return strides, dilations, [*first, totals[0] - first[0], totals[1] - first[1]]


def _conv(x: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    strides, dilations, pads = window([*x.shape[2:]], [*weight.shape[2:]], given)
    x, pads = _padded(x, pads)
    return functional.conv2d(x, weight, bias, strides, pads, dilations, given.get("group", 1))


def _conv_transpose(x: Tensor, weight: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    strides, dilations, pads = window([*x.shape[2:]], [*weight.shape[2:]], given)
    extra, groups = given.get("output_padding", 0), given.get("group", 1)
    return functional.conv_transpose2d(x, weight, bias, strides, pads[:2], extra, groups, dilations)


def _max_pool(x: Tensor, *, kernel_shape: Numbers, ceil_mode: int = 0, **given: Any) -> Tensor:
    strides, dilations, pads = window([*x.shape[2:]], kernel_shape, given)
    x, pads = _padded(x, pads, -math.inf)
    return functional.max_pool2d(x, kernel_shape, strides, pads, dilations, bool(ceil_mode))


def _average_pool(x: Tensor, *, kernel_shape: Numbers, ceil_mode: int = 0, **given: Any) -> Tensor:
    strides, _, pads = window([*x.shape[2:]], kernel_shape, given)
    x, pads = _padded(x, pads)
    with_border = bool(given.get("count_include_pad"))
    return functional.avg_pool2d(x, kernel_shape, strides, pads, bool(ceil_mode), with_border)


def _resize(
    x: Tensor,
    _: object,
    scales: list[float] | None,
    sizes: Numbers | None = None,
    *,
    mode: str = "nearest",
    **given: Any,
) -> Tensor:
    factors = zip(x.shape[2:], (scales or [1] * 4)[-2:], strict=True)
    size = sizes[-2:] if sizes else [int(side * factor) for side, factor in factors]
    if mode == "nearest":
        return functional.interpolate(x, size)
    corners = given.get("coordinate_transformation_mode") == "align_corners"
    return functional.interpolate(x, size, mode=f"bi{mode}", align_corners=corners)


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduce(
        x: Tensor, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        return function(x, axes or list(range(x.ndim)), keepdim=bool(keepdims))

    return reduce


def _gemm(a: Tensor, b: Tensor, c: Tensor | float = 0, **given: float) -> Tensor:
    product = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    return given.get("alpha", 1) * product + given.get("beta", 1) * c


def _batch_norm(x: Tensor, *statistics: Tensor, epsilon: float = 1e-5, **_: Any) -> Tensor:
    gain, bias, mean, variance = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in statistics)
    return (x - mean) * (gain * (variance + epsilon).rsqrt()) + bias


def _layer_norm(x: Tensor, gain: Tensor, bias: Tensor | float = 0, **given: Any) -> Tensor:
    shape = x.shape[given.get("axis", -1) :]
    return functional.layer_norm(x, shape, eps=given.get("epsilon", 1e-5)) * gain + bias


def _top_k(
    x: Tensor, count: Numbers, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    return tuple(x.topk(count[0], axis, bool(largest)))


ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs,
    "Add": torch.add,
    "Cast": _cast,
    "Clip": lambda x, low=None, high=None: x.clamp(low, high),
    "Div": _divide,
    "Elu": functional.elu,
    "Equal": torch.eq,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Floor": torch.floor,
    "Gelu": functional.gelu,
    "Greater": torch.gt,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Identity": lambda x: x,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Less": torch.lt,
    "Log": torch.log,
    "Max": torch.maximum,
    "Min": torch.minimum,
    "Mish": functional.mish,
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Mul": torch.mul,
    "Neg": torch.neg,
    "Pow": torch.pow,
    "PRelu": lambda x, slope: torch.where(x > 0, x, x * slope),
    "Reciprocal": torch.reciprocal,
    "Relu": torch.relu,
    "Round": torch.round,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Sqrt": torch.sqrt,
    "Sub": torch.sub,
    "Tanh": torch.tanh,
    "Where": torch.where,
}
SPATIAL: dict[str, Callable[..., Tensor]] = {
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax((2, 3), keepdim=True),
    "MaxPool": _max_pool,
    "Resize": _resize,
}
"""These work on each channel of each frame by itself."""
REDUCTIONS = {
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
}
RESHAPES: dict[str, Callable[..., Tensor]] = {
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Reshape": _reshape,
    "Squeeze": lambda x, axes=None: x.squeeze(axes) if axes else x.squeeze(),
    "Unsqueeze": _unsqueeze,
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **SPATIAL,
    **REDUCTIONS,
    **RESHAPES,
    "ArgMax": lambda x, axis=0, keepdims=1, **_: x.argmax(axis, bool(keepdims)),
    "BatchNormalization": _batch_norm,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Gather": lambda x, index, axis=0: x[(*[slice(None)] * (axis % x.ndim), index)],
    "GatherElements": lambda x, index, axis=0: x.gather(axis, index.long() % x.shape[axis]),
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "MatMul": torch.matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "Split": lambda x, sizes, axis=0: x.split(sizes, axis),
    "Tile": lambda x, repeats: x.repeat(repeats),
    "TopK": _top_k,
    "Transpose": lambda x, perm: x.permute(perm),
}
WITH_SETTINGS = frozenset(
    {*REDUCTIONS, *RESHAPES, "Clip", "Expand", "Pad", "Resize", "Slice", "Split", "Tile", "TopK"}
)
"""Their inputs after the first must be constants, and are passed as Python's numbers."""
