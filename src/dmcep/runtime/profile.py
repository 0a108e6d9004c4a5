"""A profile: the time of each module on one device, which `compress --costs` prunes for."""

import re
from dataclasses import dataclass
from pathlib import Path

from dmcep.core.config import parse, read_json
from dmcep.core.errors import DmcepError
from dmcep.vision.spec import Precision

FORMAT = 1
IMPORTED = "imported"
MODULES = ("backbones", "dwmff", "smcfa", "neck", "head")
OTHER = "decoding and other"
PROFILED_RUNS = 30


@dataclass(frozen=True)
class RunLayer:
    name: str
    module: str
    ms: float
    float_convs: tuple[str, ...]
    """The graph's convolutions that this layer computes in float."""
    reformat: bool

    @staticmethod
    def named(name: str, ms: float, float_conv: bool, reformat: bool) -> "RunLayer":
        """For a CPU runtime, which renames a convolution after the tensor that it writes."""
        convs = (name.removesuffix("_nchwc").split("/")[0],) if float_conv else ()
        return RunLayer(name, module_of(name), ms, convs, reformat)


@dataclass(frozen=True)
class Profile:
    format: int
    device: str
    backend: str
    precision: Precision
    provenance: dict[str, str]
    modules_ms: dict[str, float]
    """Per frame."""
    float_though_int8: tuple[str, ...]
    """Convolutions that the graph marks INT8, and that ran in float."""
    reformats_ms: dict[str, float]
    """Layers that only convert a layout or a type. `modules_ms` includes their time."""
    variant: str | None = None


def module_of(layer: str) -> str:
    """The module that a layer belongs to, from its name in a graph or in an engine."""
    found = re.search(rf"\b({'|'.join((*MODULES, IMPORTED))})[./]", layer)
    return found[1] if found else OTHER


def read_profile(path: Path, checkpoint_sha256: str) -> Profile:
    """The profile in `path`, which must be of that checkpoint before any compression."""
    content = read_json(path, FORMAT, "is not a profile. Write one with `dmcep profile`.")
    profile = parse(Profile, content, path)
    if profile.provenance.get("checkpoint") != checkpoint_sha256 or "steps" in profile.provenance:
        raise DmcepError(
            f"{path} is the profile of another model. Run `dmcep export` on this checkpoint, "
            "and `dmcep profile` on that bundle."
        )
    return profile
