"""Speed as a ratio to a fixed graph, which a shared and busy machine can still measure."""

import time
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.core.parallel import one_opencv_thread
from dmcep.data.sample import Sample
from dmcep.gate.baseline import Reference, Speed
from dmcep.perf.stages import Job, stage_jobs
from dmcep.runtime.backends.openvino import import_openvino
from dmcep.runtime.pipeline import Pipeline
from dmcep.vision.spec import Precision

_SCHEDULER = Path("/proc/thread-self/schedstat")
_WINDOWS = 3
_LEAST_ROUNDS = 20


def reference_like(backend: str, precision: Precision) -> Reference:
    """A busy host slows each kind of work by another share, so only a like graph cancels it."""
    runtime: Any = backend if backend in _BARE_RUNNERS else Reference.runtime
    return Reference("reference-int8" if precision == "int8" else "reference", runtime)


def relative_speed(
    detector: Pipeline, samples: Sequence[Sample], seconds: float, against: Reference
) -> Speed:
    """`detector` must use one thread: several would wait for whichever is preempted."""
    stages = stage_jobs(detector, samples)
    jobs = reference_job(against), stages["network"], stages["end_to_end"]
    with one_opencv_thread():
        return speed_ratios(jobs, seconds, _own_clock)


def speed_ratios(jobs: Sequence[Job], seconds: float, clock: Callable[[], float]) -> Speed:
    """`jobs` are the reference, the network, and the whole detector."""
    _rounds(jobs, 0, clock)
    windows = [_rounds(jobs, seconds / _WINDOWS, clock) for _ in range(_WINDOWS)]
    reference, network, end_to_end = np.concatenate(windows).T
    # A stall of our own comes back in every window, and one of the machine's does not.
    p99 = min(np.percentile(each[:, 2], 99) / np.median(each[:, 0]) for each in windows)
    return Speed(
        float(np.median(network / reference)), float(np.median(end_to_end / reference)), float(p99)
    )


def reference_job(reference: Reference) -> Job:
    """It shares no code with the backends, or a slowdown in that code would cancel out."""
    graph = (files("dmcep.gate") / f"{reference.graph}.onnx").read_bytes()
    return _BARE_RUNNERS[reference.runtime](graph)


def _on_openvino(graph: bytes) -> Job:
    core = import_openvino().Core()
    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }
    compiled = core.compile_model(core.read_model(graph), "CPU", settings)
    request, ones = compiled.create_infer_request(), np.ones(compiled.input().shape, np.float32)
    return lambda: request.infer([ones], share_inputs=True)


def _on_onnxruntime(graph: bytes) -> Job:
    import onnxruntime  # Late, because its import can abort the process on an Orin.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {each.name: np.ones(each.shape, np.float32) for each in session.get_inputs()}
    return lambda: session.run(None, feed)


_BARE_RUNNERS = {"onnxruntime": _on_onnxruntime, "openvino": _on_openvino}


def _rounds(jobs: Sequence[Job], seconds: float, clock: Callable[[], float]) -> np.ndarray:
    """Rounds x jobs, in seconds. Each round calls each job once."""
    rows: list[np.ndarray] = []
    end = time.monotonic() + seconds
    while len(rows) < (_LEAST_ROUNDS if seconds else 3) or time.monotonic() < end:
        ticks = [clock()]
        for job in jobs:
            job()
            ticks.append(clock())
        rows.append(np.diff(ticks))
    return np.array(rows)


def _own_clock() -> float:
    """Wall time, less the time that this thread has spent waiting for other programs to yield."""
    waited_ns = int(_SCHEDULER.read_bytes().split()[1]) if _SCHEDULER.exists() else 0
    return time.perf_counter() - waited_ns / 1e9
