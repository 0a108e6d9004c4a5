"""The summary of a run: every frame's status, the gaps, the findings and the alarms."""

import json
import math
import sqlite3
from collections import Counter
from pathlib import Path

import numpy as np

from dmcep.service.models import checks_off, read_models, sound_alarms
from dmcep.service.pooled import pool_frames
from dmcep.service.position.alignment import Alignment, align
from dmcep.service.position.fasteners import count_fasteners, find_looks
from dmcep.service.position.findings import Sightings, objects
from dmcep.service.position.gaps import metres
from dmcep.service.position.track import Track, read_track
from dmcep.service.results import Alarm, Finding, Summary
from dmcep.service.settings import PositionSettings
from dmcep.service.store import reading
from dmcep.tasks import task_of_run
from dmcep.tasks.track.health import DISAGREE, LEARNED_CAUSES
from dmcep.tasks.track.inspection import NO_FASTENERS, ZOOMED

_ALARMING_OFFSET = 0.002
"""A share of the frame's width: 4 pixels in 2048."""
_UNUSUAL = (
    " They differ from the frames that the model was validated on. Check the camera. If they are "
    "as they should be, add some to `train` and `val`, and make the bundle again."
)
_REMEDIES = dict.fromkeys((*LEARNED_CAUSES, ZOOMED), _UNUSUAL) | {
    DISAGREE: " Check that the cameras are aligned, in focus and in step, and the lens is clear.",
    NO_FASTENERS: " The report shows the places. Snow, leaves or ballast may cover them.",
}


def summarize(
    run: Path, position: PositionSettings | None = None, with_findings: bool = True
) -> Summary:
    """`position` takes the place of the one that the run was started with."""
    with reading(run) as db:
        sessions = [dict(row) for row in db.execute("SELECT * FROM sessions")]
        track, models = read_track(db, run, position), read_models(db, run)
        frames, pooled = track.frames, pool_frames(db, track, models)
        causes = [pooled.causes.get(index) or _cause(row) for index, row in enumerate(frames)]
        by_session = {session: model.pattern for session, model in models.items()}
        patterns = [
            (pattern := by_session.get(row["session"])) and pattern.in_strip(record.get("tile"))
            for row, record in zip(frames, pooled.records, strict=True)
        ]
        aligned = align(track, pooled.records, patterns)
        rows = {row["id"]: index for index, row in enumerate(frames) if row["fate"] == "inspected"}
        blind = [
            (rows[x[0]], x[1], x[2]) for x in db.execute("SELECT * FROM blind") if x[0] in rows
        ]
        findings, sound = _findings(db, track, aligned) if with_findings else (None, {})
        fasteners, unrecognised = None, list[Finding]()
        if with_findings and any(patterns):
            looks = [*find_looks(db, track, pooled.records, patterns, causes, aligned)]
            fasteners, unrecognised = count_fasteners(looks, track, causes, aligned)
        alarms = [Alarm(**row) for row in db.execute("SELECT * FROM alarms ORDER BY first_s")]
        telemetry = db.execute("SELECT * FROM telemetry ORDER BY rowid DESC LIMIT 1").fetchone()

    counts = Counter("unjudged" if i in pooled.causes else x["fate"] for i, x in enumerate(frames))
    task = task_of_run(any(row["length_m"] for row in frames))
    missing = [*track.gaps(causes), *track.gaps_within(blind, task.blind_cause)]
    return Summary(
        statuses=dict(counts),
        position=track.position,
        findings=findings,
        sound=sound,
        fasteners=fasteners,
        unrecognised=unrecognised,
        gaps=sorted(missing, key=lambda gap: gap.first_number),
        alarms=[
            *alarms,
            *(sound_alarms(models, track.settings) if "fasteners" in task.checks else []),
            *_frame_alarms(frames, causes, pooled.offset_px),
            *track.alarms,
            *aligned.alarms,
        ],
        checks_off=checks_off(models, task),
        offset_px=pooled.offset_px,
        telemetry=telemetry and {**telemetry, "board": json.loads(telemetry["board"] or "null")},
        sessions=[{k: v for k, v in x.items() if k not in ("settings", "model")} for x in sessions],
        inspected_with=[*models],
    )


def overruled_frames(run: Path) -> dict[int, str]:
    """The frames stored as inspected that the summary calls unjudged: their ids, and the cause."""
    with reading(run) as db:
        track = read_track(db, run, None)
        causes = pool_frames(db, track, read_models(db, run)).causes
    rows = ((track.frames[index], cause) for index, cause in causes.items())
    return {row["id"]: cause for row, cause in rows if row["fate"] == "inspected"}


def _cause(frame: sqlite3.Row) -> str | None:
    return {"inspected": None, "unjudged": frame["detail"]}.get(frame["fate"], frame["fate"])


def _findings(
    db: sqlite3.Connection, track: Track, aligned: Alignment
) -> tuple[list[Finding], dict[str, int]]:
    frames = track.frames
    rows = db.execute("SELECT * FROM sightings ORDER BY frame, rowid").fetchall()
    index = np.searchsorted([row["id"] for row in frames], [row["frame"] for row in rows])
    numbers = np.array([row[2:7] for row in rows], float).reshape(-1, 5)
    seen = Sightings(index, [row["name"] for row in rows], numbers[:, 0], numbers[:, 1:])
    listed, sound = [], Counter[str]()
    for group in objects(seen, aligned.places, track.ahead, aligned.stretches):
        best, chainage_m = group[0]
        row = rows[best]
        if row["name"] in track.settings.sound:
            sound[row["name"]] += 1
            continue
        listed.append(
            Finding(
                name=row["name"],
                score=row["score"],
                chainage_m=metres(chainage_m),
                frame=frames[index[best]]["name"],
                frame_number=int(track.places.numbers[index[best]]),
                box=list(row[3:7]),
                sightings=len(group),
                evidence=row["evidence"],
                zone=row["zone"],
                side=row["side"],
            )
        )
    return listed, dict(sound)


def _frame_alarms(
    frames: list[sqlite3.Row], causes: list[str | None], offset_px: list[float] | None
) -> list[Alarm]:
    latest = dict(zip(causes, frames, strict=True))
    alarms = []
    for cause, count in Counter(filter(None, causes)).items():
        name, detail = latest[cause]["name"], latest[cause]["detail"]
        ending = "." if detail in ("", cause, DISAGREE) else f": {detail}"
        message = f"Frames missed: {count}. The last was {name}{ending}{_REMEDIES.get(cause, '')}"
        alarms.append(Alarm(cause, message))
    width_px = max((row["width_px"] or 0 for row in frames), default=0)
    if offset_px and math.hypot(*offset_px) > max(_ALARMING_OFFSET * width_px, 1.5):
        right, down = offset_px
        message = (
            f"Depth lies {right:g} px right of the image and {down:g} px below it. Add "
            f"[{-round(right)}, {-round(down)}] to `source.depth_shift_px`, or align the cameras."
        )
        alarms.append(Alarm("registration", message))
    return alarms
