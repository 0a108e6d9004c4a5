"""Post-training quantization."""

import copy
from dataclasses import dataclass

from dmcep.compress.passes.base import Context, Pass, PassResult, Step
from dmcep.export.calibration import calibrate
from dmcep.model.imported import Model
from dmcep.vision.spec import TARGETS

PTQ_COST = 3
"""In units of the time that it takes to measure the original."""


@dataclass(frozen=True)
class Ptq(Pass[Model]):
    name, required = "int8", True
    frames: int

    def applies(self, model: Model, context: Context) -> bool:
        return True

    def run(self, model: Model, context: Context) -> PassResult:
        frames, result = context.train.balanced(self.frames), copy.deepcopy(model)
        result.int8 = dict.fromkeys(TARGETS, calibrate(context.measurer.traced(result), frames))
        return PassResult(result, f"{len(frames)} frames")


def costs_too_much(step: Step, context: Context) -> bool:
    """Whether INT8 breaks the budget, or takes more than its own share of it."""
    cost = step.metrics.drop - context.start.metrics.drop
    return breaks_the_budget(step, context) or cost > context.measurer.budget.int8


def breaks_the_budget(step: Step, context: Context) -> bool:
    """The frontier's fastest models are over it before they are quantized."""
    return bool(step.metrics.breach) and not context.start.metrics.breach


def more_accurate(step: Step, than: Step) -> bool:
    new, old = ((bool(each.metrics.breach), each.metrics.drop) for each in (step, than))
    return new < old
