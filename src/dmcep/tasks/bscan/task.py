"""The task of ultrasonic B-scans: pictures of any length, read through an instrument's profile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.tasks.base import Degradation, Inspection, InspectionContext, Task
from dmcep.tasks.bscan.augment import clutter, sheared_sample, weak_echoes
from dmcep.tasks.bscan.coupling import uncoupled
from dmcep.tasks.bscan.echoes import PLANES, Echoes, painted, read_echoes, read_rails
from dmcep.tasks.bscan.panes import labels_of_rail
from dmcep.tasks.bscan.strip import Strip
from dmcep.tasks.bscan.tiling import detect_rails, tile
from dmcep.vision.boxes import Labels
from dmcep.vision.depth import Depth
from dmcep.vision.detections import Detections
from dmcep.vision.instrument import Instrument
from dmcep.vision.preprocess import Frame, Pair
from dmcep.vision.spec import InputSpec, input_size

if TYPE_CHECKING:
    from dmcep.runtime.pipeline import Pipeline

_SAME_SCALE = 0.1


@dataclass(frozen=True)
class BscanTask(Task):
    instrument: Instrument

    name = "bscan"
    checks = ("coupling",)
    no_fastener_check = "B-scans show no fasteners to account for."
    no_camera_graph = "This model takes B-scans, whose colours and panes a graph cannot read."
    own_placing = "B-scans are placed by their width and the profile's `mm_per_px`."
    blind_cause = "the probes had lost contact"
    # Nothing in this network pools over the whole image, so crops will do to the end.
    recipe: ClassVar[dict[str, Any]] = {
        "model": {"streams": ["image"], "smcfa": [], "family": "c2f"},
        "size": 672,
        "schedule": {
            "epochs": 20,
            "steps_per_epoch": 40,
            "finish": 0,
            "augment": {"rare_repeats": 3},
        },
    }
    augment = staticmethod(sheared_sample)

    def with_instrument(self, instrument: Instrument | None) -> InputSpec:
        """Its colours may differ from the model's, but its geometry must be much the same."""
        if instrument is None:
            return self.spec
        instrument = instrument.tiled_like(self.instrument)
        pairs = zip(_geometry(instrument), _geometry(self.instrument), strict=True)
        if any(abs(new / old - 1) > _SAME_SCALE for new, old in pairs):
            raise DmcepError(
                "The instrument's images differ by over a tenth from the model's in the rail that "
                "they show, or in their zones. Correct the profile, or retrain with --init."
            )
        return replace(self.spec, instrument=instrument)

    def for_source(
        self, survey: Callable[[], object], instrument: Instrument | None = None
    ) -> InputSpec:
        return self.with_instrument(instrument)

    def known_input(self, long_side: int) -> InputSpec:
        size = input_size((self.instrument.height, self.instrument.width), long_side)
        return InputSpec(*size, PLANES, instrument=self.instrument)

    def check_retraining(self, instrument: Instrument | None, source: Path) -> None:
        if not instrument:
            raise DmcepError(
                f"--init is a model of B-scans, but {source} names no `instrument`. Add its "
                "profile there, or `instrument: gct-8c`."
            )

    def decode(self, image: np.ndarray, depth: np.ndarray | None) -> Pair:
        return image, None

    def fit(self, image: np.ndarray, depth: Depth | None) -> Frame:
        return tile(read_echoes(image, self.instrument), self.instrument, self.spec)

    def picture(self, pixels: np.ndarray) -> np.ndarray:
        return painted(pixels, self.instrument)

    @property
    def rails(self) -> tuple[str, ...]:
        return self.instrument.rails if self.instrument.panes else ()

    def only(self, rail: str | None) -> Task:
        return self if rail is None else replace(self, instrument=self.instrument.only(rail))

    def labels_of(self, rail: str, labels: Labels, width_px: int) -> Labels:
        return labels_of_rail(labels, self.instrument, rail, width_px)

    def read(self, image: np.ndarray, depth: np.ndarray | None) -> list[Echoes]:
        return read_rails(image, self.instrument)

    def detect(self, detector: Pipeline, batch: list[list[Echoes]]) -> list[Detections]:
        return [detect_rails(detector, rails, self.instrument) for rails in batch]

    @property
    def degradations(self) -> list[Degradation]:
        return [weak_echoes, clutter]

    def inspect(self, detector: Pipeline, pair: Pair, context: InspectionContext) -> Inspection:
        strip = Strip(pair[0], context.previous, self.instrument)
        size = strip.image.shape[1::-1]
        width, silent = size[0], uncoupled(strip.rails, strip.lead_px, self.instrument)
        mostly_silent = 2 * sum(end - max(start, 0) for start, end in silent) > width
        return Inspection(
            strip.detect(detector),
            size,
            strip.close_ups,
            self.blind_cause if mostly_silent else None,
            length_m=width * self.instrument.mm_per_px / 1000,
            blind=tuple((start / width, end / width) for start, end in silent),
        )


def _geometry(instrument: Instrument) -> list[float]:
    zones = (row / instrument.height for row in instrument.line_rows)
    return [instrument.width * instrument.mm_per_px, *zones]
