"""The rate of `run` on pairs that are already in memory, as a camera's raw bytes would be."""

import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from dmcep.core.errors import DmcepError
from dmcep.core.machine import keep_freed_memory
from dmcep.data.sample import Sample
from dmcep.service.frames import Allocate, SourceFrame
from dmcep.service.settings import RunSettings
from dmcep.service.store import reading
from dmcep.vision.preprocess import Pair
from dmcep.workflows.detector import Detector
from dmcep.workflows.running import inspect_frames

_LETTERS = str.maketrans("0123456789", "abcdefghij")


class Laps:
    """A source that goes round some pairs for a time, and at least once."""

    live = False
    allocate: Allocate | None = None

    def __init__(self, pairs: Sequence[Pair], seconds: float) -> None:
        self.pairs, self.seconds = pairs, seconds
        self.count, self.started_s = 0, 0.0

    def listed(self) -> Iterator[SourceFrame]:
        return iter(())

    def __iter__(self) -> Iterator[SourceFrame]:
        self.started_s = time.perf_counter()
        for lap in itertools.count():
            for number, pair in enumerate(self.pairs):
                if lap and time.perf_counter() - self.started_s > self.seconds:
                    return
                self.count += 1
                # Each lap is a series of its own. Within one, a repeat would be a frozen camera.
                yield _frame(f"{str(lap).translate(_LETTERS)}-{number}", pair)


def service_fps(
    bundle: Path, detector: Detector, samples: Sequence[Sample], seconds: float
) -> float:
    keep_freed_memory()
    frames = Laps([sample.read(detector.spec.depth is not None) for sample in samples], seconds)
    with tempfile.TemporaryDirectory() as out:
        inspect_frames(bundle, detector, frames, Path(out), RunSettings(disk_floor_mb=0))
        elapsed_s = time.perf_counter() - frames.started_s
        with reading(Path(out)) as db:
            query = "SELECT detail FROM frames WHERE fate NOT IN ('inspected', 'unjudged')"
            missed = db.execute(query).fetchone()
    if missed:  # Such a frame takes no time, and would raise the rate.
        raise DmcepError(f"`run` cannot inspect this split's frames with {bundle}: {missed[0]}")
    return frames.count / elapsed_s


def _frame(name: str, pair: Pair) -> SourceFrame:
    return SourceFrame(name, None, lambda: pair, lambda: (name, name), lambda: pair[0])
