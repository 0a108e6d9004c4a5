"""Trials of the graphs that take a camera's bytes.

    dmcep synth line --out LINE --count 30 --size 2048
    python benchmarks/camera.py host BUNDLE --line LINE
    python benchmarks/camera.py standalone BUNDLE --frames FOLDER [--cpp BUILD/detect]

`host` measures the CPU time that a raw pair costs on the TensorRT path, with the tests' stand-ins
for TensorRT and CUDA, whose own time is taken out. `standalone` compares the standalone graph's
boxes with the bundle's, on a folder that holds images/ and depth/, or a split's images.
"""

import ctypes
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Annotated

import cv2
import numpy as np
import onnxruntime
import typer
from service import repeated

from dmcep import Detector
from dmcep.cli.output import print_table
from dmcep.core.machine import cpu_description, keep_freed_memory
from dmcep.core.table import Table
from dmcep.service.settings import RunSettings, SourceSettings
from dmcep.service.sources.folder import FolderSource
from dmcep.service.store import reading
from dmcep.vision.boxes import pairwise_iou
from dmcep.workflows import running
from dmcep.workflows.camera_export import STANDALONE, export_standalone, export_with_camera

app = typer.Typer(pretty_exceptions_enable=False)
STAND_INS = runpy.run_path(str(Path(__file__).parents[1] / "tests/runtime/conftest.py"))
ROUNDS, SAME_BOX_IOU = 3, 0.5


class InstantCuda(STAND_INS["StandInCuda"]):
    """Computes a frame once, and from then on hands back the same outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.frames, self.downloads, self.known = {}, defaultdict(dict), {}
        self.spent_s: list[float] = []

    def _MemcpyAsync(self, target, source, size, direction, stream):
        super()._MemcpyAsync(target, source, size, direction, stream)
        if direction == "up":  # `repeated` tells frames apart by noise in their first rows.
            self.frames[stream, target] = ctypes.string_at(source, 64)
        else:
            self.downloads[stream][target] = size

    def _StreamSynchronize(self, stream):
        start, downloads = time.thread_time(), self.downloads[stream].items()
        key = tuple(x for (own, _), x in list(self.frames.items()) if own == stream)
        is_camera_graph = len(downloads) > 2
        if is_camera_graph and key in self.known:
            self.queues[stream].clear()
            for (target, size), content in zip(downloads, self.known[key], strict=True):
                ctypes.memmove(target, content, size)
        else:
            super()._StreamSynchronize(stream)
            if is_camera_graph:
                self.known[key] = [ctypes.string_at(*each) for each in downloads]
        self.spent_s.append(time.thread_time() - start)

    def host_s(self) -> float:
        return time.process_time() - sum(self.spent_s)


@app.command()
def host(
    bundle: Path,
    line: Annotated[Path, typer.Option(help="From `dmcep synth line`.")],
    frames: int = 200,
) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    keep_freed_memory()  # As `dmcep run` does.
    cv2.setNumThreads(1)
    rig = STAND_INS["stand_in_orin"]()
    rig.cuda = rig.modules["cuda.bindings.runtime"] = cuda = InstantCuda()
    sys.modules.update(rig.modules)
    with tempfile.TemporaryDirectory() as name:
        scratch, os.environ["DMCEP_CACHE"] = Path(name), name
        _, size = repeated(line, scratch / "source", (".raw", ".raw"), frames)
        export_with_camera(bundle, "{}x{}".format(*size), scratch / "bundle")
        settings = RunSettings(SourceSettings(raw_size=size))
        detector = Detector(scratch / "bundle", "tensorrt")
        source = FolderSource(scratch / "source", True, False, settings.source)
        source.allocate = detector.camera.backend.empty
        loads, times_ms = [frame.load for frame in source.listed()], defaultdict(list)
        serve = running.serve

        def timed(label, job, *arguments):
            start = cuda.host_s()
            job(*arguments)
            times_ms[label].append(1000 * (cuda.host_s() - start) / frames)

        def detect_all(pairs):
            for number in range(frames):
                detector(*pairs[number % len(pairs)])

        running.serve = lambda *given: timed("`run` on raw files, all included", serve, *given)
        for number in range(ROUNDS + 1):  # In the first, the stand-in computes each frame.
            out = scratch / f"run{number}"
            running.run_service(scratch / "bundle", str(scratch / "source"), out, settings)
            timed("Reading the files into pinned memory", lambda: all(x() for x in loads))
            pinned = [load() for load in loads[:16]]
            timed("`Detector` on pinned arrays", detect_all, pinned)
            timed("`Detector` on other arrays", detect_all, [[*map(np.copy, x)] for x in pinned])
            del pinned
        with reading(out) as db:
            query = "SELECT COUNT(*) FROM frames WHERE fate = 'inspected'"
            inspected = db.execute(query).fetchone()[0]
    rows = [[label, f"{median(each[1:]):.2f}"] for label, each in times_ms.items()]
    title = "{}x{} on one core of {}".format(*size, cpu_description())
    print_table(Table(f"{title}; {inspected} of {frames} inspected", ("", "CPU ms a pair"), rows))


@app.command()
def standalone(
    bundle: Path,
    frames: Annotated[Path, typer.Option(help="Holds images/ and depth/.")],
    cpp: Annotated[Path | None, typer.Option(help="The program that runtime/cpp builds.")] = None,
    count: int = 200,
) -> None:
    listed = [*FolderSource(frames, True, False, SourceSettings()).listed()][:count]
    height, width = listed[0].image().shape[:2]
    options, rng = onnxruntime.SessionOptions(), np.random.default_rng(0)
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    detector = Detector(bundle, "tensorrt-simulated", 1)
    totals = defaultdict(lambda: np.zeros(3, int))
    with tempfile.TemporaryDirectory() as name:
        export_standalone(bundle, f"{width}x{height}", out := Path(name, "out"))
        session = onnxruntime.InferenceSession(out / STANDALONE, options)
        for number, frame in enumerate(listed):
            image, depth = pair = [each.copy() for each in frame.load()]
            if number % 2:  # Half of the frames lose a further 2% of their depth, in patches.
                depth[cv2.resize(rng.random((48, 48)), (width, height)) > 0.88] = 0
            feed = {"image": image[None, ..., None], "depth": depth[None, ..., None].view("u1")}
            boxes, _, classes = (each[0] for each in session.run(None, feed))
            found = boxes[classes >= 0], classes[classes >= 0]
            expected = detector(*pair)
            totals["The TensorRT graph"] += counted(found, (expected.boxes, expected.classes))
            if cpp and number < max(len(listed) // 10, 2):
                files = [Path(name, "image.raw"), Path(name, "depth.raw")]
                image.tofile(files[0]), depth.tofile(files[1])
                printed = subprocess.check_output([cpp, out / STANDALONE, *files]).split()
                rows = np.array(printed, float).reshape(-1, 6)
                totals["The C++ example"] += counted(found, (rows[:, 2:], rows[:, 0]))
    if not all(counts[0] for counts in totals.values()):
        sys.exit(f"{bundle} finds nothing in these frames, so there is nothing to compare.")
    header = "against", "its boxes", "of those, in the standalone graph", "only in that"
    rows = [
        [k, str(n), f"{same} ({same / n:.1%})", str(more)] for k, (n, same, more) in totals.items()
    ]
    print_table(Table(f"{len(listed)} frames of {width}x{height}", header, rows))


def counted(found: tuple[np.ndarray, ...], expected: tuple[np.ndarray, ...]) -> list[int]:
    """The expected boxes, those of them that were found, and the further ones. Each counts once."""
    overlaps = pairwise_iou(expected[0], found[0]) * (expected[1][:, None] == found[1])
    same = 0
    for row in overlaps:
        if row.max(initial=0) >= SAME_BOX_IOU:
            same, overlaps[:, row.argmax()] = same + 1, 0
    return [len(expected[1]), same, len(found[1]) - same]


if __name__ == "__main__":
    app()
