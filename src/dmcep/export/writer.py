"""Writes a bundle."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np

from dmcep.core.files import sha256, staged_folder, write_atomic, write_json
from dmcep.core.machine import cpu_description
from dmcep.data.frames import FrameSet
from dmcep.data.synth.examples import example_frame
from dmcep.export.exported import ExportedModel
from dmcep.export.normal import learn_normal
from dmcep.runtime.bundle import (
    FORMAT,
    MANIFEST,
    SELFTEST,
    GraphEntry,
    Manifest,
    graph_file,
    pack_frames,
)
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import InputSpec

_SELFTEST_FRAMES = 3


def selftest_frames(spec: InputSpec, val: FrameSet | None) -> list[Frame]:
    """Frames of the user's data, which show the most; without data, rendered ones."""
    if val:
        return val.balanced(_SELFTEST_FRAMES)
    return [example_frame(spec, np.random.default_rng(seed)) for seed in range(_SELFTEST_FRAMES)]


def write_bundle(
    out: Path,
    exports: Sequence[ExportedModel],
    gflops: float,
    provenance: dict[str, str],
    measure: Literal["all", "fastest", "none"],
) -> None:
    """Write the graphs, each measured on those backends. A target's first is its preferred one."""
    first = exports[0]
    files = {SELFTEST: pack_frames(first.selftest)}
    entries: dict[str, GraphEntry] = {}
    for exported in exports:
        backends = tuple(exported.backends) if measure == "all" else ()
        entry = exported.entry((exported.fastest,) if measure == "fastest" else backends)
        target = exported.graph.target
        key = f"{target}-{entry.variant}" if target in entries else target
        entries[key], files[graph_file(key)] = entry, exported.graph.content
    provenance = {"dmcep": version("dmcep"), "cpu": cpu_description(), **provenance}
    hashes = {name: sha256(content) for name, content in files.items()}
    normal = learn_normal(first.val, first.validation) if first.val and measure != "none" else None
    manifest = Manifest(
        FORMAT, first.spec.names, first.spec.input, entries, hashes, provenance, gflops, normal
    )
    with staged_folder(out) as stage:
        for name, content in files.items():
            write_atomic(stage / name, content)
        write_json(stage / MANIFEST, asdict(manifest))
