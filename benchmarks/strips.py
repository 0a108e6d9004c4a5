"""Line-scan strips: what is found in them, and how time and memory grow with their length.

    python benchmarks/strips.py BUNDLE

A strip here is rendered frames of a new seed, end to end. Their light and their track bed jump at
each joint, which makes it harder than a real one.
"""

import time
import tracemalloc
from pathlib import Path
from statistics import median

import numpy as np
import typer

from dmcep import Detector
from dmcep.cli.output import print_table
from dmcep.core.machine import cpu_description
from dmcep.core.table import Table
from dmcep.data.synth import track
from dmcep.vision.boxes import pairwise_iou
from dmcep.vision.preprocess import Pair

FRAMES, SIDE = 8, 640


def main(bundle: Path, strips: int = 10, rounds: int = 3, seed: int = 19) -> None:
    detector, counts = Detector(bundle, threads=1), np.zeros(4, int)
    for number in range(strips):
        rng = np.random.default_rng([seed, number])
        frames = [track.render(SIDE, rng)[:2] for _ in range(FRAMES)]
        strip = tuple(np.concatenate(stream) for stream in zip(*frames, strict=True))
        apart, found = [detector(*pair) for pair in frames], detector(*strip)
        boxes = np.concatenate([x.boxes + (0, i * SIDE) * 2 for i, x in enumerate(apart)])
        classes = np.concatenate([each.classes for each in apart])
        same = (pairwise_iou(boxes, found.boxes) > 0.5) & (classes[:, None] == found.classes)
        counts += len(boxes), same.any(1).sum(), (same.sum(1) > 1).sum(), (~same.any(0)).sum()
    header = "boxes in the frames", "also in their strip", "twice", "only in the strip"
    print_table(Table(f"{strips} strips of {FRAMES} frames", header, [[*map(str, counts)]]))

    pairs = {n * FRAMES: tuple(np.tile(stream, (n, 1)) for stream in strip) for n in (1, 10)}
    times = [{n: seconds(detector, pair) for n, pair in pairs.items()} for _ in range(rounds)]
    rows = [
        (
            str(n),
            f"{1000 * median(x[n] for x in times):.0f}",
            f"{median(x[n] / x[FRAMES] for x in times):.1f}",
            f"{peak_mb(detector, pair):.1f}",
        )
        for n, pair in pairs.items()
    ]
    header = "frames in the strip", "CPU ms", "ratio", "MB beyond the picture"
    print_table(Table(cpu_description(), header, rows))


def seconds(detector: Detector, pair: Pair) -> float:
    start = time.process_time()
    detector(*pair)
    return time.process_time() - start


def peak_mb(detector: Detector, pair: Pair) -> float:
    tracemalloc.start()
    detector(*pair)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


if __name__ == "__main__":
    typer.run(main)
