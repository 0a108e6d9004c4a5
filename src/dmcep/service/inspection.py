"""All that is done to one frame. It runs on worker threads, and always ends in a status."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from dmcep.core.errors import StreamError
from dmcep.runtime.pipeline import Pipeline
from dmcep.service import health
from dmcep.service.evidence import Evidence
from dmcep.service.frames import MissedError, Outcome, Sighting, SourceFrame, Status
from dmcep.service.registration import measure_offset, shifted
from dmcep.service.settings import RunSettings
from dmcep.service.strips import LOST_COUPLING, Strip
from dmcep.tasks.track.fasteners import Box
from dmcep.tasks.track.health import DISAGREE
from dmcep.tasks.track.normal import Normal
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.pictures import close_ups
from dmcep.vision.preprocess import decoded, fitted

_CAPPED = "more objects than the network reports"


@dataclass(frozen=True)
class Inspector:
    detector: Pipeline
    evidence: Evidence
    settings: RunSettings
    normal: Normal | None = None

    def __call__(
        self, frame: SourceFrame, previous: SourceFrame | None, check_register: bool
    ) -> Outcome:
        try:
            if self.detector.spec.instrument:
                return self._strip(frame, previous, self.detector.spec.instrument)
            return self._pair(frame, check_register)
        except MissedError as error:
            return Outcome(frame.name, frame.time_s, error.status, str(error))
        except StreamError as error:
            return Outcome(frame.name, frame.time_s, "unreadable", str(error))
        except Exception as error:  # Each runtime has errors of its own.
            return Outcome(frame.name, frame.time_s, "failed", f"{type(error).__name__}: {error}")

    def _pair(self, frame: SourceFrame, check_register: bool) -> Outcome:
        image, depth = decoded(self.detector.spec, *frame.load())
        stamp = frame.stamp()
        if depth is not None and any(shift := self.settings.source.depth_shift_px):
            depth = shifted(depth, shift, image.shape[1])
        prepared = fitted(self.detector.spec, image, depth)
        (found,) = self.detector.detect([(prepared, image.shape)])
        in_fractions = found.scaled(1 / image.shape[1], 1 / image.shape[0])
        verdict = health.judge(
            prepared, in_fractions, self.detector.names, self.normal, self.settings
        )
        fault = _CAPPED * found.capped if verdict.fault is None else verdict.fault
        # Where the streams disagree, an offset may be the cause.
        measurable = check_register and fault in ("", DISAGREE)
        key = f"{frame.name} {stamp}"

        def pictures(box: np.ndarray) -> list[bytes]:
            return close_ups(image, depth, box / (image.shape[1::-1] * 2))

        @cache  # Places that could not be located share one picture of the whole frame.
        def evidence(box: Box) -> str | None:
            return self.evidence.keep(
                f"{key} due {box}", lambda: close_ups(image, depth, np.array(box))
            )

        return replace(
            _seen(frame, stamp, fault, image.shape[1]),
            signatures=health.signatures(prepared),
            offset_px=measure_offset(image, depth) if measurable and depth is not None else None,
            sightings=self._sightings(key, found, image.shape, pictures),
            unrecognised=tuple(Sighting("", 0, x, evidence(x)) for x in verdict.unrecognised),
            health=verdict.record,
        )

    def _strip(
        self, frame: SourceFrame, previous: SourceFrame | None, instrument: Instrument
    ) -> Outcome:
        strip, stamp = (
            Strip(frame.load()[0], previous.load if previous else None, instrument),
            frame.stamp(),
        )
        found, silent, width = strip.detect(self.detector), strip.uncoupled(), strip.width
        mostly_silent = 2 * sum(end - max(start, 0) for start, end in silent) > width
        fault = LOST_COUPLING * mostly_silent or _CAPPED * found.capped
        shape = strip.image.shape[:2]
        return replace(
            _seen(frame, stamp, fault, width),
            sightings=self._sightings(f"{frame.name} {stamp}", found, shape, strip.close_up),
            length_m=width * instrument.mm_per_px / 1000,
            blind=tuple((start / width, end / width) for start, end in silent),
        )

    def _sightings(
        self,
        key: str,
        found: Detections,
        shape: tuple[int, ...],
        pictures: Callable[[np.ndarray], list[bytes]],
    ) -> tuple[Sighting, ...]:
        sightings, digits = [], max(len(str(shape[1])), 4)
        for index, (box, score) in enumerate(zip(found.boxes, found.scores.tolist(), strict=True)):
            name = self.detector.names[found.classes[index]]
            fractions = tuple((box / (shape[1::-1] * 2)).round(digits).tolist())
            listed = name not in self.settings.sound
            stem = (
                self.evidence.keep(f"{key} {fractions}", partial(pictures, box)) if listed else None
            )
            sightings.append(Sighting(name, round(score, 4), fractions, stem, **found.notes(index)))
        return tuple(sightings)


def _seen(frame: SourceFrame, stamp: str, fault: str, width_px: int) -> Outcome:
    status: Status = "unjudged" if fault else "inspected"
    return Outcome(frame.name, frame.time_s, status, fault, stamp, width_px=width_px)
