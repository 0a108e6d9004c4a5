"""Starts the service on a run folder, or goes on with the run that is there."""

import fcntl
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.core.parallel import one_opencv_thread
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import device_of
from dmcep.service.evidence import FOLDER, Evidence
from dmcep.service.frames import Source
from dmcep.service.inspection import Inspector
from dmcep.service.ledger import Ledger
from dmcep.service.loop import serve
from dmcep.service.position.logs.loading import load_position_log
from dmcep.service.position.track import inspecting_sessions
from dmcep.service.recorder import Recorder
from dmcep.service.settings import NO_ADVANCE, RunSettings
from dmcep.service.sources.folder import FolderSource
from dmcep.service.sources.opening import is_live, open_source
from dmcep.service.store import FILE, Store, explained
from dmcep.service.summary import overruled_frames
from dmcep.service.systemd import extending_start
from dmcep.tasks import task_of
from dmcep.tasks.base import Task
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import InputSpec, Sensor
from dmcep.workflows.detector import Detector

_LOCK = ".lock"


def run_service(
    bundle: Path,
    source: str,
    out: Path,
    settings: RunSettings,
    follow: bool = False,
    backend: str | None = None,
    threads: int | None = None,
    stop: threading.Event | None = None,
) -> None:
    opened = Bundle(bundle.resolve())  # Through the link once, in case a model update moves it.
    growing = follow or is_live(source)
    _check_settings(settings, opened, growing)
    if not (out / FILE).exists() and (out / FOLDER).exists():
        raise DmcepError(f"{out / FOLDER} is not part of a run. Choose another --out.")
    with extending_start():
        detector = Detector(
            opened.folder, backend, threads, instrument=settings.instrument, throughput=True
        )
    frames = open_source(source, detector.spec.depth is not None, follow, settings.source)
    detector.spec = _with_sensor(detector.task, frames, follow, settings.source.sensor)
    facts: dict[str, Any] = {
        "source": str(Path(source).resolve()) if Path(source).exists() else source,
        "bundle": opened.digest,
        "backend": detector.backend.name,
        "device": device_of(detector.backend.name),
        "settings": json.dumps(asdict(settings), default=str),
        "model": json.dumps(
            {
                "names": opened.manifest.names,
                "variant": detector.backend.variant,
                "sound": settings.sound,
                "normal": asdict(opened.manifest).get("normal"),
            }
        ),
    }
    log.info("Inspecting %s on %s", source, detector.backend.label)
    evidence = Evidence(out, settings.disk_floor_mb)
    with (
        _locked(out),
        explained(out),
        one_opencv_thread(),
        closing((store := Store(out, evidence.give_up_some)).db),
    ):
        _check_same_line(store, facts, out)
        _begin(store, facts, out)
        recorder = Recorder(Ledger(store, frames.live), evidence, settings, growing)
        inspector = Inspector(detector, evidence, settings, opened.manifest.normal)
        serve(frames, inspector, recorder, stop or threading.Event())


def _with_sensor(task: Task, frames: Source, follow: bool, stated: Sensor | None) -> InputSpec:
    if isinstance(frames, FolderSource) and not follow:
        return task.for_source(lambda: SensorSurvey(frames.samples(), stated))
    return task.spec.with_sensor(stated)


def _begin(store: Store, facts: dict[str, Any], out: Path) -> None:
    """With another bundle or other settings, frames that the report overrules are checked again."""
    last = store.db.execute("SELECT bundle, settings FROM sessions ORDER BY id DESC").fetchone()
    if last and tuple(last) != (facts["bundle"], facts["settings"]):
        verdicts = ((cause, row) for row, cause in overruled_frames(out).items())
        store.write("UPDATE frames SET fate = 'unjudged', detail = ? WHERE id = ?", *verdicts)
    bundles = dict(store.db.execute("SELECT id, bundle FROM sessions").fetchall())
    if any(bundles[session] != facts["bundle"] for session in inspecting_sessions(store.db)):
        log.warning(
            "Frames that another bundle has inspected stay as they are. To inspect them with this "
            "one, choose another --out."
        )
    store.begin_session(facts)
    store.commit()


def is_running(run: Path) -> bool:
    try:
        with (run / _LOCK).open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


@contextmanager
def _locked(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    if is_running(run):
        raise DmcepError(f"Another dmcep is writing {run}. Stop it, or choose another --out.")
    with (run / _LOCK).open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _check_settings(settings: RunSettings, bundle: Bundle, growing: bool) -> None:
    names = bundle.manifest.names
    if settings.sound != RunSettings().sound and (unknown := set(settings.sound) - set(names)):
        raise DmcepError(
            f"`sound` names {min(unknown)!r}. Use the bundle's classes: {list(names)}."
        )
    position, own_placing = settings.position, task_of(bundle.manifest.input).own_placing
    advances = position.log or position.metres_per_frame
    if own_placing and advances:
        raise DmcepError(f"{own_placing} Under `position`, state only `start_m` and `direction`.")
    if not own_placing and position.start_m and not advances:
        raise DmcepError(f"With `start_m`, {NO_ADVANCE}")
    # A live log may not have begun. Then its absence is an alarm, and inspection goes on.
    if settings.position.log and not growing:
        load_position_log(Path(settings.position.log))


def _check_same_line(store: Store, facts: dict[str, str], out: Path) -> None:
    """A new bundle may go on with a run. Another source or position would mix two lines."""
    last = store.db.execute("SELECT source, settings FROM sessions ORDER BY id DESC").fetchone()
    if last and last[0] != facts["source"]:
        raise DmcepError(
            f"{out} is the run of {last[0]}. Choose another --out for {facts['source']}."
        )
    if last and json.loads(last[1])["position"] != json.loads(facts["settings"])["position"]:
        raise DmcepError(
            f"{out} was started with another `position`. Choose another --out for a new line, or "
            "correct this one's with `dmcep report --config`."
        )
