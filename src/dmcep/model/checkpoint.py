"""Checkpoints: one safetensors file, whose metadata is enough to rebuild the network."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, cast

import safetensors.torch
import torch
from torch import Tensor

from dmcep.core.config import check_format, parse
from dmcep.core.errors import DmcepError
from dmcep.core.files import check_size, write_atomic
from dmcep.model.architecture import Calibrations, ModelSpec
from dmcep.model.blocks import Activation, Conv
from dmcep.model.dwmff import Dwmff, PooledWeights
from dmcep.model.network import Dmcep
from dmcep.model.smcfa import Smcfa

FORMAT = 3
LARGEST_MB = 4000
PACKAGED = Path(str(files("dmcep") / "demo.safetensors"))
_KEY = "dmcep"


@dataclass(frozen=True)
class Layer:
    inputs: int
    outputs: int
    kernel: int
    norm: bool
    activation: Activation


@dataclass(frozen=True)
class Header:
    format: int
    spec: ModelSpec
    layers: dict[str, Layer]
    """Every convolution that is left. One that the architecture has and this lacks was pruned."""
    int8: Calibrations


def save_checkpoint(model: Dmcep, path: Path, *, half: bool = False) -> None:
    """Write `model`. With `half`, convolution weights are stored in FP16."""
    layers = {
        name: Layer(
            unit.conv.in_channels,
            unit.conv.out_channels,
            unit.conv.kernel_size[0],
            isinstance(unit.norm, torch.nn.BatchNorm2d),
            unit.activation,
        )
        for name, unit in model.convs()
    }
    weights = {k: v.half() if half and v.ndim == 4 else v for k, v in model.state_dict().items()}
    write_tensors(path, weights, asdict(Header(FORMAT, model.spec, layers, model.int8)))


def load_checkpoint(path: Path) -> Dmcep:
    """The network in `path`, on the CPU and ready for inference."""
    weights, content = read_tensors(path)
    check_format(content.get("format"), FORMAT, path)
    header = parse(Header, _upgraded(content), path)
    try:
        # With no memory of its own, so that a header cannot ask for more than the file holds.
        with torch.device("meta"):
            model = _rebuild(header)
        kinds = {name: tensor.dtype for name, tensor in model.state_dict().items()}
        model.load_state_dict(
            {k: v.to(kinds[k], copy=True) for k, v in weights.items()}, assign=True
        )
    except (KeyError, RuntimeError, ValueError) as error:
        raise DmcepError(
            f"{path} holds weights that do not fit the network it describes. Copy it again."
        ) from error
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise DmcepError(f"{path} holds weights that are not finite. Copy it again, or retrain.")
    return model.eval()


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: dict[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(plain, {_KEY: json.dumps(header)}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise DmcepError(f"{path} is not a file. Give a .safetensors checkpoint.")
    check_size(path, LARGEST_MB)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            return {name: file.get_tensor(name) for name in file.keys()}, header  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise DmcepError(
            f"{path} is truncated or is not a dmcep checkpoint. Copy it again, or give a "
            ".safetensors file that `dmcep train` or `dmcep compress` wrote."
        ) from error


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Before format 3 both targets shared a calibration, with TensorRT's first layers in float."""
    if content["format"] >= 3:
        return content
    if not isinstance(ranges := content.get("int8"), dict):
        return content | {"int8": {}}
    first = [name for name in content.get("layers", ()) if name.endswith(".stem.0")]
    kept = list(dict.fromkeys([*ranges.get("float_layers", ()), *first]))
    return content | {"int8": {"cpu": ranges, "tensorrt": ranges | {"float_layers": kept}}}


def _rebuild(header: Header) -> Dmcep:
    model = Dmcep(header.spec)
    model.int8 = header.int8
    for level, (fusion, smcfa) in enumerate(zip(model.dwmff, model.smcfa, strict=True)):
        units = cast(Smcfa, smcfa).units
        for name in list(units):
            if f"smcfa.{level}.units.{name}.0" not in header.layers:
                del units[name]
        if isinstance(fusion, Dwmff) and f"dwmff.{level}.weights.mix" not in header.layers:
            pooled = f"dwmff.{level}.weights.predict" in header.layers
            fusion.weights = PooledWeights(1) if pooled else None
    for name, unit in list(model.convs()):
        if not (layer := header.layers.get(name)):
            model.set_submodule(name, torch.nn.Identity())
            continue
        shaped = Conv(
            layer.inputs,
            layer.outputs,
            layer.kernel,
            unit.conv.stride[0],
            depthwise=unit.depthwise,
            norm=layer.norm,
            activation=layer.activation,
        )
        model.set_submodule(name, shaped)
    return model
