"""Inspects recorded trips again with another bundle, here or on a cluster."""

import sqlite3
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.machine import keep_freed_memory
from dmcep.runtime.bundle import Bundle
from dmcep.service.frames import GONE, SourceFrame
from dmcep.service.layout import camera_folders, is_run, stored_inputs
from dmcep.service.ledger import saved_again
from dmcep.service.report import alarm_lines, summary_lines
from dmcep.service.settings import RunSettings
from dmcep.service.sources.folder import file_stamp
from dmcep.service.sources.opening import is_live, open_source
from dmcep.service.store import FILE, reading
from dmcep.service.summary import summarize
from dmcep.workflows import cluster
from dmcep.workflows.running import is_running, run_service


@dataclass(frozen=True)
class Trip:
    """One job. Its paths are absolute, and must be the same on every machine."""

    run: Path
    out: Path
    bundle: Path
    backend: str | None
    threads: int | None


def reprocess(
    bundle: Path,
    runs: Sequence[Path],
    out: Path,
    ray: str | None = None,
    backend: str | None = None,
    threads: int | None = None,
    gpus: float = 0,
) -> Iterator[tuple[Trip, list[str] | DmcepError]]:
    """Each trip as it ends, with its summary or the reason why it was refused."""
    folder, threads = Bundle(bundle.resolve()).folder, threads or (1 if ray else None)
    sources = list(dict.fromkeys(run.resolve() for run in runs))
    outs = [out.resolve() / name for name in _names(sources)]
    for run in sources:
        camera_folders(run)  # A mistyped name is refused before any work.
        if clash := next((x for x in outs if x == run or run in x.parents), None):
            raise DmcepError(f"{clash} would be written into the run {run}. Choose another --out.")
    trips = [Trip(*each, folder, backend, threads) for each in zip(sources, outs, strict=True)]
    if not ray:
        yield from ((trip, inspect_again(trip)) for trip in trips)
        return
    # The longest go first, so that no worker is left with one when the others are done.
    trips.sort(key=lambda trip: -_stored_bytes(trip.run))
    yield from cluster.map_unordered(ray, inspect_again, trips, threads or 1, gpus)


def _names(runs: list[Path]) -> list[str]:
    """Each run's own name, after as many of its parents' as tell it from the others."""
    names = {run: run.name for run in runs}
    for depth in range(2, max(len(run.parts) for run in runs)):
        counts = Counter(names.values())
        names |= {x: "-".join(x.parts[1:][-depth:]) for x in runs if counts[names[x]] > 1}
    return [*names.values()]


def _stored_bytes(run: Path) -> int:
    return sum((folder / FILE).stat().st_size for folder in camera_folders(run).values())


def inspect_again(trip: Trip) -> list[str] | DmcepError:
    """A refusal is returned, so that one bad trip does not stop the others."""
    keep_freed_memory()
    stop = threading.Event()
    # Ctrl-C and Ray raise in the main thread, where they could cut a frame's record in two.
    with ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(_inspect, trip, stop).result()
        except (DmcepError, OSError) as error:
            return DmcepError(str(error))
        finally:
            stop.set()


def _inspect(trip: Trip, stop: threading.Event) -> list[str]:
    if is_running(trip.run):
        raise DmcepError("It is still being recorded. Wait until it has ended.")
    (source, settings), bundle = stored_inputs(trip.run), Bundle(trip.bundle)
    folders, with_depth = camera_folders(trip.run), bundle.manifest.input.depth is not None
    for camera in settings.cameras:
        _check_frames(folders[camera.name], camera.source, settings.for_camera(camera), with_depth)
    if not settings.cameras:
        _check_frames(trip.run, source or "", settings, with_depth)
    if is_run(trip.out) and any(
        session["bundle"] != bundle.digest
        for session in summarize(trip.out, with_findings=False).sessions
    ):
        raise DmcepError(f"{trip.out} was made with another bundle. Choose another --out.")
    options = trip.backend, trip.threads, stop
    run_service(trip.bundle, source, trip.out, settings, False, *options, recorded=trip.run)
    summary = summarize(trip.out)
    if summary.missed and not summary.inspected:
        raise DmcepError(" ".join(["No frame could be inspected.", *alarm_lines(summary)]))
    return [*summary_lines(summary), *alarm_lines(summary)]


def _check_frames(folder: Path, source: str, settings: RunSettings, with_depth: bool) -> None:
    """With frames missing or replaced, the new run would be of other track, or misplace it."""
    if is_live(source):
        raise DmcepError(f"Its frames came from the live camera {source}, and were not recorded.")
    remedy = "Put the trip's frames back there."
    if not Path(source).exists():
        raise DmcepError(f"Its frames are gone: {source} does not exist. {remedy}")
    with reading(folder) as db:
        query = "SELECT name, stamp, depth_stamp, thumbnail FROM frames WHERE fate IN (?, ?)"
        rows = db.execute(query, ("inspected", "unjudged")).fetchall()
    if Path(source).is_file():
        gone = [row for row in rows if row["stamp"] not in ("", file_stamp(Path(source)))]
    else:
        listed = open_source(source, with_depth, False, settings.source).listed()
        frames = {frame.name: frame for frame in listed}
        gone = [row for row in rows if not _is_there(row, frames.get(row["name"]), with_depth)]
    if gone:
        raise DmcepError(
            f"{len(gone)} of its {len(rows)} frames are gone from {source} or have been replaced, "
            f"such as {gone[0]['name']}. {remedy}"
        )


def _is_there(row: sqlite3.Row, frame: SourceFrame | None, with_depth: bool) -> bool:
    image, depth = frame.stamps() if frame else ("", "")
    if not frame or not image or (with_depth and row["depth_stamp"] and not depth):
        return False
    return row["stamp"] in ("", GONE, image) or saved_again(row, frame)
