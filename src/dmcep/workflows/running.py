"""Starts the service on a run folder, or goes on with the run that is there."""

import copy
import fcntl
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.core.files import make_folder
from dmcep.core.log import log
from dmcep.core.parallel import one_opencv_thread
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import device_of
from dmcep.service.evidence import FOLDER, Evidence
from dmcep.service.frames import Source
from dmcep.service.inspection import Inspector
from dmcep.service.kept_frames import KeptFrames
from dmcep.service.layout import (
    CAMERAS,
    check_not_a_camera,
    is_run,
    listed_settings,
    session_settings,
    write_listing,
)
from dmcep.service.ledger import Ledger
from dmcep.service.loop import serve
from dmcep.service.position.logs.loading import load_position_log
from dmcep.service.position.logs.stored import adopt_log
from dmcep.service.position.track import inspecting_sessions
from dmcep.service.recorder import Recorder
from dmcep.service.settings import NO_ADVANCE, PositionSettings, RunSettings
from dmcep.service.sources.folder import FolderSource
from dmcep.service.sources.opening import is_live, open_source
from dmcep.service.store import Store, explained, reading
from dmcep.service.summary import overruled_frames
from dmcep.service.supervising import run_cameras
from dmcep.service.systemd import extending_start
from dmcep.tasks import task_of
from dmcep.tasks.base import Task
from dmcep.vision.sensor import SensorSurvey
from dmcep.vision.spec import InputSpec, Sensor
from dmcep.workflows.detector import Detector

_LOCK = ".lock"


def run_service(
    bundle: Path,
    source: str | None,
    out: Path,
    settings: RunSettings,
    follow: bool = False,
    backend: str | None = None,
    threads: int | None = None,
    stop: threading.Event | None = None,
    recorded: Path | None = None,
) -> None:
    """Without a `source`, the settings list `cameras`.

    `recorded` is an earlier run of the same trip. Its copy of the position log is then used, and
    no more than `threads` frames are worked on at once, since other trips share the machine.
    """
    opened = Bundle(bundle.resolve())  # Through the link once, in case a model update moves it.
    feeds = _feeds(source, out, settings)
    growing = follow or any(is_live(feed.source) for feed in feeds)
    _check_settings(settings, opened, growing or bool(recorded))
    _check_folder(out, settings)
    with extending_start():
        detector = Detector(
            opened.folder, backend, threads, instrument=settings.instrument, throughput=True
        )
    stop, cores = stop or threading.Event(), threads if recorded else None
    service = _Service(opened, detector, follow, growing, stop, recorded, cores)
    if not settings.cameras:
        frames = service.open(feeds[0])
        with _locked(out), one_opencv_thread():
            service.inspect(feeds[0], frames)
        return
    # On the car, a camera that does not start must not keep the other rails from being inspected.
    sources = [None if growing else service.open(feed) for feed in feeds]
    with _locked(out), one_opencv_thread():
        for feed in feeds:
            make_folder(feed.folder)
            with explained(feed.folder):
                Store(feed.folder).db.close()
        write_listing(out, settings)
        jobs = {
            feed.folder.name: partial(service.inspect, feed, frames)
            for feed, frames in zip(feeds, sources, strict=True)
        }
        run_cameras(jobs, service.stop, retry=growing)


def inspect_frames(
    bundle: Path, detector: Detector, frames: Source, out: Path, settings: RunSettings
) -> None:
    """One session of `run`, on a detector and a source that are already open."""
    service = _Service(Bundle(bundle), detector, False, False, threading.Event())
    with one_opencv_thread():
        service.inspect(_Feed("frames in memory", out, settings), frames)


@dataclass(frozen=True)
class _Feed:
    """One camera's frames, and where their records go."""

    source: str
    folder: Path
    settings: RunSettings


def _feeds(source: str | None, out: Path, settings: RunSettings) -> list[_Feed]:
    if bool(source) == bool(settings.cameras):
        raise DmcepError("Give either --source, or a --config file that lists `cameras`.")
    if source:
        if (video := settings.source.depth_video) and not is_live(source):
            # `reprocess` reads the stored settings in another working directory.
            absolute = replace(settings.source, depth_video=str(Path(video).resolve()))
            settings = replace(settings, source=absolute)
        return [_Feed(source, out, settings)]
    feeds = [
        _Feed(x.source, out / CAMERAS / x.name, settings.for_camera(x)) for x in settings.cameras
    ]
    origins = [(feed.source, feed.settings.source.options) for feed in feeds]
    for index, origin in enumerate(origins):
        if origin in origins[:index]:
            raise DmcepError(f"Two of `cameras` read {origin[0]}. Give each its own `source`.")
    return feeds


@dataclass(frozen=True)
class _Service:
    """What all cameras share."""

    bundle: Bundle
    detector: Detector
    follow: bool
    growing: bool
    stop: threading.Event
    recorded: Path | None = None
    cores: int | None = None

    def open(self, feed: _Feed) -> Source:
        with_depth = self.detector.spec.depth is not None
        frames = open_source(feed.source, with_depth, self.follow, feed.settings.source)
        if self.detector.camera:
            frames.allocate = self.detector.camera.backend.empty
        return frames

    def inspect(self, feed: _Feed, frames: Source | None) -> None:
        """One session. Without `frames` it opens them, and a failure to is stored as an alarm."""
        out, settings, facts = feed.folder, feed.settings, self._facts(feed)
        evidence = Evidence(out, settings.disk_floor_mb)
        room_mb = settings.kept_frames_mb / (len(settings.cameras) or 1)
        kept = KeptFrames(out, room_mb, settings.disk_floor_mb)

        def make_room() -> bool:
            return kept.give_up_some() or evidence.give_up_some()

        with explained(out), closing((store := Store(out, make_room)).db):
            try:
                frames = frames or self.open(feed)
            except DmcepError as error:
                store.alarm("stopped", str(error))
                store.commit()
                raise
            detector = copy.copy(self.detector)  # The same engine, for this camera's sensor.
            detector.spec = _with_sensor(detector.task, frames, self.follow, settings.source.sensor)
            log.info("Inspecting %s on %s", feed.source, detector.backend.label)
            _check_same_line(store, facts, settings, out)
            recording = self._adopt_log(store, feed, self.recorded) if self.recorded else settings
            _begin(store, facts, out)
            recorder = Recorder(Ledger(store, frames.live), evidence, recording, self.growing)
            inspector = Inspector(detector, evidence, settings, self.bundle.manifest.normal, kept)
            serve(frames, inspector, recorder, self.stop, self.cores)

    def _adopt_log(self, store: Store, feed: _Feed, recorded: Path) -> RunSettings:
        """Gives the settings for a recorder that leaves the log's file alone."""
        folder = recorded / CAMERAS / feed.folder.name if feed.settings.cameras else recorded
        with reading(folder) as db:
            adopt_log(store, db)
        return replace(feed.settings, position=PositionSettings(), cameras=())

    def _facts(self, feed: _Feed) -> dict[str, Any]:
        backend, manifest, path = self.detector.backend, self.bundle.manifest, Path(feed.source)
        return {
            "source": str(path.resolve()) if path.exists() else feed.source,
            "bundle": self.bundle.digest,
            "backend": backend.name,
            "device": device_of(backend.name),
            "settings": json.dumps(asdict(feed.settings), default=str),
            "model": json.dumps(
                {
                    "names": manifest.names,
                    "variant": backend.variant,
                    "sound": feed.settings.sound,
                    "normal": asdict(manifest).get("normal"),
                }
            ),
        }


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


def _check_folder(out: Path, settings: RunSettings) -> None:
    check_not_a_camera(out)
    if not is_run(out):
        if (out / FOLDER).exists():
            raise DmcepError(f"{out / FOLDER} is not part of a run. Choose another --out.")
        return
    before = listed_settings(out)
    if _mounting(before) != _mounting(settings):
        raise DmcepError(
            f"{out} was started with other `cameras`. Choose another --out, or correct a camera's "
            "rail or offsets with `dmcep report --config`."
        )
    if before:
        _check_same_position(before, settings, out)


def _mounting(settings: RunSettings | None) -> dict[str, tuple[object, ...]]:
    return {
        x.name: (x.source, x.rail, x.along_m, x.across_m, x.mirrored, x.ahead, x.frame_length_m)
        for x in (settings.cameras if settings else ())
    }


def _check_same_line(store: Store, facts: dict[str, str], settings: RunSettings, out: Path) -> None:
    """A new bundle may go on with a run. Another source or position would mix two lines."""
    last = store.db.execute("SELECT source FROM sessions ORDER BY id DESC").fetchone()
    if last and last[0] != facts["source"]:
        raise DmcepError(
            f"{out} is the run of {last[0]}. Choose another --out for {facts['source']}."
        )
    if last:
        _check_same_position(session_settings(store.db, out), settings, out)


def _check_same_position(before: RunSettings, settings: RunSettings, out: Path) -> None:
    if before.position != settings.position:
        raise DmcepError(
            f"{out} was started with another `position`. Choose another --out for a new line, or "
            "correct this one's with `dmcep report --config`."
        )
