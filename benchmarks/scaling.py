"""Each command's time and peak memory, from a fresh process, on N and on ten times N frames.

    python benchmarks/scaling.py RUN

RUN is a folder from `dmcep compress`. The frames are 2048² pairs of a new seed, linked many times.
With --frames 0 it times only the starts.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import typer

from dmcep.cli.output import print_table
from dmcep.core.machine import cpu_description
from dmcep.core.table import Table
from dmcep.runtime.loading import cpu_backends

API = """import cv2, sys, dmcep
dmcep.Detector(sys.argv[1])(*(cv2.imread(x, -1) for x in sys.argv[2:]))"""


def main(run: Path, frames: int = 150) -> None:
    bundle, model = run / "bundle", run / "model.safetensors"
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        dmcep(
            "synth",
            "track",
            "--out",
            home / "seed",
            "--count",
            20 if frames else 1,
            "--seed",
            88,
            "--size",
            2048,
        )
        pair = home / "seed/images/train/000000.jpg", home / "seed/depth/train/000000.png"
        starts = {
            "--help": lambda: dmcep("--help"),
            "Python, one pair": lambda: measured("-c", API, bundle, *pair),
        }
        for backend in cpu_backends():
            detect = partial(dmcep, "detect", bundle, pair[0], "--backend", backend)
            starts[f"the first detect on {backend}"] = partial(uncached, detect, home)
            starts[f"detect on {backend}"] = detect
        rows = [
            (k, "", *cells(*map(median, zip(*(job() for _ in range(5)), strict=True))))
            for k, job in starts.items()
        ]
        # A calibrated checkpoint would be exported as it is.
        uncalibrated = sorted(run.glob("steps/*-recover/model.safetensors"))[-1:] or [model]
        for count in (frames, 10 * frames) if frames else ():
            data, out = linked(home / "seed", home / f"{count}", count), home / f"out{count}"
            images, split = data / "images/train", ("--data", data, "--split", "train")
            for label, command in {
                "check": ("check", data),
                "eval": ("eval", bundle, *split),
                "calibration": (
                    "export",
                    *uncalibrated,
                    "--precision",
                    "int8",
                    "--data",
                    data,
                    "--out",
                    out / "b",
                ),
                "run": ("run", bundle, "--source", images, "--out", out / "run"),
                "report": ("report", out / "run"),
            }.items():
                rows.append((label, str(count), *cells(*dmcep(*command))))
    print_table(Table(cpu_description(), ("", "training frames", "s", "peak MB"), rows))


def uncached(command: Callable[[], tuple[float, float]], home: Path) -> tuple[float, float]:
    """With no compiled graph from an earlier start. Later commands find this one's."""
    os.environ["DMCEP_CACHE"] = tempfile.mkdtemp(dir=home)
    return command()


def linked(seed: Path, out: Path, count: int) -> Path:
    for folder in seed.glob("*/*"):
        (target := out / folder.relative_to(seed)).mkdir(parents=True)
        originals = sorted(folder.iterdir())
        for number in range(count if folder.name == "train" else count // 8):
            original = originals[number % len(originals)]
            (target / f"{number:06d}{original.suffix}").hardlink_to(original)
    (out / "data.yaml").hardlink_to(seed / "data.yaml")
    return out


def dmcep(*arguments: object) -> tuple[float, float]:
    return measured("-m", "dmcep", *arguments)


def measured(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak resident MB."""
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def cells(seconds: float, peak_mb: float) -> tuple[str, str]:
    return f"{seconds:.2f}", f"{peak_mb:.0f}"


if __name__ == "__main__":
    typer.run(main)
