"""What a pass is, what it may ask of the search, and what it leaves behind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from dmcep.compress.cache import Cache
from dmcep.compress.measure import Measurer, Metrics
from dmcep.data.frames import FrameSet
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep

_LEAST_GAIN = 1.03


class PassResult(NamedTuple):
    model: Model
    detail: str
    training_steps: int = 0
    pays_in_int8: bool = False
    """It need not be faster yet."""


@dataclass(frozen=True, eq=False)
class Step:
    """A pass's result, measured and stored."""

    name: str
    folder: Path
    result: PassResult
    metrics: Metrics
    parent: "Step | None" = None
    awaits_fine_tuning: bool = False

    @property
    def model(self) -> Model:
        return self.result.model

    @property
    def key(self) -> str:
        return self.folder.name.rpartition("-")[2]

    @property
    def lineage(self) -> list["Step"]:
        return [*(self.parent.lineage if self.parent else []), self]

    def fault(self, against: "Step") -> str | None:
        """Why this step cannot take the place of `against`, which may be over the budget itself."""
        pays = self.metrics.speedup >= _LEAST_GAIN * against.metrics.speedup
        pays |= any(step.result.pays_in_int8 for step in self.lineage[len(against.lineage) :])
        breach = None if against.metrics.breach and against.parent else self.metrics.breach
        return breach or (None if pays else "is no faster")


@dataclass(frozen=True)
class Context:
    train: FrameSet
    measurer: Measurer
    cache: Cache
    history: list[Step]
    """Every step so far, whether it was kept or not. The first is the original."""
    start: Step
    """The best step before this stage."""
    current: Step
    """The step whose model the pass gets."""
    left_s: float
    """Of the time budget."""
    measuring_s: float
    """How long it took to measure the original. Other work is forecast in this unit."""
    state_file: Path = Path()
    """Where a pass that trains can keep its state, to resume after a kill."""


class Pass[M: Model](ABC):
    """A frozen dataclass whose fields are its settings. Results are cached by those."""

    name: ClassVar[str]
    required: ClassVar[bool] = False
    """Its whole stage is skipped unless this pass applies at the stage's start."""

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, Dmcep)

    def resolved(self, model: M, context: Context) -> Self:
        """With the settings filled in that depend on how far the search has come."""
        return self

    @abstractmethod
    def run(self, model: M, context: Context) -> PassResult | None:
        """A new model, or None if there was nothing to change."""

    def accepts(self, step: Step, context: Context) -> bool:
        """Whether the stage goes on from `step`, or from the step before it."""
        return True

    def forecast_s(self, context: Context) -> float:
        return context.measuring_s
