"""The summary of a run: every frame's status, the gaps, the findings and the alarms."""

import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.service.combining import combined, listed_once
from dmcep.service.describing import Describer, Spot
from dmcep.service.layout import camera_folders, listed_settings, session_settings
from dmcep.service.models import Model, checks_off, read_models, sound_alarms
from dmcep.service.pooled import Pooled, pool_frames, tile_width_px
from dmcep.service.position import spans
from dmcep.service.position.alignment import Alignment, align
from dmcep.service.position.cameras import Camera, read_tracks
from dmcep.service.position.fasteners import Look, count_fasteners, find_looks
from dmcep.service.position.findings import Sightings, objects
from dmcep.service.position.gaps import CAR_WENT_ON, metres
from dmcep.service.position.track import Track, read_track
from dmcep.service.priority import misnamed, prioritized
from dmcep.service.results import Alarm, Coverage, Finding, Gap, Summary
from dmcep.service.settings import CameraSettings, Corrections, PrioritySettings, RunSettings
from dmcep.service.store import reading
from dmcep.service.verdicts import read_verdicts, verdict_of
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
    run: Path, corrections: Corrections | None = None, with_findings: bool = True
) -> Summary:
    folders, corrections = camera_folders(run), corrections or Corrections()
    with ExitStack() as stack:
        dbs = {name: stack.enter_context(reading(folder)) for name, folder in folders.items()}
        settings = corrections.applied_to(listed_settings(run) or session_settings(dbs[None], run))
        reread_log = corrections.position is not None
        cameras = [
            Camera(dbs[name], folders[name], mount, settings.for_camera(mount).position, reread_log)
            for name, mount in _mounts(run, [*folders], settings).items()
        ]
        parts = [
            _of_camera(run, camera, track, settings, with_findings)
            for camera, track in zip(cameras, read_tracks(cameras), strict=True)
        ]
    summary = parts[0]
    if None not in folders:
        summary = combined(parts, {str(part.coverage[0].camera): part for part in parts})
    names = frozenset().union(*(each.names for each in summary.coverage))
    summary = replace(summary, alarms=[*summary.alarms, *misnamed(settings.priority, names)])
    return _ranked(run, summary, settings) if with_findings else summary


def _mounts(
    run: Path, names: list[str | None], settings: RunSettings
) -> dict[str | None, CameraSettings | None]:
    """A run of one `--source` can be told its rail afterwards, by a list of one camera."""
    if names == [None] and len(settings.cameras) < 2:
        return {None: next(iter(settings.cameras), None)}
    if set(names) != {camera.name for camera in settings.cameras}:
        has = "one camera" if None in names else f"the cameras {', '.join(map(str, names))}"
        raise DmcepError(f"{run} has {has}. List just those under `cameras`, or leave that out.")
    return {camera.name: camera for camera in settings.cameras}


def _ranked(run: Path, summary: Summary, settings: RunSettings) -> Summary:
    """With each finding's verdict and priority."""
    verdicts, found, unrecognised = read_verdicts(run), summary.findings or [], summary.unrecognised
    if summary.cameras:
        found, unrecognised = listed_once(found), listed_once(unrecognised)

    def reviewed(each: Finding) -> Finding:
        verdict = verdict_of(verdicts, each.ids)
        return replace(each, verdict=verdict) if verdict else each

    listed = [reviewed(each) for each in (*found, *unrecognised)]
    listed = prioritized(listed, settings.priority, summary.coverage, settings.sound)
    return replace(
        summary,
        findings=listed[: len(found)],
        unrecognised=listed[len(found) :],
        example_priorities=settings.priority == PrioritySettings(),
    )


def _of_camera(
    run: Path, camera: Camera, track: Track, settings: RunSettings, with_findings: bool
) -> Summary:
    db, mount, frames = camera.db, camera.mount, track.frames
    sessions = [dict(row) for row in db.execute("SELECT * FROM sessions")]
    models = read_models(db, camera.folder)
    pooled = pool_frames(db, track, models)
    causes = [pooled.causes.get(index) or _cause(row) for index, row in enumerate(frames)]
    by_session = {session: model.pattern for session, model in models.items()}
    tiles = [record.get("tile") for record in pooled.records]
    patterns = [
        (pattern := by_session.get(row["session"])) and pattern.in_strip(tile)
        for row, tile in zip(frames, tiles, strict=True)
    ]
    aligned = align(track, pooled.records, patterns)
    started_s = {each["id"]: each["started_s"] for each in sessions}
    describer = Describer(run, camera.folder, track, settings, mount, patterns, tiles, started_s)
    findings, sound = _findings(db, describer, aligned) if with_findings else (None, {})
    fasteners, unrecognised = None, list[Finding]()
    if with_findings and any(patterns):
        looks = [*find_looks(db, track, pooled.records, patterns, causes, aligned)]
        fasteners, groups = count_fasteners(looks, track, aligned)
        unrecognised = [*describer.located([*_unrecognised(looks, groups, causes, describer)])]

    rows = {row["id"]: index for index, row in enumerate(frames) if row["fate"] == "inspected"}
    blind = [(rows[x[0]], x[1], x[2]) for x in db.execute("SELECT * FROM blind") if x[0] in rows]
    task = task_of_run(track.has_strips)
    uncoupled = track.gaps_within(blind, task.blind_cause)
    missing = sorted([*track.gaps(causes), *uncoupled], key=lambda gap: gap.first_number)
    alarms = [
        *(Alarm(**row) for row in db.execute("SELECT * FROM alarms ORDER BY first_s")),
        *(sound_alarms(models, track.settings) if "fasteners" in task.checks else []),
        *_frame_alarms(frames, causes, pooled),
        *track.alarms,
        *aligned.alarms,
    ]
    if mount and not frames:
        missing = [_whole_trip(track)]
        alarms.append(Alarm("no frames", f"Nothing came from {mount.source}."))
    if mount:
        missing = [replace(gap, camera=mount.name, rail=mount.rail) for gap in missing]
        alarms = [replace(alarm, camera=mount.name) for alarm in alarms]
        sessions = [each | {"camera": mount.name} for each in sessions]
    counts = Counter("unjudged" if i in pooled.causes else x["fate"] for i, x in enumerate(frames))
    telemetry = db.execute("SELECT * FROM telemetry ORDER BY rowid DESC LIMIT 1").fetchone()
    return Summary(
        statuses=dict(counts),
        position=track.position,
        findings=findings,
        sound=sound,
        fasteners=fasteners,
        unrecognised=unrecognised,
        gaps=missing,
        alarms=alarms,
        checks_off=checks_off(models, task),
        offset_px=pooled.offset_px,
        telemetry=telemetry and {**telemetry, "board": json.loads(telemetry["board"] or "null")},
        sessions=[{k: v for k, v in x.items() if k not in ("settings", "model")} for x in sessions],
        inspected_with=[*models],
        coverage=[_coverage(describer, aligned, causes, uncoupled, [*models.values()])],
    )


def _whole_trip(track: Track) -> Gap:
    from_m, to_m = track.places.beyond_m
    span_m = metres(from_m), metres(to_m), metres(abs(to_m - from_m))
    return Gap("", "", 0, 0, *span_m, {CAR_WENT_ON: 0})


def _coverage(
    describer: Describer,
    aligned: Alignment,
    causes: Sequence[str | None],
    uncoupled: Sequence[Gap],
    models: Sequence[Model],
) -> Coverage:
    track, mount, places = describer.track, describer.mount, aligned.places
    inspected_m = spans.joined(places.edges_m[np.array([not x for x in causes], bool)])
    holes_m = np.array([(gap.from_m, gap.to_m) for gap in uncoupled], float).reshape(-1, 2)
    names = [frozenset(model.names) for model in models if model.names]
    dates = {describer.date(row) for row in (*track.frames[:1], *track.frames[-1:])}
    return Coverage(
        run=describer.run,
        line=describer.settings.line,
        camera=mount.name if mount else None,
        rail=mount.rail if mount else None,
        dates=sorted(filter(None, dates)),
        inspected_m=spans.without(inspected_m, holes_m),
        seats_m=aligned.seats_m(),
        pitch_m=aligned.pitch and aligned.pitch * float(np.abs(places.length_m).max()),
        names=frozenset.intersection(*names) if names else frozenset(),
        has_fasteners=not track.has_strips,
        route=track.route,
        right_of_track_m=track.facing * mount.across_m if mount else 0.0,
        misplaced=any(alarm.kind == "alignment" for alarm in aligned.alarms),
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
    db: sqlite3.Connection, describer: Describer, aligned: Alignment
) -> tuple[list[Finding], dict[str, int]]:
    track = describer.track
    rows = db.execute("SELECT * FROM sightings ORDER BY frame, rowid").fetchall()
    index = np.searchsorted([row["id"] for row in track.frames], [row["frame"] for row in rows])
    numbers = np.array([row[2:7] for row in rows], float).reshape(-1, 5)
    seen = Sightings(index, [row["name"] for row in rows], numbers[:, 0], numbers[:, 1:])
    spots = {
        at: Spot(describer.new_id(frame, row["name"], row), frame, list(row[3:7]), row["evidence"])
        for at, (frame, row) in enumerate(zip(index.tolist(), rows, strict=True))
        if row["name"] not in track.settings.sound
    }
    listed, sound = [], Counter[str]()
    for group in objects(seen, aligned.places, track.ahead, aligned.stretches):
        best, chainage_m = group[0]
        if best in spots:
            facts = {key: rows[best][key] for key in ("name", "score", "zone", "side")}
            listed.append(describer.finding([spots[at] for at, _ in group], chainage_m, **facts))
        else:
            sound[rows[best]["name"]] += 1
    return [*describer.located(listed)], dict(sound)


def _unrecognised(
    looks: Sequence[Look],
    groups: Sequence[Sequence[tuple[int, float]]],
    causes: Sequence[str | None],
    describer: Describer,
) -> Iterator[Finding]:
    spots = {
        at: Spot(
            describer.new_id(look.frame, f"lane {look.lane}", look.stored),
            look.frame,
            [round(x, 4) for x in look.box],
            look.stored["evidence"],
        )
        for at, look in enumerate(looks)
        if look.stored
    }
    for group in groups:
        best, chainage_m = group[0]
        inspected = causes[looks[best].frame] is None
        own = [spots[at] for at, _ in group if at in spots]
        yield describer.finding(own, chainage_m, frame_inspected=inspected)


def _frame_alarms(
    frames: list[sqlite3.Row], causes: list[str | None], pooled: Pooled
) -> list[Alarm]:
    latest = dict(zip(causes, frames, strict=True))
    alarms = []
    for cause, count in Counter(filter(None, causes)).items():
        name, detail = latest[cause]["name"], latest[cause]["detail"]
        ending = "." if detail in ("", cause, DISAGREE) else f": {detail}"
        message = f"Frames missed: {count}. The last was {name}{ending}{_REMEDIES.get(cause, '')}"
        alarms.append(Alarm(cause, message))
    offset_px = pooled.offset_px
    width_px = max(map(tile_width_px, frames, pooled.records), default=0)
    if offset_px and math.hypot(*offset_px) > max(_ALARMING_OFFSET * width_px, 1.5):
        right, down = offset_px
        message = (
            f"Depth lies {right:g} px right of the image and {down:g} px below it. Add "
            f"[{-round(right)}, {-round(down)}] to `source.depth_shift_px`, or align the cameras."
        )
        alarms.append(Alarm("registration", message))
    return alarms
