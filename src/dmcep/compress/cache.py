"""Pass results and timings, stored by all that went into them, so that no work is done twice."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dmcep.core.files import sha256, write_json

FOLDER, _FILE = "steps", "journal.json"


class Cache:
    """The search is a function of its inputs and its timings, so replaying them resumes it."""

    def __init__(self, out: Path, *inputs: object) -> None:
        self.folder, self.root = out / FOLDER, key_of(*inputs)
        self._path = self.folder / _FILE
        self._values: dict[str, Any] = (
            json.loads(self._path.read_bytes()) if holds_a_run(out) else {}
        )
        write_json(self._path, self._values)
        # Hidden until this run uses them, so that `steps/*` never shows another recipe's bundles.
        for step in list(self.folder.glob("[0-9][0-9]-*")):
            if key := re.search(r"-[0-9a-f]{16}$", step.name):
                step.rename(self.folder / f".unused{key[0]}")
            else:
                shutil.rmtree(step)

    def folder_for(self, title: str, key: str) -> Path:
        folder = self.folder / f"{title}-{key}"
        if (unused := self.folder / f".unused-{key}").exists():
            unused.rename(folder)
        return next(self.folder.glob(f"*-{key}"), folder)

    def remember[T](self, key: str, measure: Callable[[], T], again: bool = False) -> T:
        """What `measure` gave the first time. It must be plain JSON data."""
        if (key := f"{self.root} {key}") not in self._values or again:
            self._values[key] = measure()
            write_json(self._path, self._values)
        return self._values[key]  # type: ignore[no-any-return]


def key_of(*inputs: object) -> str:
    return sha256(repr(inputs).encode())[:16]


def holds_a_run(out: Path) -> bool:
    return (out / FOLDER / _FILE).exists()
