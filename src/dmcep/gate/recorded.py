"""One graph's results as a baseline stores them, and what a later graph loses against them."""

import base64
import math
import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from dmcep.eval.bootstrap import losses
from dmcep.eval.evaluate import Evaluation, Scores
from dmcep.eval.losses import ClassDrop, Drop, Losses
from dmcep.eval.matching import IOU_LEVELS, ClassMatches

_LEVEL_BITS = 1 << np.arange(IOU_LEVELS)
_ABSENT = Scores(*[math.nan] * 5)
_MOST_BYTES_PER_FRAME = 8000


@dataclass(frozen=True, kw_only=True)
class GraphRecord:
    backend: str
    overall: Scores
    classes: dict[str, Scores]
    size_mb: float
    per_frame: dict[str, str] = field(default_factory=dict)
    """By class, what the paired bootstrap needs. Formats 1 and 2 lack it."""


def graph_record(evaluation: Evaluation, backend: str, size_mb: float) -> GraphRecord:
    packed = map(_packed, evaluation.matches, evaluation.thresholds)
    return GraphRecord(
        backend=backend,
        overall=evaluation.overall,
        classes=evaluation.classes,
        size_mb=size_mb,
        per_frame=dict(zip(evaluation.names, packed, strict=True)),
    )


def losses_since(old: GraphRecord, new: Evaluation) -> Losses:
    """The record's figures give each loss, and its per-frame results say how sure that is.

    A class without per-frame results is paired with itself, so nothing is put down to chance.
    Raises ValueError if they are damaged.
    """
    matches, thresholds = list(new.matches), new.thresholds.copy()
    for index, name in enumerate(new.names):
        if name in old.per_frame:
            matches[index] = _unpacked(old.per_frame[name], matches[index].objects)
            thresholds[index] = 1
    paired = losses(replace(new, matches=matches, thresholds=thresholds), new)

    def since(before: float, drop: Drop) -> Drop:
        return replace(drop, before=100 * before, points=100 * before - drop.after)

    def of_class(name: str, drop: ClassDrop) -> ClassDrop:
        before = old.classes.get(name, _ABSENT)
        ap, recall = since(before.map50_95, drop.ap), since(before.recall, drop.recall)
        alarms = drop.false_alarms if name in old.per_frame else None
        return ClassDrop(drop.objects, ap, recall, alarms)

    return Losses(
        since(old.overall.map50_95, paired.map50_95),
        since(old.overall.map50, paired.map50),
        since(old.overall.recall, paired.recall),
        paired.false_alarms if old.per_frame else None,
        {name: of_class(name, drop) for name, drop in paired.classes.items()},
        paired.unlabelled,
    )


def _packed(matches: ClassMatches, threshold: float) -> str:
    """Rows of 32-bit numbers, deflated, with a column for each detection from the best down.

    They are its frame, whether it was reported, and a bit for each IoU level at which it is a hit,
    and at which it lies in a crowd region.
    """
    reported = matches.scores >= threshold
    # Most detections are faint ones after the last hit, and those change no figure.
    end = np.flatnonzero(reported | matches.hits.any(0)).max(initial=-1) + 1
    ignored = np.zeros_like(matches.hits) if matches.ignored is None else matches.ignored
    flags = _LEVEL_BITS @ matches.hits, _LEVEL_BITS @ ignored
    rows = np.array([matches.frames, reported, *flags], "<u4")[:, :end]
    return base64.b64encode(zlib.compress(rows.tobytes(), 9)).decode()


def _unpacked(text: str, objects: np.ndarray) -> ClassMatches:
    """A detection that was reported scores 1, and the others 0."""
    stream, count = zlib.decompressobj(), len(objects)
    try:
        content = stream.decompress(base64.b64decode(text), _MOST_BYTES_PER_FRAME * count)
    except zlib.error as error:
        raise ValueError(error) from error
    frames, reported, *flags = np.frombuffer(content, "<u4").reshape(4, -1)
    if not stream.eof or frames.max(initial=0) >= count:
        raise ValueError("they do not fit these frames")
    hits, ignored = (each & _LEVEL_BITS[:, None] > 0 for each in flags)
    return ClassMatches(reported.astype(np.float32), frames.astype(int), hits, objects, ignored)
