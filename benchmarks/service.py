"""`run` beside what bounds it, for each file format.

    dmcep synth line --out LINE --count 30 --size 2048
    python benchmarks/service.py BUNDLE --line LINE

`stream` is `Detector.stream` on frames of the network's own size, already in memory. The plain
loop reads, detects and saves, with no checks. --old names a checkout of an earlier release, whose
`run` is timed in the same rounds with --old-bundle.

With --soak N it replays N frames instead, and reports speed and memory by tenths of the run.
With --kills N it kills one replay N times, and compares its findings with an unbroken one's.
"""

import json
import math
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Annotated

import cv2
import numpy as np
import typer

from dmcep import Detector
from dmcep.cli.output import print_table
from dmcep.core.errors import DmcepError
from dmcep.core.machine import cpu_description, keep_freed_memory
from dmcep.core.parallel import ordered_map
from dmcep.core.table import Table
from dmcep.runtime.bundle import Bundle
from dmcep.service.ledger import ONE_STREAM_FRAMES
from dmcep.service.store import FILE, reading
from dmcep.service.summary import summarize
from dmcep.vision.depth import resize_depth
from dmcep.vision.images import read_pixels
from dmcep.vision.pixels import shrunk
from dmcep.vision.preprocess import to_feed

FORMATS = {
    "jpeg": (".jpg", ".png"),
    "png": (".png", ".png"),
    "tiff": (".tif", ".tif"),
    "npy": (".npy", ".npy"),
    "raw": (".raw", ".raw"),
}


def main(
    bundle: Path,
    line: Annotated[Path, typer.Option(help="From `dmcep synth line`.")],
    frames: int = 150,
    rounds: int = 3,
    formats: str = ",".join(FORMATS),
    old: Path | None = None,
    old_bundle: Path | None = None,
    soak: int = 0,
    kills: int = 0,
    keep: Annotated[Path | None, typer.Option(help="A folder for the soak's run.")] = None,
) -> None:
    keep_freed_memory()  # As `dmcep run` does. The plain loop gains from it too.
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if soak:
            repeated(line, scratch / "source", FORMATS["npy"], soak)
            table = soaked(bundle, scratch / "source", keep or scratch / "run", line / "run.yaml")
        elif kills:
            repeated(line, scratch / "source", FORMATS["jpeg"], 100 * kills)
            table = killed(bundle, scratch, line / "run.yaml", kills)
        else:
            before = old and (old / "src", old_bundle or bundle)
            rates = {
                name: compared(bundle, line, scratch, FORMATS[name], frames, rounds, before)
                for name in formats.split(",")
            }
            jobs = next(iter(rates.values()))
            rows = [(job, *(each[job] for each in rates.values())) for job in jobs]
            title = f"{cpu_description()}: FPS, and `run` as a multiple of it"
            table = Table(title, ("", *rates), rows)
    print_table(table)


def compared(
    bundle: Path,
    line: Path,
    scratch: Path,
    suffixes: tuple[str, str],
    count: int,
    rounds: int,
    before: tuple[Path, Path] | None,
) -> dict[str, str]:
    source, out, config = scratch / "source", scratch / "out", scratch / "run.yaml"
    pairs, size = repeated(line, source, suffixes, count)
    os.sync()  # Or the run's first commits would wait for these files to reach the disk.
    config.write_text(f"{(line / 'run.yaml').read_text()}source: {{raw_size: {list(size)}}}\n")
    detector, streaming = Detector(bundle), Detector(bundle, throughput=True)

    def read(pair: list[Path]) -> list[np.ndarray]:
        if suffixes[0] == ".raw":
            kinds = zip(pair, (np.uint8, np.uint16), strict=True)
            return [np.fromfile(path, kind).reshape(size[::-1]) for path, kind in kinds]
        return [np.load(x) if x.suffix == ".npy" else cv2.imread(str(x), -1) for x in pair]

    own_size = detector.spec.width, detector.spec.height
    small = [
        (shrunk(image, own_size), np.nan_to_num(resize_depth(depth, own_size)).astype(np.uint16))
        for image, depth in map(read, pairs)
    ]

    def service(code: Path | None = None, model: Path = bundle) -> float:
        shutil.rmtree(out, ignore_errors=True)
        started(model, source, out, config, code).wait()
        if (judged := inspected(out)) != count:
            sys.exit(f"Only {judged} of {count} frames count as inspected.")
        query = "SELECT ended_s - started_s FROM sessions"  # Like the others, without start-up.
        return sqlite3.connect(out / FILE).execute(query).fetchone()[0]

    def stream() -> float:
        start = time.perf_counter()
        for _ in streaming.stream(small):
            pass
        return time.perf_counter() - start

    def plain() -> float:
        start = time.perf_counter()
        for pair in pairs:
            found = detector(*read(pair))
            (out / f"{pair[0].stem}.json").write_text(json.dumps(found.boxes.tolist()))
        return time.perf_counter() - start

    def decoding() -> float:
        start = time.perf_counter()
        # With our own reader, which is the faster for PNG.
        for _ in ordered_map(
            read if suffixes[1] != ".png" else lambda x: [*map(read_pixels, x)], pairs
        ):
            pass
        return time.perf_counter() - start

    jobs = {"run": service, "stream": stream, "plain loop": plain, "decoding alone": decoding}
    if before:
        jobs["the old run"] = lambda: service(*before)
    rates = [{name: count / job() for name, job in jobs.items()} for _ in range(rounds)]
    shutil.rmtree(source)
    return {
        name: f"{median(x[name] for x in rates):.0f} "
        f"({median(x['run'] / x[name] for x in rates):.2f})"
        for name in jobs
    }


def repeated(
    line: Path, source: Path, suffixes: tuple[str, str], count: int
) -> tuple[list[list[Path]], tuple[int, int]]:
    """`count` pairs in one format, from the line's own frames over and over.

    The service takes equal frames for a frozen camera, so each lap has other noise in one corner.
    To save room, later files are links: at different periods for gray and depth, so that no pair
    comes twice.
    """
    columns, size = [], len([*(line / "images").iterdir()])
    laps = math.ceil(max(ONE_STREAM_FRAMES / size, math.sqrt(count / size)))
    periods = laps * size, (laps + 1) * size
    for folder, suffix, period in zip(("images", "depth"), suffixes, periods, strict=True):
        (source / folder).mkdir(parents=True)
        paths = [source / folder / f"{number:06d}{suffix}" for number in range(count)]
        originals = sorted((line / folder).iterdir())
        for number, path in enumerate(paths[:period]):
            pixels = cv2.imread(str(originals[number % size]), cv2.IMREAD_UNCHANGED)
            corner = pixels[: len(pixels) // 20, : len(pixels) // 20]
            corner ^= np.random.default_rng(number).integers(0, 16, corner.shape, corner.dtype)
            if suffix == ".npy":
                np.save(path, pixels)
            elif suffix == ".raw":
                pixels.tofile(path)
            else:
                cv2.imwrite(
                    str(path), pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == ".tif")
                )
        for number in range(period, count):
            paths[number].hardlink_to(paths[number % period])
        columns.append(paths)
    return [list(pair) for pair in zip(*columns, strict=True)], pixels.shape[::-1]


def started(
    bundle: Path, source: Path, out: Path, config: Path, code: Path | None = None
) -> subprocess.Popen:
    command = ["run", bundle, "--source", source, "--out", out, "--config", config]
    env, quiet = os.environ | ({"PYTHONPATH": str(code)} if code else {}), subprocess.DEVNULL
    return subprocess.Popen(
        [sys.executable, "-m", "dmcep", *command], env=env, stdout=quiet, stderr=quiet
    )


def inspected(run: Path) -> int:
    with suppress(DmcepError), reading(run) as db:  # There is no database at first.
        return int(db.execute("SELECT count(*) FROM frames WHERE fate = 'inspected'").fetchone()[0])
    return 0


def killed(bundle: Path, scratch: Path, config: Path, kills: int) -> Table:
    """One kill in five falls during start-up. The others wait for new frames to be inspected."""
    source, broken, whole = (scratch / name for name in ("source", "broken", "whole"))
    started(bundle, source, whole, config).wait()
    landed, start_up_s = 0, 0.0
    for kill, share in enumerate(np.random.default_rng(0).random(kills)):
        done, start = inspected(broken), time.monotonic()
        child = started(bundle, source, broken, config)
        if kill % 5 == 4:
            time.sleep(share * start_up_s)
        else:
            while inspected(broken) == done and child.poll() is None:
                time.sleep(0.05)
            start_up_s = time.monotonic() - start
            time.sleep(share * 0.6)
        child.kill()
        landed += child.wait() < 0
    before = inspected(broken)
    started(bundle, source, broken, config).wait()
    ours, theirs = summarize(broken).to_json(), summarize(whole).to_json()
    equal = all(ours[key] == theirs[key] for key in ("frames", "findings", "sound", "gaps"))
    row = landed, before, ours["frames"]["inspected"], len(ours["findings"]), equal
    header = "kills", "frames between them", "frames", "findings", "equal to an unbroken run"
    return Table("kill -9 at random moments", header, [[str(cell) for cell in row]])


def soaked(bundle: Path, source: Path, out: Path, config: Path) -> Table:
    """The host's own speed drifts, so the network is also timed here, in a process that rests."""
    backend = Detector(bundle, threads=1).backend
    feed = to_feed(Bundle(bundle).selftest_frames()[:1])
    child, samples = started(bundle, source, out, config), []
    while child.poll() is None:
        if resident := re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text()):
            backend(feed)
            start = time.thread_time()
            backend(feed)
            samples.append((time.time(), int(resident[1]) / 1024, time.thread_time() - start))
        time.sleep(0.25)
    query = "SELECT time_s, fps FROM telemetry"
    rates, probes = (
        np.array(sqlite3.connect(out / FILE).execute(query).fetchall()),
        np.array(samples),
    )
    rows = []
    for number, tenth in enumerate(np.array_split(rates[:-1], 10), 1):
        during = probes[(probes[:, 0] > tenth[0, 0] - 5) & (probes[:, 0] <= tenth[-1, 0])]
        fps, (_, resident_mb, probe_s) = tenth[:, 1].mean(), np.median(during, 0)
        rows.append((str(number), f"{fps:.1f}", f"{fps * probe_s:.3f}", f"{resident_mb:.1f}"))
    header = "tenth of the run", "FPS", "frames per probe's time", "resident MB"
    return Table(cpu_description(), header, rows)


if __name__ == "__main__":
    typer.run(main)
