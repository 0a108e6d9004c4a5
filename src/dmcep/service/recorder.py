"""Keeps the store up to date, and raises the alarms that only a running service can see."""

import json
import time
from dataclasses import asdict
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.log import log
from dmcep.jetson.board import this_board
from dmcep.jetson.telemetry import read_telemetry
from dmcep.service.evidence import Evidence
from dmcep.service.frames import Outcome
from dmcep.service.ledger import Entry, Ledger
from dmcep.service.position.logs.stored import LogCopier
from dmcep.service.settings import RunSettings
from dmcep.service.systemd import notify_systemd

_COMMIT_S, _TELEMETRY_S, _LOG_S = 0.25, 5, 30
_MOST_FAILURES = 20
"""After so many in a row the backend is taken for dead, and a restart may cure that."""


class Recorder:
    def __init__(
        self, ledger: Ledger, evidence: Evidence, settings: RunSettings, growing: bool
    ) -> None:
        """With `growing`, the position log is still being written."""
        self.ledger, self.store, self.settings = ledger, ledger.store, settings
        self.evidence = evidence
        path = settings.position.log
        self._positions = LogCopier(self.store, Path(path), growing) if path else None
        self._committed = self._sampled = self._logged = self._last_frame = time.monotonic()
        self._frames = self._sampled_frames = self._failures = 0
        self._failure = ""
        self._raised: set[str] = set()
        self._stalled, self._over_current = False, read_telemetry().over_current_events

    def record(self, entry: Entry, outcome: Outcome) -> None:
        self.ledger.record(entry, outcome)
        self._frames += 1
        self._last_frame, self._stalled = time.monotonic(), False
        if any(not x.evidence and x.name not in self.settings.sound for x in outcome.sightings):
            self._alarm("disk floor", "The disk is nearly full, so findings lack their pictures.")
        if outcome.stamp or outcome.status == "failed":
            self._failures = 0 if outcome.stamp else self._failures + 1
            self._failure = outcome.detail

    def tick(self, idle: bool) -> None:
        if self._failures >= _MOST_FAILURES:
            raise DmcepError(
                f"The backend failed on {self._failures} frames in a row ({self._failure}). "
                "Run `dmcep doctor`, and give the command again to go on."
            )
        now = time.monotonic()
        if idle and now - self._last_frame > self.settings.source.stall_s and not self._stalled:
            self._stalled = True
            self._alarm("stalled", f"No frame came for {self.settings.source.stall_s:g} s or more.")
        if now - self._sampled > _TELEMETRY_S:
            self._sample(now)
        if now - self._logged > _LOG_S:
            self._logged = now
            log.info("%d frames since the start", self._frames)
        if self._positions and now > self._positions.due_s:
            self._copy_positions()
        self.commit_if_due()

    def commit_if_due(self) -> None:
        if time.monotonic() - self._committed > _COMMIT_S:
            self._commit()
            notify_systemd("WATCHDOG=1")

    def close(self, error: str | None) -> None:
        if error:
            self._alarm("stopped", error)
        self._sample(time.monotonic())
        self._copy_positions()
        self.store.end_session()
        self._commit()

    def _commit(self) -> None:
        self.evidence.sync()  # A record must not outlast the pictures that it names.
        self.store.commit()
        self._committed = time.monotonic()

    def _alarm(self, kind: str, message: str) -> None:
        if kind not in self._raised and kind != "stopped":
            log.warning("Alarm: %s", message)
        self._raised.add(kind)
        self.store.alarm(kind, message)

    def _sample(self, now: float) -> None:
        fps = (self._frames - self._sampled_frames) / max(now - self._sampled, 1e-3)
        self._sampled, self._sampled_frames, state = now, self._frames, None
        if board := this_board():
            reading = read_telemetry()
            state = {"power_mode": board.power_mode, **asdict(reading)}
            causes = [*reading.throttled_by]
            causes += ["over-current"] * (reading.over_current_events > self._over_current)
            self._over_current = reading.over_current_events
            if causes:
                self._alarm("throttled", f"The board slowed itself down: {', '.join(causes)}.")
        row = time.time(), self.store.session, fps, state and json.dumps(state)
        self.store.write("INSERT INTO telemetry VALUES (?, ?, ?, ?)", row)

    def _copy_positions(self) -> None:
        try:
            if self._positions:
                self._positions.copy()
        except (DmcepError, OSError) as error:
            self._alarm("position log", str(error))
