"""The run as the page shows it, read again while the run goes on."""

import json
import threading
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dmcep.review.classes import class_names
from dmcep.service.layout import camera_folders
from dmcep.service.results import Finding, Summary
from dmcep.service.settings import Corrections
from dmcep.service.store import reading
from dmcep.service.summary import summarize
from dmcep.workflows.running import is_running

_EVERY_S, _MOST_LOAD = 1.0, 0.2
"""A long run takes seconds to summarize, and the car's cores are needed for inspecting."""


@dataclass(frozen=True)
class Snapshot:
    summary: Summary
    running: bool
    time_s: float
    classes: list[str]
    findings: dict[str, Finding]
    """Under each of their ids."""
    listing: bytes
    """The findings and classes as the page takes them, in JSON."""

    @cached_property
    def version(self) -> int:
        return zlib.crc32(self.listing)


class Snapshots:
    def __init__(self, run: Path, corrections: Corrections | None) -> None:
        self.run, self.corrections, self._lock = run, corrections, threading.Lock()
        self._read()

    def latest(self) -> Snapshot:
        """The last one read. It never waits."""
        return self._latest

    def refresh(self) -> Snapshot:
        if time.monotonic() > self._due_s and self._lock.acquire(blocking=False):
            try:
                if self._latest.running or self._sessions != self._count_sessions():
                    self._read()
            finally:
                self._lock.release()
        return self._latest

    def _read(self) -> None:
        start_s, sessions, running = time.monotonic(), self._count_sessions(), is_running(self.run)
        summary = summarize(self.run, self.corrections)
        findings = {key: each for each in summary.listed for key in each.ids}
        classes, rows = class_names(self.run), [_row(each) for each in summary.listed]
        content = {"name": self.run.resolve().name, "classes": classes, "findings": rows}
        listing = json.dumps(content, separators=(",", ":")).encode()
        self._latest = Snapshot(summary, running, time.time(), classes, findings, listing)
        self._sessions = sessions
        self._due_s = start_s + max(_EVERY_S, (time.monotonic() - start_s) / _MOST_LOAD)

    def _count_sessions(self) -> int:
        count = 0
        for folder in camera_folders(self.run).values():
            with reading(folder) as db:
                count += db.execute("SELECT count(*) FROM sessions").fetchone()[0]
        return count


def _row(finding: Finding) -> dict[str, Any]:
    keys = "ids name score chainage_m priority frame camera rail rail_side zone side"
    return {key: x for key in keys.split() if (x := getattr(finding, key)) is not None}
