"""What a run folder holds: one camera's database, or a folder like that for each camera."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dmcep.core.config import parse, read_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_atomic
from dmcep.service.dates import frame_date
from dmcep.service.settings import RunSettings
from dmcep.service.store import FILE, FORMAT, reading

CAMERAS, LISTING = "cameras", "cameras.json"


def is_run(folder: Path) -> bool:
    return (folder / FILE).is_file() or (folder / LISTING).is_file()


def camera_folders(run: Path) -> Mapping[str | None, Path]:
    """By the camera's name, which is None in a run of one `--source`."""
    if settings := listed_settings(run):
        return {camera.name: run / CAMERAS / camera.name for camera in settings.cameras}
    if not is_run(run):
        raise DmcepError(f"{run} has no {FILE}. Give the --out folder of `dmcep run`.")
    check_not_a_camera(run)
    return {None: run}


def check_not_a_camera(folder: Path) -> None:
    """Alone, a camera's folder would give chainages without its offset."""
    parent = folder.resolve().parent
    if parent.name == CAMERAS and (parent.parent / LISTING).is_file():
        raise DmcepError(
            f"{folder} is one camera of a run. Give the run's folder, {parent.parent}."
        )


def listed_settings(run: Path) -> RunSettings | None:
    """Those of the last start, if they had `cameras`."""
    if not (path := run / LISTING).is_file():
        return None
    content = read_json(path, FORMAT, "is damaged. Give the `dmcep run` command again.")
    return parse(RunSettings, content.get("settings"), path)


def write_listing(run: Path, settings: RunSettings) -> None:
    content = {"format": FORMAT, "settings": asdict(settings)}
    write_atomic(run / LISTING, json.dumps(content, default=str, indent=1).encode())


def session_settings(db: sqlite3.Connection, folder: Path) -> RunSettings:
    """Those of the last session, as they hold for this database's camera."""
    stated = db.execute("SELECT settings FROM sessions ORDER BY id DESC").fetchone()
    return parse(RunSettings, json.loads(stated[0]) if stated else {}, folder / FILE)


def stored_inputs(run: Path) -> tuple[str | None, RunSettings]:
    """The source and the settings with which `run_service` inspects the same trip again."""
    folder = next(iter(camera_folders(run).values()))
    with reading(folder) as db:
        settings = listed_settings(run) or session_settings(db, folder)
        sessions: list[Any] = db.execute("SELECT source, started_s FROM sessions").fetchall()
        (time_s,) = db.execute("SELECT max(time_s) FROM frames").fetchone()
    if sessions and not settings.date and not frame_date(time_s):
        settings = replace(settings, date=frame_date(sessions[0]["started_s"]))
    return sessions[-1]["source"] if sessions and not settings.cameras else None, settings
