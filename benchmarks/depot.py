"""Timings of `review` and `reprocess`, on frames from `dmcep synth line --out LINE`.

python benchmarks/depot.py page BUNDLE LINE      how soon the page shows 20,000 findings
python benchmarks/depot.py keeping BUNDLE LINE   what keeping the findings' frames costs `run`
python benchmarks/depot.py scaling BUNDLE LINE   `--ray local` on one core and on two
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

import typer
from service import repeated

from dmcep.core.machine import cpu_description, keep_freed_memory
from dmcep.service.inspection import Inspector
from dmcep.service.kept_frames import FOLDER
from dmcep.service.settings import load_run_settings
from dmcep.service.store import FILE
from dmcep.service.summary import summarize
from dmcep.workflows import running
from dmcep.workflows.running import run_service

app = typer.Typer(help=__doc__, rich_markup_mode=None)
DMCEP = sys.executable, "-m", "dmcep"


@contextmanager
def scratch() -> Iterator[Path]:
    keep_freed_memory()
    print(cpu_description())
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@app.command()
def page(bundle: Path, line: Path, findings: int = 20_000) -> None:
    from playwright.sync_api import sync_playwright

    with scratch() as home, sync_playwright() as playwright:
        run_service(bundle, str(line), run := home / "run", load_run_settings(line / "run.yaml"))
        while (count := len(summarize(run).findings or ())) < findings:
            _lengthen(run, -(-findings // count))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        start_s, command = time.perf_counter(), [*DMCEP, "review", run, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().split()[1]
                print(f"{count} findings. The server took {time.perf_counter() - start_s:.1f} s.")
                opening_s = []
                for _ in range(3):
                    tab, start_s = browser.new_page(), time.perf_counter()
                    tab.goto(address)
                    tab.wait_for_function(_PICTURED)
                    opening_s.append(time.perf_counter() - start_s)
                start_s = time.perf_counter()
                for _ in range(30):
                    tab.keyboard.press("c")
                    tab.wait_for_function(_PICTURED)
                verdict_ms = (time.perf_counter() - start_s) / 30 * 1000
            finally:
                server.kill()
    print(f"The page opened in {', '.join(f'{x:.2f}' for x in opening_s)} s.")
    print(f"From a key to its saved verdict and the next finding's pictures: {verdict_ms:.0f} ms.")


_PICTURED = """() => [...document.images].filter(x => x.naturalWidth).length == 3
    && !document.getElementById("saving").textContent"""


def _lengthen(run: Path, times: int) -> None:
    """Repeat the run's records further along the line."""
    with closing(sqlite3.connect(run / FILE)) as db, db:
        (count,) = db.execute("SELECT max(id) FROM frames").fetchone()
        laps = [{"by": count * lap, "count": count} for lap in range(1, times)]
        for table, key in ("frames", "id"), ("sightings", "frame"), ("unrecognised", "frame"):
            moved = {key: f"{key} + :by", "sequence": "sequence + :by"}
            if table == "frames":
                moved["name"] = "printf('%06d', sequence + :by)"
            columns = [moved.get(x[1], x[1]) for x in db.execute(f"PRAGMA table_info({table})")]
            query = f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table}"
            db.executemany(f"{query} WHERE {key} <= :count", laps)


@app.command()
def keeping(bundle: Path, line: Path, frames: int = 300, rounds: int = 7) -> None:
    """With raw arrays, so that no decoding hides the cost. It includes the live view's picture."""
    settings, keep, spent_s = load_run_settings(line / "run.yaml"), Inspector._keep, []

    def timed(*arguments: object) -> None:
        start_s = time.thread_time()
        keep(*arguments)
        spent_s.append(time.thread_time() - start_s)

    with scratch() as home:
        _, size = repeated(line, source := home / "source", (".npy", ".npy"), frames)
        fps: dict[bool, list[float]] = {False: [], True: []}
        shares = []
        for turn in range(2 * rounds):
            kept, out = turn % 4 in (1, 2), home / "run"
            shutil.rmtree(out, ignore_errors=True)
            spent_s.clear()
            hook = patch.object(Inspector, "_keep", timed if kept else lambda *_: None)
            with hook, _serving_time() as cpu_s:
                run_service(bundle, str(source), out, settings)
            session = summarize(out, with_findings=False).sessions[0]
            fps[kept].append(frames / (session["ended_s"] - session["started_s"]))
            if kept:
                shares.append(sum(spent_s) / cpu_s[0])
                sizes = [path.stat().st_size for path in (out / FOLDER).iterdir()]
    ratios = sorted(with_ / without for without, with_ in zip(fps[False], fps[True], strict=True))
    print(f"{len(sizes)} of {frames} frames of {size} were kept, at {median(sizes) / 1e3:.0f} kB.")
    print(f"Share of the CPU time: {median(shares):.1%}")
    print(f"FPS without and with: {median(fps[False]):.1f}, {median(fps[True]):.1f}")
    print(f"With / without, by round: {median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})")


@contextmanager
def _serving_time() -> Iterator[list[float]]:
    """The CPU time of the service's loop, without that of loading the model."""
    serve, cpu_s = running.serve, []

    def timed(*arguments: object) -> None:
        start_s = time.process_time()
        serve(*arguments)
        cpu_s.append(time.process_time() - start_s)

    with patch.object(running, "serve", timed):
        yield cpu_s


@app.command()
def scaling(bundle: Path, line: Path, frames: int = 500, trips: int = 4) -> None:
    """Each cluster is confined to its cores, with one worker for each."""
    with scratch() as home:
        repeated(line, source := home / "source", (".jpg", ".png"), frames)
        run_service(bundle, str(source), home / "0", load_run_settings(line / "run.yaml"))
        runs = [home / "0", *(shutil.copytree(home / "0", home / str(n)) for n in range(1, trips))]
        expected, times_s = [x.to_json() for x in summarize(runs[0]).listed], []
        for count in 1, 2:
            cores, out = sorted(os.sched_getaffinity(0))[:count], home / f"on {count}"
            command = [*DMCEP, "reprocess", bundle, *runs, "--out", out, "--ray", "local"]
            start_s = time.perf_counter()
            pinned = ["taskset", "-c", ",".join(map(str, cores)), *command]
            subprocess.run(pinned, check=True, capture_output=True)
            whole_s, summaries = time.perf_counter() - start_s, [*map(summarize, out.iterdir())]
            assert all([x.to_json() for x in each.listed] == expected for each in summaries)
            sessions = [session for each in summaries for session in each.sessions]
            span_s = max(x["ended_s"] for x in sessions) - min(x["started_s"] for x in sessions)
            times_s.append((whole_s, span_s))
            print(f"{count} workers: {whole_s:.1f} s, {span_s:.1f} s from first frame to last")
    whole, span = (one / two for one, two in zip(*times_s, strict=True))
    print(f"{whole:.2f}x as fast, and {span:.2f}x without starting and stopping Ray.")
    print(f"All {trips} trips of {frames} frames have the {len(expected)} findings of `run`.")


if __name__ == "__main__":
    app()
