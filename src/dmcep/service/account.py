"""The account of a run: every frame's fate, the gaps, the findings and the alarms."""

import json
import math
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.service.findings import Sightings, findings
from dmcep.service.gaps import metres
from dmcep.service.position import Places
from dmcep.service.settings import PositionSettings, RunSettings
from dmcep.service.store import reading
from dmcep.service.strips import LOST_COUPLING
from dmcep.service.track import read_track

OUT_OF_REGISTER = "gray and depth are out of register"
_ALARMING_OFFSET, _SPOILING_OFFSET = 0.002, 0.01
"""Shares of the frame's width: 4 and 20 pixels in 2048."""
_OFFSETS_POOLED = 5


def account(
    run: Path, position: PositionSettings | None = None, with_findings: bool = True
) -> dict[str, Any]:
    """`position` takes the place of the one that the run was started with."""
    with reading(run) as db:
        sessions = [dict(row) for row in db.execute("SELECT * FROM sessions")]
        track = read_track(db, run, position)
        frames, places, ahead, settings = track.frames, track.places, track.ahead, track.settings
        rows = {row["id"]: index for index, row in enumerate(frames) if row["fate"] == "inspected"}
        blind = [
            (rows[x[0]], x[1], x[2]) for x in db.execute("SELECT * FROM blind") if x[0] in rows
        ]
        found = _findings(db, frames, places, ahead, settings) if with_findings else {}
        alarms = [dict(row) for row in db.execute("SELECT * FROM alarms ORDER BY first_s")]
        telemetry = db.execute("SELECT * FROM telemetry ORDER BY rowid DESC LIMIT 1").fetchone()

    fates, causes = [row["fate"] for row in frames], [_cause(row) for row in frames]
    offset_px, spoilt = _register(frames)
    for row in spoilt:
        fates[row], causes[row] = "unjudged", OUT_OF_REGISTER
    counts = Counter(fates)
    missing = [*track.gaps(causes), *track.gaps_within(blind, LOST_COUPLING)]
    return {
        "frames": {
            "offered": len(frames),
            "inspected": counts["inspected"],
            "missed": len(frames) - counts["inspected"],
            "fates": dict(counts),
        },
        "position": track.position,
        **found,
        "gaps": sorted(missing, key=lambda gap: gap["first_number"]),
        "alarms": [
            *alarms,
            *_frame_alarms(frames, causes, offset_px),
            *track.alarms,
        ],
        "offset_px": offset_px,
        "telemetry": telemetry and {**telemetry, "board": json.loads(telemetry["board"] or "null")},
        "sessions": [
            {k: v for k, v in each.items() if k not in ("settings", "model")} for each in sessions
        ],
    }


def overruled_frames(run: Path) -> dict[int, str]:
    """The frames stored as inspected that the account calls unjudged: their ids, and the cause."""
    with reading(run) as db:
        frames = db.execute("SELECT * FROM frames ORDER BY id").fetchall()
    return {frames[index]["id"]: OUT_OF_REGISTER for index in _register(frames)[1]}


def _cause(frame: sqlite3.Row) -> str | None:
    return {"inspected": None, "unjudged": frame["detail"]}.get(frame["fate"], frame["fate"])


def _findings(
    db: sqlite3.Connection,
    frames: list[sqlite3.Row],
    places: Places,
    ahead: str,
    settings: RunSettings,
) -> dict[str, Any]:
    rows = db.execute("SELECT * FROM sightings ORDER BY frame, rowid").fetchall()
    index = np.searchsorted([row["id"] for row in frames], [row["frame"] for row in rows])
    numbers = np.array([row[2:7] for row in rows], float).reshape(-1, 5)
    seen = Sightings(index, [row["name"] for row in rows], numbers[:, 0], numbers[:, 1:])
    listed, sound = [], Counter[str]()
    for best, chainage_m, count in findings(seen, places, ahead):
        row = rows[best]
        if row["name"] in settings.sound:
            sound[row["name"]] += 1
            continue
        listed.append(
            {
                "name": row["name"],
                "score": row["score"],
                "chainage_m": metres(chainage_m),
                "frame": frames[index[best]]["name"],
                "frame_number": int(places.numbers[index[best]]),
                "box": list(row[3:7]),
                "sightings": count,
                "evidence": row["evidence"],
                **({"zone": row["zone"], "side": row["side"]} if row["zone"] else {}),
            }
        )
    return {"findings": listed, "sound": dict(sound)}


def _register(frames: list[sqlite3.Row]) -> tuple[list[float] | None, list[int]]:
    """The latest offset, and the inspected frames around which it was too large to trust them."""
    measured = [i for i, row in enumerate(frames) if row["offset_x"] is not None]
    if len(measured) < 3:
        return None, []
    offsets = np.array([(frames[i]["offset_x"], frames[i]["offset_y"]) for i in measured])
    count = min(_OFFSETS_POOLED, len(measured))
    pooled = np.median(np.lib.stride_tricks.sliding_window_view(offsets, count, 0), -1)
    # Each frame goes by the window that is centred on the last measurement before it.
    window = np.searchsorted(measured, range(len(frames)), "right") - 1 - count // 2
    sizes = np.hypot(*pooled.T)[window.clip(0, len(pooled) - 1)].tolist()
    spoilt = [
        i
        for i, row in enumerate(frames)
        if row["fate"] == "inspected" and sizes[i] > _SPOILING_OFFSET * row["width_px"]
    ]
    return pooled[-1].round(1).tolist(), spoilt


def _frame_alarms(
    frames: list[sqlite3.Row], causes: list[str | None], offset_px: list[float] | None
) -> list[dict[str, Any]]:
    latest = dict(zip(causes, frames, strict=True))
    alarms = [
        {
            "kind": cause,
            "message": f"Frames missed: {count}. The last was {latest[cause]['name']}"
            + (f": {detail}" if (detail := latest[cause]["detail"]) not in ("", cause) else "."),
        }
        for cause, count in Counter(filter(None, causes)).items()
    ]
    width_px = max((row["width_px"] or 0 for row in frames), default=0)
    if offset_px and math.hypot(*offset_px) > max(_ALARMING_OFFSET * width_px, 1.5):
        right, down = offset_px
        message = (
            f"Depth lies {right:g} px right of the image and {down:g} px below it. Add "
            f"[{-round(right)}, {-round(down)}] to `source.depth_shift_px`, or align the cameras."
        )
        alarms.append({"kind": "registration", "message": message})
    return alarms
