"""The ladder's steps as they are taken: each is made, measured, stored, and never made twice."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import NamedTuple

from dmcep.compress.journal import Journal
from dmcep.compress.judge import Figures, Judge
from dmcep.core.config import parse
from dmcep.core.files import write_json
from dmcep.core.progress import log
from dmcep.core.spec import Precision
from dmcep.export.writer import write_bundle
from dmcep.model.architecture import Int8Ranges
from dmcep.model.bare import BareGraph, Model
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.network import Dmcep

_LEAST_GAIN = 1.03
_CHECKPOINT, _RANGES = "model.safetensors", "ranges.json"


class Made(NamedTuple):
    model: Model
    detail: str
    training_steps: int = 0
    pays_in_int8: bool = False
    """It need not be faster yet."""


Maker = Callable[[Path], Made | None]
"""Makes a step's model, given a file for its training state. None if there was nothing to do."""


@dataclass(frozen=True)
class Step:
    folder: Path
    name: str
    detail: str
    training_steps: int
    pays_in_int8: bool
    model: Model
    figures: Figures
    parent: "Step | None"

    @property
    def network(self) -> Dmcep:
        """For the steps that a bare graph cannot take."""
        assert isinstance(self.model, Dmcep)
        return self.model

    def fault(self, against: "Step") -> str | None:
        """Why this step cannot take the place of `against`."""
        pays = self.figures.speedup >= _LEAST_GAIN * against.figures.speedup
        pays |= any(step.pays_in_int8 for step in self.lineage()[len(against.lineage()) :])
        return self.figures.breach or (None if pays else "is no faster")

    def lineage(self) -> list["Step"]:
        return [*(self.parent.lineage() if self.parent else []), self]


def steps_taken(final: Step) -> dict[str, str]:
    """For a bundle's provenance. Only the unchanged original has no `steps`."""
    names = [step.folder.name for step in final.lineage()[1:]]
    return {"steps": ", ".join(names)} if names else {}


class StepTaker:
    def __init__(self, judge: Judge, journal: Journal, provenance: dict[str, str]) -> None:
        self.judge, self.journal, self.provenance = judge, journal, provenance
        self.steps: list[Step] = []
        self.spent_s = 0.0
        self._tried = 0

    def take(
        self, name: str, parent: Step | None, precision: Precision, make: Maker
    ) -> Step | None:
        self._tried += 1
        folder = self.journal.folder / f"{self._tried:02d}-{name}"

        def work() -> dict[str, object]:
            start = time.monotonic()
            note = self._make_and_measure(folder, precision, make)
            return {**note, "seconds": time.monotonic() - start}

        note: dict = self.journal.remember(folder.name, work)
        self.spent_s += note["seconds"]
        (folder / "resume.safetensors").unlink(missing_ok=True)
        if "figures" not in note:
            return None
        # From the file even when just made, so that a resumed run goes on from the same bits.
        model, figures = _restored(folder, self.judge.original), Figures(**note["figures"])
        detail, training_steps, pays_in_int8 = note["made"]
        step = Step(folder, name, detail, training_steps, pays_in_int8, model, figures, parent)
        self.steps.append(step)
        outcome = f"{figures.speedup:.1f}x, mAP50-95 {100 * figures.map50_95:.1f}"
        log.info("%s (%s): %s; %s", name, step.detail, outcome, figures.breach or "in budget")
        return step

    def _make_and_measure(
        self, folder: Path, precision: Precision, make: Maker
    ) -> dict[str, object]:
        made = make(folder / "resume.safetensors")
        if made is None:
            return {}
        model, judge = made.model, self.judge
        unchanged = model is judge.original and precision == "fp32"
        trials = judge.baselines if unchanged else judge.trials(model, precision)
        figures = judge.figures(model, trials[0], before_int8=precision != "int8")
        _store(model, folder)
        if not figures.breach:
            provenance = self.provenance if unchanged else self.provenance | {"steps": folder.name}
            write_bundle(folder / "bundle", trials, figures.gflops, provenance, measure="fastest")
        return {"made": made[1:], "figures": asdict(figures)}


def _store(model: Model, folder: Path) -> None:
    if isinstance(model, BareGraph):  # Only its ranges ever change.
        write_json(folder / _RANGES, {k: asdict(v) for k, v in model.int8.items()})
    else:
        save_checkpoint(model, folder / _CHECKPOINT)


def _restored(folder: Path, original: Model) -> Model:
    if isinstance(original, BareGraph):
        ranges = json.loads((folder / _RANGES).read_bytes())
        return replace(
            original, int8={k: parse(Int8Ranges, v, folder / _RANGES) for k, v in ranges.items()}
        )
    return load_checkpoint(folder / _CHECKPOINT).to(original.device)
