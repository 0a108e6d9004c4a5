"""The ways to cut a network, each as a maker of one step. The search decides among them."""

import bisect
import itertools
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dmcep.benchmarks.compare import compare
from dmcep.benchmarks.evaluate import evaluate
from dmcep.benchmarks.thresholds import with_chosen_thresholds
from dmcep.compress import branches, slim
from dmcep.compress.channels import thinner_models, with_fewer_channels
from dmcep.compress.levels import without_deepest_level
from dmcep.compress.steps import Made, StepTaker
from dmcep.compress.unit_times import estimated_unit_ms, timed_unit_ms
from dmcep.core.preprocess import Frame
from dmcep.data.degrade import degradations
from dmcep.data.frames import FrameSet
from dmcep.model.counting import gflops
from dmcep.model.network import Dmcep
from dmcep.model.torch_backend import torch_pipeline

_FITTING_FRAMES = 32


class Cuts:
    """`reach` is how many points beyond the budget a cut may cost, for recovery to win back."""

    def __init__(self, original: Dmcep, taker: StepTaker, train: FrameSet) -> None:
        self.original, self.journal, self.train = original, taker.journal, train
        self.judge, self.recipe = taker.judge, taker.judge.recipe

    def constant_weights(self, model: Dmcep, _: Path) -> Made:
        return Made(slim.with_constant_weights(model, self._fitting), "constant fusion weights")

    def pooled_weights(self, model: Dmcep, _: Path) -> Made:
        rng = np.random.default_rng(self.recipe.recovery.seed)
        bad = [
            each(frame, rng) for each in degradations(self.train.spec) for frame in self._fitting
        ]
        return Made(slim.with_pooled_weights(model, self._fitting + bad), "pooled fusion weights")

    def branches(self, model: Dmcep, reach: float, _: Path) -> Made | None:
        if not branches.smcfa_units(model):
            return None
        pruner = branches.BranchPruner(model, self._fitting)
        cuts = pruner.rank(self._unit_ms)
        count = bisect.bisect_left(
            range(1, len(cuts) + 1), True, key=lambda n: self._misses(pruner.apply(cuts[:n]), reach)
        )
        pruned = pruner.apply(cuts[:count])
        return Made(pruned, branches.describe(pruned)) if count else None

    def levels(self, model: Dmcep, reach: float, _: Path) -> Made | None:
        made, shape = None, model.spec.architecture
        for levels in range(shape.levels, 1, -1) if shape.family == "dmcep" else ():
            model = without_deepest_level(model, self.train, self.recipe.recovery)
            if self._misses(model, reach):
                break
            made = Made(model, f"backbones end at P{levels + 1}")
        return made

    def free_channels(self, model: Dmcep, _: Path) -> Made | None:
        """As many as the budget bears with no recovery."""
        passes = thinner_models(model, 0, self.judge.costs, self.train, self.recipe.recovery)
        made = None
        for thinner in itertools.takewhile(lambda each: not self._misses(each, 0), passes):
            made = _thinned(model, thinner)
        return made

    def channels(self, model: Dmcep, goal_ms: float, _: Path) -> Made | None:
        share, costs = goal_ms / self.estimated_ms(model), self.judge.costs
        return _thinned(
            model, with_fewer_channels(model, share, costs, self.train, self.recipe.recovery)
        )

    def estimated_ms(self, model: Dmcep) -> float:
        return sum(self.judge.costs.layer_ms(model).values())

    def _misses(self, model: Dmcep, reach: float) -> bool:
        """Judged in PyTorch, which spares an export for each candidate."""
        budget, original = self.recipe.budget, self.judge.baselines[0].validation
        trial = with_chosen_thresholds(evaluate(torch_pipeline(model), self.judge.val))
        if reach:
            lost = 100 * (original.overall.map50_95 - trial.overall.map50_95)
            return lost > budget.max_drop + reach
        comparison = compare(original, trial)
        return bool(budget.breach(comparison, {}, budget.margin(comparison.map50_95, True)))

    @cached_property
    def _fitting(self) -> list[Frame]:
        return self.train.balanced(min(_FITTING_FRAMES, self.recipe.calibration_frames))

    @cached_property
    def _unit_ms(self) -> dict[str, float]:
        judge = self.judge
        if judge.target == "cpu" and not judge.costs.module_factors:
            measure = partial(timed_unit_ms, self.original, judge.original_graph)
        else:
            measure = partial(estimated_unit_ms, self.original, judge.costs)
        return self.journal.remember("SMCFA units", measure)


def _thinned(before: Dmcep, after: Dmcep) -> Made | None:
    left = gflops(after) / gflops(before)
    return Made(after, f"{left:.0%} of the work left") if left < 1 else None
