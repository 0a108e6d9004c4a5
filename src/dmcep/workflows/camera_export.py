"""Exports that take a camera's bytes: one ONNX file for other runtimes, or a bundle for the car.

Each takes a bundle or a checkpoint, and returns a summary for the user.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

import onnx

from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, sha256, staged_folder, write_atomic, write_json
from dmcep.data.dataset import Dataset
from dmcep.export.raw_graphs import camera_graph, standalone_graph
from dmcep.importing.fp32 import in_fp32
from dmcep.model.checkpoint import load_checkpoint
from dmcep.runtime.backends import REFERENCE
from dmcep.runtime.bundle import FORMAT, MANIFEST, Bundle, Camera, camera_file
from dmcep.runtime.camera import graph_holes
from dmcep.runtime.loading import open_backend
from dmcep.tasks import task_of
from dmcep.vision.spec import InputSpec, Precision, Sensor
from dmcep.vision.tiling import grid_for
from dmcep.workflows.exporting import export_bundle

STANDALONE, LABELS = "model.onnx", "labels.txt"
_SIZE = re.compile(r"(\d{1,9})[x\u00d7](\d{1,9})(?:[x\u00d7](\d{1,9}))?")


def export_standalone(
    model: Path,
    size: str,
    out: Path,
    precision: Precision | None = None,
    dataset: Dataset | None = None,
    sensor: Sensor | None = None,
) -> str:
    """Of a bundle's variants, `precision` picks one."""
    if (out / MANIFEST).exists():
        raise DmcepError(f"{out} is a bundle, and would be replaced. Choose another --out.")
    check_replaceable(out)
    with _opened(model, size, precision, dataset, sensor) as (bundle, camera):
        manifest = bundle.manifest
        keys = {k: x for k, x in manifest.variants.items() if k.startswith(precision or "")}
        if not keys:
            raise DmcepError(
                f"{model} has no {precision} graph, only {', '.join(manifest.variants)}. Leave "
                "--precision out, or export from the checkpoint."
            )
        variant, key = next(iter(keys.items()))
        network, entry, widened = bundle.graph(key), manifest.graphs[key], ""
    # ONNX Runtime 1.24 rounds FP16 wrongly in QuantizeLinear, and then silently finds nothing. The
    # variant int8-fp32 has other scales, so its scores lie further from this one's.
    if variant == "int8-fp16":
        network = in_fp32(onnx.load_from_string(network)).SerializeToString()
        widened = ", with FP32 in place of FP16"
    graph = standalone_graph(network, manifest.input, camera, manifest.names, entry.thresholds)
    with staged_folder(out) as stage:
        write_atomic(stage / STANDALONE, graph)
        write_atomic(stage / LABELS, "".join(f"{name}\n" for name in manifest.names).encode())
    chosen = (
        "chosen on val" if entry.measured else f"all {entry.thresholds[0]:g}, for want of --data"
    )
    return (
        f"Wrote {out / STANDALONE}, for {_described(manifest.input, camera)}\n"
        f"  It holds the variant {variant}{widened}. Its thresholds are {chosen}."
    )


def export_with_camera(
    model: Path,
    size: str,
    out: Path,
    precision: Precision | None = None,
    dataset: Dataset | None = None,
    sensor: Sensor | None = None,
) -> str:
    """The bundle with a camera graph for each variant, in place of any that it had."""
    if precision and model.is_dir():
        raise DmcepError(f"{model} is a bundle, and keeps its graphs. Leave --precision out.")
    check_replaceable(out)
    with _opened(model, size, precision, dataset, sensor) as (bundle, camera):
        manifest, files = bundle.manifest, bundle.contents()
        for key in manifest.variants.values():
            files[camera_file(key)] = camera_graph(bundle.graph(key), manifest.input, camera)
    del files[MANIFEST]
    hashes = {name: sha256(content) for name, content in files.items()}
    manifest = replace(manifest, format=FORMAT, files=hashes, camera=camera)
    with staged_folder(out) as stage:
        for name, content in files.items():
            write_atomic(stage / name, content)
        write_json(stage / MANIFEST, asdict(manifest))
        open_backend(Bundle(stage), REFERENCE["tensorrt"])  # Better to fail here than on the car.
    return f"Wrote {out}, for {_described(manifest.input, camera)}"


def camera_for(spec: InputSpec, size: str, stated: Sensor | None = None) -> Camera:
    """`size` is WxH or WxHxC. By default, channels and sensor are those of the training frames."""
    if not (stated_size := _SIZE.fullmatch(size.lower().replace(" ", ""))):
        raise DmcepError(
            f"{size!r} is not a frame size. Give the camera's width and height, as in 2048x1536."
        )
    if reason := task_of(spec).no_camera_graph:
        raise DmcepError(f"{reason} Export a plain bundle.")
    if spec.depth and spec.depth.kind == "float":
        raise DmcepError(
            "This model was trained on float depth, and a camera's graph takes 16-bit depth. Train "
            "it on the camera's own 16-bit files, or export a plain bundle."
        )
    spec = spec.with_sensor(stated)
    signed = bool(spec.depth and spec.sensor and spec.sensor.depth_signed)
    width, height, channels = (int(x or spec.channels) for x in stated_size.groups())
    try:
        camera = Camera(width, height, channels, graph_holes(spec), signed)
    except ValueError as error:
        raise DmcepError(f"{size} cannot be a camera's size: {error}") from error
    if grid := grid_for(spec, camera.size):
        raise DmcepError(
            f"This model cuts a frame of {size} into {len(grid)} tiles, and a camera's graph takes "
            "a frame whole. Export a plain bundle, or have the camera deliver frames of "
            f"{'x'.join(map(str, grid.tile))}."
        )
    return camera


@contextmanager
def _opened(
    model: Path,
    size: str,
    precision: Precision | None,
    dataset: Dataset | None,
    sensor: Sensor | None,
) -> Iterator[tuple[Bundle, Camera]]:
    """A checkpoint is exported first, once its camera is known to be possible."""
    if not model.is_dir():
        camera = camera_for(load_checkpoint(model).spec.input, size, sensor)
        with tempfile.TemporaryDirectory() as folder:
            export_bundle(model, Path(folder, "bundle"), precision, dataset)
            yield Bundle(Path(folder, "bundle")), camera
        return
    bundle = Bundle(model)
    if dataset:
        raise DmcepError(f"{model} is a bundle, and keeps its thresholds. Leave --data out.")
    if (batch := bundle.manifest.graphs["tensorrt"].batch) > 1:
        raise DmcepError(
            f"{model} takes {batch} frames per call, and a camera's graph takes one. Export its "
            "checkpoint without --batch."
        )
    yield bundle, camera_for(bundle.manifest.input, size, sensor)


def _described(spec: InputSpec, camera: Camera) -> str:
    return f"8-bit images of {camera}" + f" and {camera.depth_kind}" * bool(spec.depth)
