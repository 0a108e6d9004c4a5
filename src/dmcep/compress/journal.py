"""What a compression run has measured and decided so far, so that it resumes after a kill."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from dmcep.core.errors import DmcepError
from dmcep.core.files import write_json

T = TypeVar("T")
FOLDER, _FILE = "steps", "journal.json"


class Journal:
    """The search is a function of its inputs and its timings. Replaying these repeats it."""

    def __init__(self, out: Path, identity: dict[str, str], resume: bool) -> None:
        self.folder = out / FOLDER
        self._path = self.folder / _FILE
        self._notes: dict[str, Any] = {"identity": identity}
        if resume and self._path.exists():
            self._notes = json.loads(self._path.read_bytes())
            for what, value in identity.items():
                if self._notes["identity"].get(what) != value:
                    raise DmcepError(
                        f"{self.folder} was started with another {what}. Repeat the first "
                        "command with --resume, or leave --resume out to start again."
                    )
        else:
            for step in self.folder.glob("[0-9][0-9]-*"):
                shutil.rmtree(step)
            write_json(self._path, self._notes)

    def remember(self, key: str, measure: Callable[[], T]) -> T:
        """What `measure` gave the first time. It must be plain JSON data."""
        if key not in self._notes:
            self._notes[key] = measure()
            write_json(self._path, self._notes)
        return self._notes[key]  # type: ignore[no-any-return]


def holds_a_run(out: Path) -> bool:
    return (out / FOLDER / _FILE).exists()
