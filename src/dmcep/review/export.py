"""Writes a run's reviewed frames as a data set."""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from dmcep.core.errors import DmcepError
from dmcep.core.files import check_replaceable, staged_folder
from dmcep.core.log import progress
from dmcep.data.labels import format_labels
from dmcep.review.classes import class_names
from dmcep.service.kept_frames import kept_path, read_kept
from dmcep.service.layout import camera_folders, stored_inputs
from dmcep.service.models import read_models
from dmcep.service.results import Finding
from dmcep.service.settings import Corrections
from dmcep.service.store import reading
from dmcep.service.summary import summarize
from dmcep.service.verdicts import Verdict
from dmcep.tasks.track.fasteners import Box, Pattern, as_seen, due_places
from dmcep.vision.boxes import Labels, pairwise_iou
from dmcep.vision.detections import NMS_IOU
from dmcep.vision.images import encode
from dmcep.vision.preprocess import Pair

_OPEN = "they also show a finding that has no verdict"
_UNKNOWN = "they show an unrecognised fastener that has not been given a class"
_NOT_KEPT = (
    "the run has no copy of them. It keeps none past `kept_frames_mb`, none of B-scans or tiled "
    "pictures, and kept none before dmcep 0.4.0"
)
_WHOLE_FRAME = 0.0, 0.0, 1.0, 1.0
"""The box of a place that could not be located."""
_VAL_SHARE, _LEAST_FRAMES_TO_SPLIT = 0.25, 40
Label = tuple[str, Box]


@dataclass(frozen=True)
class Exported:
    frames: int
    left_out: Counter[str]
    """Frames that show a reviewed finding, by the reason."""

    def lines(self) -> list[str]:
        return [f"Frames left out: {n}, because {why}." for why, n in self.left_out.items()]


@dataclass(frozen=True)
class _Reviewed:
    """One sighting of a finding."""

    finding: Finding
    box: Box
    verdict: Verdict | None


def export_reviewed(run: Path, out: Path, corrections: Corrections | None = None) -> Exported:
    """Only frames whose every object has a label: any other would teach a defect as background."""
    check_replaceable(out)
    names, sound = class_names(run), stored_inputs(run)[1].sound
    frames: dict[Path, dict[int, list[_Reviewed]]] = defaultdict(lambda: defaultdict(list))
    for finding in summarize(run, corrections).listed:
        verdict = finding.verdict if finding.verdict and finding.verdict.verdict else None
        for seen in finding.seen:
            x1, y1, x2, y2 = seen.box
            frames[seen.folder][seen.frame_row].append(
                _Reviewed(finding, (x1, y1, x2, y2), verdict)
            )
    stems, left_out = list[str](), Counter[str]()
    with staged_folder(out) as stage:
        for camera, folder in camera_folders(run).items():
            for row, labels in _labelled(folder, frames[folder], sound):
                if isinstance(labels, str):
                    left_out[labels] += 1
                elif pair := read_kept(kept_path(folder, row["name"], row["image_crc"])):
                    # The number comes first, so that `train` splits the set in stretches of track.
                    stem = "-".join(filter(None, (camera, f"{row['id']:07d}", row["name"][-80:])))
                    stems.append(re.sub(r"[^\w-]", "_", stem, flags=re.A))
                    _write(stage, stems[-1], pair, labels, names)
                else:
                    left_out[_NOT_KEPT] += 1
        result = Exported(len(stems), left_out)
        if not stems:
            causes = " ".join(result.lines()) or f"Give verdicts first, with `dmcep review {run}`."
            raise DmcepError(f"{run} has no reviewed frame to export. {causes}")
        splits = {name: f"images/{name}" for name in _with_val(stage, stems)}
        description = {**splits, "names": names}
        (stage / "data.yaml").write_bytes(
            yaml.safe_dump(description, sort_keys=False, allow_unicode=True, encoding="utf-8")
        )
    return result


def _with_val(stage: Path, stems: list[str]) -> tuple[str, ...]:
    """Hold out the last stretch. Thresholds chosen on frames without the mistakes stay too low."""
    if len(stems) < _LEAST_FRAMES_TO_SPLIT:
        return ("train",)
    held_out = set(stems[-round(_VAL_SHARE * len(stems)) :])
    for path in list(stage.glob("*/train/*")):
        if path.stem in held_out:
            (folder := path.parent.with_name("val")).mkdir(exist_ok=True)
            path.rename(folder / path.name)
    return "train", "val"


def _labelled(
    folder: Path, frames: dict[int, list[_Reviewed]], sound: tuple[str, ...]
) -> Iterator[tuple[sqlite3.Row, list[Label] | str]]:
    """Each frame that has a verdict, with its labels or the reason why they are not known."""
    rows = sorted(row for row, seen in frames.items() if any(x.verdict for x in seen))
    with reading(folder) as db:
        models = read_models(db, folder)
        for number in progress(rows, "Exporting", len(rows)):
            frame = db.execute("SELECT * FROM frames WHERE id = ?", (number,)).fetchone()
            query = "SELECT x1, y1, x2, y2, name, score FROM sightings WHERE frame = ?"
            sightings = db.execute(query, (number,)).fetchall()
            query = "SELECT count(*) FROM unrecognised WHERE frame = ?"
            (hidden,) = db.execute(query, (number,)).fetchone()
            places = (
                x for x in frames[number] if x.finding.score is None and x.box != _WHOLE_FRAME
            )
            if any(x.finding.score is not None and not x.verdict for x in frames[number]):
                yield frame, _OPEN
            elif hidden > sum(bool(x.verdict and x.verdict.name) for x in places):
                yield frame, _UNKNOWN
            else:
                pattern = model.pattern if (model := models.get(frame["session"])) else None
                yield frame, _labels(frames[number], sightings, sound, pattern)


def _labels(
    reviewed: list[_Reviewed],
    sightings: list[sqlite3.Row],
    sound: tuple[str, ...],
    pattern: Pattern | None,
) -> list[Label]:
    labels: list[Label] = [(x["name"], x[:4]) for x in sightings if x["name"] in sound]
    rejected = []
    for each in reviewed:
        if each.verdict:
            old, new = each.finding.name, each.finding.reviewed_name
            # A defect's box is around one part, and would not do for a sound fastener.
            is_sound = pattern and new == pattern.regular and old in pattern.seated
            if each.verdict.verdict == "rejected" or is_sound:
                rejected.append((old, each.box))
            else:
                labels.append((new, each.box))
    if pattern and rejected:
        labels += _sound_fasteners(pattern, sightings, rejected)
    boxes = np.reshape([box for _, box in labels], (-1, 4))
    twice = np.tril(pairwise_iou(boxes, boxes) > NMS_IOU, -1)  # After relabelling.
    return [
        (name, box)
        for (name, box), row in zip(labels, twice, strict=True)
        if not any(labels[earlier][0] == name for earlier in np.flatnonzero(row))
    ]


def _sound_fasteners(
    pattern: Pattern, sightings: list[sqlite3.Row], rejected: list[Label]
) -> list[Label]:
    """A fastener whose only detections were rejected is sound, and needs a label that says so."""
    names, boxes = [x["name"] for x in sightings], [x[:4] for x in sightings]
    scores = np.array([x["score"] for x in sightings])
    seen = as_seen(names, scores, np.reshape(boxes, (-1, 4)), pattern.along)
    gone = {x for x, *label in zip(seen, names, boxes, strict=True) if tuple(label) in rejected}
    return [
        (pattern.regular, pattern.box(place.across, place.along))
        for place in due_places(pattern, seen)
        if place.seen and gone.issuperset(place.seen)
    ]


def _write(stage: Path, stem: str, pair: Pair, labels: list[Label], names: list[str]) -> None:
    image, depth = pair
    boxes = np.reshape([box for _, box in labels], (-1, 4)).clip(0, 1)
    text = format_labels(Labels(boxes, np.array([names.index(name) for name, _ in labels], int)))
    files = {"images/train/{}.png": encode(image, ".png"), "labels/train/{}.txt": text.encode()}
    if depth is not None:
        suffix = ".png" if depth.dtype == np.uint16 else ".tif"
        files["depth/train/{}" + suffix] = encode(depth, suffix)
    for name, content in files.items():
        (path := stage / name.format(stem)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
