"""Faults that show only over several frames. They overrule a frame's own verdict."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmcep.service.models import Model
from dmcep.service.position.track import Track
from dmcep.tasks.track.health import DISAGREE
from dmcep.tasks.track.inspection import NO_FASTENERS

OUT_OF_REGISTER = "gray and depth are out of register"
_SPOILING_OFFSET = 0.01
"""A share of the frame's width: 20 pixels in 2048."""
_OFFSETS_POOLED, _AGREEMENTS_POOLED, _LEAST_POOLED = 5, 7, 3
_STRETCH = 3
"""Unrecognised places in one lane. One fastener shows in two frames, and is only listed."""


@dataclass(frozen=True)
class Pooled:
    causes: dict[int, str]
    """By the frame's index in the track."""
    offset_px: list[float] | None
    """The latest offset of depth from the image."""
    records: list[dict[str, Any]]
    """Each frame's `Verdict.record`."""


def pool_frames(db: sqlite3.Connection, track: Track, models: dict[int, Model]) -> Pooled:
    frames = track.frames
    records = [json.loads(row["health"] or "{}") for row in frames]
    order = np.argsort(track.places.numbers, kind="stable").tolist()
    causes = dict.fromkeys(_hidden_stretches(order, records), NO_FASTENERS)
    causes |= dict.fromkeys(_disagreeing(order, frames, records, models), DISAGREE)
    causes = {i: cause for i, cause in causes.items() if frames[i]["fate"] == "inspected"}
    # An offset is measured after the shift that the settings state, so another shift starts afresh.
    shifts = {
        session: str(json.loads(settings).get("source", {}).get("depth_shift_px", [0, 0]))
        for session, settings in db.execute("SELECT id, settings FROM sessions ORDER BY id")
    }
    offset_px = None
    for shift in reversed(dict.fromkeys(reversed(shifts.values()))):
        alike = [i for i in order if shifts.get(frames[i]["session"]) == shift]
        offset_px, spoilt = _register([frames[i] for i in alike], [records[i] for i in alike])
        causes |= {alike[i]: OUT_OF_REGISTER for i in spoilt}
    return Pooled(causes, offset_px, records)


def tile_width_px(frame: sqlite3.Row, record: dict[str, Any]) -> float:
    """The width of what the network saw at once."""
    return float((frame["width_px"] or 0) * record.get("tile", (1, 1))[0])


def running_median(values: np.ndarray, count: int) -> np.ndarray:
    """For each row, of the `count` rows around it."""
    count = min(count, len(values))
    medians = np.median(np.lib.stride_tricks.sliding_window_view(values, count, 0), -1)
    return np.asarray(medians[(np.arange(len(values)) - count // 2).clip(0, len(medians) - 1)])


def _hidden_stretches(order: list[int], records: list[dict[str, Any]]) -> Iterator[int]:
    """Frames in a row in which the same lane has an unrecognised place."""
    runs: dict[int, list[int]] = {}
    for index in [*order, None]:
        places = () if index is None else records[index].get("places", ())
        hidden = Counter(lane for lane, _, kinds in places if not kinds)
        for lane in runs.keys() - hidden.keys():
            if len(ended := runs.pop(lane)) >= _STRETCH:
                yield from ended
        for lane, count in hidden.items():
            runs.setdefault(lane, []).extend([index or 0] * count)


def _disagreeing(
    order: list[int],
    frames: Sequence[sqlite3.Row],
    records: list[dict[str, Any]],
    models: dict[int, Model],
) -> list[int]:
    """Where the seats of two frames coincide, the wrong depth agrees only a little less well."""
    limits = {
        key: x.normal.bounds.least_pooled_agreement or -1 for key, x in models.items() if x.normal
    }
    rows = [i for i in order if "agreement" in records[i] and frames[i]["session"] in limits]
    if len(rows) < _LEAST_POOLED:
        return []
    above = np.array([records[i]["agreement"] - limits[frames[i]["session"]] for i in rows])
    return [rows[i] for i in np.flatnonzero(running_median(above, _AGREEMENTS_POOLED) < 0)]


def _register(
    frames: Sequence[sqlite3.Row], records: Sequence[dict[str, Any]]
) -> tuple[list[float] | None, list[int]]:
    """The latest offset, and the frames around which it was too large to trust them."""
    measured = [i for i, row in enumerate(frames) if row["offset_x"] is not None]
    if len(measured) < _LEAST_POOLED:
        return None, []
    offsets = np.array([(frames[i]["offset_x"], frames[i]["offset_y"]) for i in measured])
    pooled = running_median(offsets, _OFFSETS_POOLED)
    # Each frame goes by the window that is centred on the last measurement before it.
    last = np.searchsorted(measured, range(len(frames)), "right") - 1
    sizes = np.hypot(*pooled.T)[last.clip(0)].tolist()
    spoilt = [
        i
        for i, row in enumerate(frames)
        if (row["fate"] == "inspected" or row["detail"] == DISAGREE)
        and sizes[i] > _SPOILING_OFFSET * tile_width_px(row, records[i])
    ]
    return pooled[-1].round(1).tolist(), spoilt
