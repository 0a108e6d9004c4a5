"""Bundles: a folder with a manifest, its graphs and self-test frames. A target needs no more."""

import io
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from dmcep.core.config import check_range, parse, read_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited, sha256
from dmcep.runtime.external_data import has_external_data
from dmcep.tasks.track.normal import Normal
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import TARGETS, InputSpec, Precision

FORMAT = 3
LARGEST_GRAPH_MB, _LARGEST_SELFTEST_MB = 2000, 400
MANIFEST, SELFTEST = "manifest.json", "selftest.npz"
Variant = Literal["int8-fp16", "int8-fp32", "fp16", "fp32"]
"""A TensorRT graph's precision. The two in INT8 differ in the type of their scales."""


@dataclass(frozen=True)
class Box:
    box: tuple[float, float, float, float]
    score: float
    kind: int


@dataclass(frozen=True)
class Measured:
    """A graph's accuracy on `val` as one backend computed it, and its speed on that machine."""

    map50: float
    map50_95: float
    precision: float
    recall: float
    images: int
    latency_ms: float | None = None


@dataclass(frozen=True)
class GraphEntry:
    precision: Precision
    thresholds: tuple[float, ...]
    expected: tuple[tuple[Box, ...], ...]
    """What the graph finds in each self-test frame."""
    measured: dict[str, Measured] = field(default_factory=dict)
    batch: int = 1
    float_layers: tuple[str, ...] = ()
    expected_on: dict[str, tuple[tuple[Box, ...], ...]] = field(default_factory=dict)
    """In place of `expected`, for a backend that rounds in its own way."""
    fp32_scales: bool = False
    """An INT8 TensorRT graph with FP32 between its layers, for builders that refuse FP16 there."""

    @property
    def variant(self) -> Variant:
        if self.precision != "int8":
            return self.precision
        return "int8-fp32" if self.fp32_scales else "int8-fp16"


@dataclass(frozen=True)
class Camera:
    """The frames that a graph with its own preprocessing takes."""

    width: int
    height: int
    channels: int
    depth_holes: tuple[int, ...] = ()
    depth_signed: bool = False

    def __post_init__(self) -> None:
        check_range(self, 32, 8192, "width", "height")
        if self.channels not in (1, 3):
            raise ValueError("`channels` must be 1 for gray, or 3 for colour.")

    def __str__(self) -> str:
        return f"{self.width}x{self.height} in {'gray' if self.channels == 1 else 'colour'}"

    @property
    def depth_kind(self) -> str:
        sign, holes = "signed" if self.depth_signed else "unsigned", list(self.depth_holes)
        return f"{sign} 16-bit depth whose holes are {holes}"

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


@dataclass(frozen=True)
class Manifest:
    format: int
    names: tuple[str, ...]
    input: InputSpec
    graphs: dict[str, GraphEntry]
    """`cpu`, `tensorrt`, and any further TensorRT graphs as `tensorrt-VARIANT`."""
    files: dict[str, str]
    """The SHA-256 of every other file."""
    provenance: dict[str, str]
    gflops: float
    """Counted over one frame's convolutions."""
    normal: Normal | None = None
    """None for B-scans, and if the bundle was made without data."""
    camera: Camera | None = None
    """If there is one, each TensorRT graph comes a second time, for that camera's bytes."""

    def __post_init__(self) -> None:
        further = {f"tensorrt-{graph.variant}" for graph in self.graphs.values()}
        if self.graphs.keys() - further != set(TARGETS):
            raise ValueError("`graphs` must hold `cpu` and `tensorrt`. Export the bundle again.")
        for graph in self.graphs.values():
            usable = [0 < threshold <= 1 for threshold in graph.thresholds]
            if usable != [True] * len(self.names):
                raise ValueError("`thresholds` needs one number above 0, up to 1, for each class.")

    @property
    def variants(self) -> dict[Variant, str]:
        """The TensorRT graphs' keys in `graphs`, the preferred one first."""
        keys = sorted(
            self.graphs.keys() - {"cpu"}, key=lambda key: (key != "tensorrt", "int8" not in key)
        )
        return {self.graphs[key].variant: key for key in keys}


class Bundle:
    def __init__(self, folder: Path) -> None:
        self.folder, path = folder, folder / MANIFEST
        if not path.is_file():
            raise DmcepError(
                f"{folder} is not a bundle: it has no {MANIFEST}. Give the folder that "
                "`dmcep export` wrote, or the `bundle` folder from `dmcep compress`."
            )
        content = read_json(path, FORMAT, "is broken. Copy the bundle again.")
        self.manifest = parse(Manifest, content, path)
        self.digest = sha256(path.read_bytes())
        """It covers the whole bundle, since the manifest holds the other files' hashes."""

    def contents(self) -> dict[str, bytes]:
        """Every file by name, checked against its hash."""
        names = [*map(graph_file, self.manifest.graphs), SELFTEST]
        if self.manifest.camera:
            names += map(camera_file, self.manifest.variants.values())
        files = {name: self._read(name) for name in names}
        return files | {MANIFEST: (self.folder / MANIFEST).read_bytes()}

    def graph(self, key: str) -> bytes:
        return self._graph(graph_file(key))

    def camera_graph(self, key: str) -> bytes | None:
        """The twin of the graph `key` that takes the camera's bytes, if it has one."""
        return self._graph(camera_file(key)) if self.manifest.camera and key != "cpu" else None

    def _graph(self, name: str) -> bytes:
        content = self._read(name)
        try:
            if has_external_data(content):
                raise ValueError("it takes weights from another file")
        except (ValueError, RecursionError) as error:
            raise DmcepError(
                f"{self.folder / name} cannot be used ({error}). Export or import the model again."
            ) from error
        return content

    def selftest_frames(self) -> list[Frame]:
        try:
            with np.load(io.BytesIO(self._read(SELFTEST)), allow_pickle=False) as arrays:
                if sum(x.file_size for x in arrays.zip.infolist()) > _LARGEST_SELFTEST_MB * 1e6:
                    raise ValueError(f"it unpacks to over {_LARGEST_SELFTEST_MB} MB")
                images = arrays["image"]
                depths = arrays["depth"] if "depth" in arrays else [None] * len(images)
        except (ValueError, KeyError, TypeError, MemoryError, zipfile.BadZipFile) as error:
            raise DmcepError(
                f"{self.folder / SELFTEST} cannot be used ({error}). Export the bundle again."
            ) from error
        return [Frame(*pair) for pair in zip(images, depths, strict=True)]

    def _read(self, name: str) -> bytes:
        path = self.folder / name
        content = read_limited(path, LARGEST_GRAPH_MB) if path.is_file() else b""
        if sha256(content) != self.manifest.files.get(name):
            raise DmcepError(f"{path} is missing, truncated or changed. Copy the bundle again.")
        return content


def graph_file(key: str) -> str:
    return f"{key}.onnx"


def camera_file(key: str) -> str:
    return f"{key}-camera.onnx"


def pack_frames(frames: list[Frame]) -> bytes:
    """The content of the self-test file."""
    arrays = {"image": np.stack([frame.image for frame in frames])}
    if depths := [frame.depth for frame in frames if frame.depth is not None]:
        arrays["depth"] = np.stack(depths)
    file = io.BytesIO()
    np.savez_compressed(file, **arrays)  # type: ignore[arg-type]
    return file.getvalue()
