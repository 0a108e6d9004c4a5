"""How often the gate is right about speed: on a bundle as it is, and on a copy made 15% slower.

    python benchmarks/gate_trials.py BUNDLE --data DATA

Every other trial runs beside a process that multiplies matrices on all cores.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer
from onnx import helper, numpy_helper

from dmcep import Detector
from dmcep.core.files import sha256
from dmcep.data.dataset import open_dataset
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.bundle import MANIFEST, Bundle
from dmcep.vision.preprocess import to_feed
from dmcep.workflows.gate import Gate, GateSettings

LOAD = "import numpy; x = numpy.ones((1500, 1500))\nwhile True: x @ x"


def main(
    bundle: Path, data: Annotated[Path, typer.Option()], trials: int = 20, slower: float = 0.15
) -> None:
    dataset, settings = open_dataset(data), GateSettings()
    with tempfile.TemporaryDirectory() as name:
        baseline, slow = Path(name) / "baseline.json", Path(name) / "slow"
        rows = 64
        for _ in range(4):
            rows = round(rows * slower / max(burdened(bundle, slow, rows), slower / 3))
        print(f"The copy's network is {burdened(bundle, slow, rows):.1%} slower")
        Gate(bundle, dataset, baseline, settings).update()
        for label, tried in ("unchanged", bundle), ("slower", slow):
            passed = 0
            for number in range(trials):
                with load() if number % 2 else nullcontext():
                    result = Gate(tried, dataset, baseline, settings).check()
                passed += result.passed
                timed = result.checks[-3:]
                print(label, *(each.detail.split("(")[1].split(";")[0] for each in timed))
            print(f"{label}: passed {passed} of {trials}", flush=True)


def burdened(bundle: Path, out: Path, rows: int) -> float:
    """Write a copy with a convolution that changes no score, and return its share of extra time."""
    shutil.copytree(bundle, out, dirs_exist_ok=True)
    model = onnx.load(bundle / "cpu.onnx")
    manifest = json.loads((bundle / MANIFEST).read_bytes())
    weight = np.full((16, manifest["input"]["channels"], 9, 9), 1e-20, np.float32)
    constants = {"w": weight, "from": np.array([0]), "to": np.array([rows]), "axis": np.array([2])}
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    next(node for node in model.graph.node if node.output[0] == "scores").output[0] = "true"
    model.graph.node.extend(
        [
            helper.make_node("Slice", ["image", "from", "to", "axis"], ["strip"]),
            helper.make_node("Cast", ["strip"], ["floats"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Conv", ["floats", "w"], ["burden"], pads=[4] * 4),
            helper.make_node("ReduceMax", ["burden"], ["nothing"], keepdims=0),
            helper.make_node("Add", ["true", "nothing"], ["scores"]),
        ]
    )
    onnx.save(model, out / "cpu.onnx")
    manifest["files"]["cpu.onnx"] = sha256((out / "cpu.onnx").read_bytes())
    (out / MANIFEST).write_text(json.dumps(manifest))
    feed = to_feed(Bundle(bundle).selftest_frames()[:1])
    jobs = {x: partial(Detector(x, threads=1).backend, feed) for x in (bundle, out)}
    timed = time_interleaved(jobs, 1.5)
    return timed[out].p50_ms / timed[bundle].p50_ms - 1


@contextmanager
def load() -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", LOAD])
    try:
        yield
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    typer.run(main)
