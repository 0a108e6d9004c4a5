"""All that is done to one frame. It runs on worker threads, and always ends in a fate."""

from dataclasses import dataclass

import numpy as np

from dmcep.core.preprocess import StreamError, prepare
from dmcep.runtime.pipeline import Pair, Pipeline
from dmcep.runtime.postprocess import Detections
from dmcep.service import health
from dmcep.service.evidence import Evidence
from dmcep.service.frames import MissedError, Offer, Outcome, Sighting
from dmcep.service.registration import measure_offset, shifted
from dmcep.service.settings import RunSettings


@dataclass(frozen=True)
class Inspector:
    detector: Pipeline
    evidence: Evidence
    settings: RunSettings

    def __call__(self, offer: Offer, check_register: bool) -> Outcome:
        try:
            return self._inspect(offer, check_register)
        except MissedError as error:
            return Outcome(offer.name, offer.time_s, error.fate, str(error))
        except StreamError as error:
            return Outcome(offer.name, offer.time_s, "unreadable", str(error))
        except Exception as error:  # Each runtime has errors of its own.
            return Outcome(offer.name, offer.time_s, "failed", f"{type(error).__name__}: {error}")

    def _inspect(self, offer: Offer, check_register: bool) -> Outcome:
        image, depth = offer.load()
        stamp = offer.stamp()
        if depth is not None and any(shift := self.settings.source.depth_shift_px):
            depth = shifted(depth, shift, image.shape[1])
        frame = prepare(self.detector.spec, image, depth)
        (found,) = self.detector.detect_prepared([frame])
        ailment = health.ailment(frame) or ("more objects than the network reports" * found.capped)
        measurable = check_register and depth is not None and not ailment
        return Outcome(
            offer.name,
            offer.time_s,
            "unjudged" if ailment else "inspected",
            ailment,
            stamp,
            health.signatures(frame),
            measure_offset(image, depth) if measurable and depth is not None else None,
            image.shape[1],
            self._sightings(f"{offer.name} {stamp}", (image, depth), found),
        )

    def _sightings(self, key: str, pair: Pair, found: Detections) -> tuple[Sighting, ...]:
        spec, sightings = self.detector.spec, []
        boxes = found.boxes / np.array([spec.width, spec.height] * 2)
        for box, score, kind in zip(boxes, found.scores.tolist(), found.classes, strict=True):
            name, rounded = self.detector.names[kind], tuple(box.round(4).tolist())
            listed = name not in self.settings.sound
            stem = self.evidence.keep(f"{key} {rounded}", pair, box) if listed else None
            sightings.append(Sighting(name, round(score, 4), rounded, stem))
        return tuple(sightings)
