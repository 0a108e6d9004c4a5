"""Times each contender in a process of its own, in interleaved turns.

A runtime's idle threads spin, and would slow the others. So only one process is awake at a time.
"""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.data.sample import Sample
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.backends.openvino import OpenVinoBackend, import_openvino
from dmcep.runtime.loading import graph_backend
from dmcep.runtime.pipeline import DEFAULT_THRESHOLD, Pipeline
from dmcep.vision.preprocess import to_feed
from dmcep.vision.spec import InputSpec

_TURN_S = 0.1


@dataclass(frozen=True)
class Runnable:
    """An ONNX graph and the runtime for it, or OpenVINO's own XML and weights."""

    runtime: str
    graph: bytes
    weights: bytes | None = None

    @classmethod
    def of_openvino(cls, model: Any) -> "Runnable":
        with tempfile.TemporaryDirectory() as folder:
            import_openvino().save_model(model, xml := Path(folder) / "model.xml", False)
            return cls("openvino", xml.read_bytes(), xml.with_suffix(".bin").read_bytes())

    def open(self) -> Backend:
        if self.weights is None:
            return graph_backend(self.graph, self.runtime)
        return OpenVinoBackend(import_openvino().Core().read_model(self.graph, self.weights))


@dataclass(frozen=True)
class Contender:
    runnable: Runnable
    names: tuple[str, ...]
    spec: InputSpec
    sample: Sample
    """The frame that it is timed on."""
    thresholds: tuple[float, ...] | float = DEFAULT_THRESHOLD

    def pipeline(self) -> Pipeline:
        return Pipeline(self.runnable.open(), self.names, self.spec, self.thresholds)


def timed_apart(contenders: Mapping[str, Contender], turns: int) -> dict[str, dict[str, float]]:
    """Median milliseconds for the `network` alone, and for `pixels` to boxes."""
    context, workers = multiprocessing.get_context("spawn"), {}
    times: dict[str, list[dict[str, float]]] = {name: [] for name in contenders}
    try:
        for name, contender in contenders.items():
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(contender, theirs), daemon=True)
            process.start()
            theirs.close()
            workers[name] = process, ours
            ours.recv()
            os.kill(process.pid, signal.SIGSTOP)
        for _ in range(turns):
            for name, (process, pipe) in workers.items():
                os.kill(process.pid, signal.SIGCONT)
                pipe.send(None)
                times[name].append(pipe.recv())
                os.kill(process.pid, signal.SIGSTOP)
    finally:
        for process, _ in workers.values():
            process.kill()
    return {
        name: {key: float(np.median([turn[key] for turn in each])) for key in each[0]}
        for name, each in times.items()
    }


def _serve(contender: Contender, pipe: Connection) -> None:
    pipeline, spec = contender.pipeline(), contender.spec
    jobs = {
        "network": partial(pipeline.backend, to_feed([contender.sample.frame(spec)])),
        "pixels": partial(pipeline, *contender.sample.read(spec.depth is not None)),
    }
    while True:
        pipe.send({k: time_interleaved({k: job}, _TURN_S)[k].p50_ms for k, job in jobs.items()})
        pipe.recv()
