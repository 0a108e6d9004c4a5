"""All that is done to one frame. It runs on worker threads, and always ends in a status."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.runtime.pipeline import Pipeline
from dmcep.service.evidence import STREAMS, WIDE, Evidence
from dmcep.service.frames import MissedError, Outcome, Sighting, SourceFrame
from dmcep.service.kept_frames import KeptFrames
from dmcep.service.settings import RunSettings
from dmcep.service.thumbnails import thumbnail
from dmcep.tasks.base import Inspection, InspectionContext
from dmcep.tasks.track.fasteners import Box
from dmcep.tasks.track.normal import Normal

_CAPPED = "more objects than the network reports"


@dataclass(frozen=True)
class Inspector:
    detector: Pipeline
    evidence: Evidence
    settings: RunSettings
    normal: Normal | None = None
    kept: KeptFrames | None = None

    def __call__(
        self, frame: SourceFrame, previous: SourceFrame | None, check_register: bool
    ) -> Outcome:
        try:
            return self._inspect(frame, previous, check_register)
        except MissedError as error:
            return Outcome(frame.name, frame.time_s, error.status, str(error))
        except StreamError as error:
            return Outcome(frame.name, frame.time_s, "unreadable", str(error))
        except Exception as error:  # Each runtime has errors of its own.
            return Outcome(frame.name, frame.time_s, "failed", f"{type(error).__name__}: {error}")

    def _inspect(
        self, frame: SourceFrame, previous: SourceFrame | None, check_register: bool
    ) -> Outcome:
        settings, step_m = self.settings, self.settings.position.metres_per_frame
        context = InspectionContext(
            partial(_image_of, previous),
            self.normal,
            settings.sound,
            settings.source.depth_shift_px,
            step_m / (settings.position.frame_length_m or step_m) if step_m else None,
            check_register,
        )
        pair, stamp = frame.load(), frame.stamp()
        result = self.detector.task.inspect(self.detector, pair, context)
        fault, key = result.fault or _CAPPED * result.found.capped, f"{frame.name} {stamp}"
        self._keep(frame.name, pair[0], result)

        @cache  # Places that could not be located share one picture of the whole frame.
        def evidence(box: Box) -> str | None:
            box_px = np.multiply(box, result.size_px * 2)
            return self.evidence.keep(f"{key} due {box}", partial(_pictures, result, box_px))

        return Outcome(
            frame.name,
            frame.time_s,
            "unjudged" if fault else "inspected",
            fault,
            stamp,
            width_px=result.size_px[0],
            sightings=tuple(self._sightings(key, result)),
            unrecognised=tuple(Sighting("", 0, x, evidence(x)) for x in result.unrecognised),
            health=result.health,
            signatures=result.signatures,
            thumbnail=thumbnail(pair[0]),
            offset_px=result.offset_px,
            length_m=result.length_m,
            blind=result.blind,
        )

    def _keep(self, name: str, image: np.ndarray, result: Inspection) -> None:
        if not self.kept:
            return
        self.kept.show(image)
        names = {self.detector.names[kind] for kind in result.found.classes}
        # Snow would otherwise use up the room with frames that show nothing.
        listed = names - {*self.settings.sound} or (result.unrecognised and not result.fault)
        if listed and result.reduced:
            copy = partial(result.reduced, self.settings.kept_frames_px)
            self.kept.keep(name, result.signatures[0], copy)

    def _sightings(self, key: str, result: Inspection) -> Iterator[Sighting]:
        found, digits = result.found, max(len(str(max(result.size_px))), 4)
        for index, (box, score) in enumerate(zip(found.boxes, found.scores.tolist(), strict=True)):
            name, stem = self.detector.names[found.classes[index]], None
            fractions = tuple((box / (result.size_px * 2)).round(digits).tolist())
            if name not in self.settings.sound:
                stem = self.evidence.keep(f"{key} {fractions}", partial(_pictures, result, box))
            yield Sighting(name, round(score, 4), fractions, stem, **found.notes(index))


def _pictures(result: Inspection, box: np.ndarray) -> dict[str, bytes]:
    pictures = dict(zip(STREAMS, result.close_ups(box), strict=False))
    return pictures | {WIDE: result.wide_view(box)} if result.wide_view else pictures


def _image_of(frame: SourceFrame | None) -> np.ndarray | None:
    try:
        return frame.load()[0] if frame else None
    except MissedError:  # That frame's own turn records why.
        return None
