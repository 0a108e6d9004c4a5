"""What a run knows of its models, and which checks they could not make."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path

from dmcep.core.config import parse
from dmcep.service.position.track import inspecting_sessions
from dmcep.service.results import Alarm
from dmcep.service.settings import RunSettings
from dmcep.service.store import FILE
from dmcep.tasks.base import Task
from dmcep.tasks.track.fasteners import Pattern
from dmcep.tasks.track.health import LEAST_FRAMES
from dmcep.tasks.track.inspection import pattern_in_use
from dmcep.tasks.track.normal import Normal

_NO_NORMAL = (
    "The bundle does not say what normal frames look like. So frames were not checked for blur, a "
    "turned camera, a wrong relief, or gray and depth that do not belong together, and hidden "
    "fasteners are not listed. To add these checks, make the bundle again with --data "
    f"(`dmcep export`, `compress` or `import`), from a set whose `val` has {LEAST_FRAMES} frames "
    "or more."
)
_NOT_SOUND = (
    "Fasteners are not accounted for, so a hidden one is not listed. If {!r} is a sound fastener, "
    "and each frame shows one, name it under `sound` in --config."
)


@dataclass(frozen=True)
class Model:
    """A session's `model`. Runs of formats 1 and 2 have none of it."""

    names: tuple[str, ...] = ()
    sound: tuple[str, ...] = ()
    normal: Normal | None = None
    variant: str | None = None

    @property
    def pattern(self) -> Pattern | None:
        return pattern_in_use(self.normal, self.sound)


def read_models(db: sqlite3.Connection, run: Path) -> dict[int, Model]:
    """By session, for those that judged a frame."""
    inspecting = inspecting_sessions(db)
    return {
        session: parse(Model, json.loads(text or "{}"), run / FILE)
        for session, text in db.execute("SELECT id, model FROM sessions ORDER BY id")
        if session in inspecting
    }


def checks_off(models: dict[int, Model], task: type[Task]) -> dict[str, str]:
    off = {}
    for model in models.values():
        if not model.normal and "normal" in task.checks:
            off["normal"] = _NO_NORMAL
        elif model.normal and model.normal.fasteners and not model.pattern:
            off["fasteners"] = _NOT_SOUND.format(model.normal.fasteners.regular)
        elif not model.pattern:
            off["fasteners"] = task.no_fastener_check
    return off


def sound_alarms(models: dict[int, Model], settings: RunSettings) -> list[Alarm]:
    """Only the default can name a class that the model lacks: `run` refuses any other."""
    for model in models.values():
        if model.names and settings.sound and not set(settings.sound) & set(model.names):
            pattern = model.normal.fasteners if model.normal else None
            guess = pattern.regular if pattern and pattern.distinctive else "NAME"
            message = (
                f"The model has no class {settings.sound[0]!r}, so every object is listed as a "
                f"defect. Name its sound class in --config, as `sound: [{guess}]`, or write "
                f"`sound: []` if it has none. Its classes are: {', '.join(model.names)}."
            )
            return [Alarm("sound", message)]
    return []
