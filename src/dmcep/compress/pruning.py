"""Steps 2 to 5 of the ladder: how far the structure can be cut within the budget."""

import bisect
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dmcep.benchmarks.compare import compare
from dmcep.benchmarks.evaluate import evaluate
from dmcep.benchmarks.thresholds import with_chosen_thresholds
from dmcep.compress import branches, slim
from dmcep.compress.channels import with_fewer_channels
from dmcep.compress.recover import epoch_seconds, recovered, with_relu
from dmcep.compress.steps import Made, Maker, Step, StepTaker
from dmcep.compress.unit_times import estimated_unit_ms, timed_unit_ms
from dmcep.core.preprocess import Frame
from dmcep.core.progress import log
from dmcep.data.degrade import degradations
from dmcep.data.frames import FrameSet
from dmcep.model.counting import gflops
from dmcep.model.fold import folded
from dmcep.model.network import Dmcep
from dmcep.model.torch_backend import torch_pipeline
from dmcep.train.recipe import Schedule

_FITTING_FRAMES = 32
_LEAST_EPOCHS = 3
_NEAR_MISS_POINTS = 1.0


class Pruning:
    def __init__(self, taker: StepTaker, train: FrameSet, until_s: float) -> None:
        self.taker, self.judge, self.recipe = taker, taker.judge, taker.judge.recipe
        self.train, self.until_s = train, until_s
        self.teacher = folded(self.judge.original)

    def climb(self, start: Step) -> Step:
        """The fastest float model found. Cuts that need no training come first."""
        best = start
        for make in self._constant_weights, self._pooled_weights:
            if best is start and slim.weighted_fusions(start.model):
                best = self._better(best, self._take("slim", best, partial(make, best.model)))
        if branches.smcfa_units(best.model):
            cut = self._take("branches", best, partial(self._free_branches, best.model))
            best = self._better(best, cut)

        depth, near_miss = 1.0, None
        for number in range(self.recipe.rounds):
            schedule = self._affordable(near_miss or best, number)
            if schedule.epochs < _LEAST_EPOCHS <= self.recipe.recovery.epochs:
                log.info("The time budget leaves no room for another round")
                break
            pruned = near_miss or self._cut(best, depth)
            # Once a cut has failed at half depth too, the change of activation may be the cause.
            relu = self.recipe.relu and depth > 0.25
            step = self._take("recover", pruned, partial(self._recover, pruned, relu, number))
            assert step is not None
            if not step.fault(best):
                best, near_miss = step, None
            elif near_miss is None and self._is_near_miss(step):
                near_miss = step
            else:
                depth, near_miss = depth / 2, None
        return best

    def forecast_s(self, start: Step) -> float:
        """A generous guess at the whole run, from the time that measuring `start` took."""
        training_s = self._epoch_s(start) * self.recipe.recovery.epochs * 0.7
        return self.taker.spent_s * 15 + self.recipe.rounds * (training_s + self.taker.spent_s * 4)

    def _take(self, name: str, parent: Step, make: Maker) -> Step | None:
        return self.taker.take(name, parent, "fp16", make)

    def _better(self, best: Step, step: Step | None) -> Step:
        return step if step and not step.fault(best) else best

    def _is_near_miss(self, step: Step) -> bool:
        reach = self.recipe.budget.max_drop + _NEAR_MISS_POINTS
        return step.figures.breach is not None and step.figures.drop < reach

    def _cut(self, best: Step, depth: float) -> Step:
        """A round's cuts, which are judged only once recovery has followed them."""
        step = best
        if depth > 0.25 and slim.weighted_fusions(step.model):
            step = self._take("slim", step, partial(self._constant_weights, step.model)) or step
        if branches.smcfa_units(step.model):
            step = self._take("branches", step, partial(self._branches, step.model, depth)) or step
        return self._take("channels", step, partial(self._channels, step.model, depth)) or step

    def _constant_weights(self, model: Dmcep, _: Path) -> Made:
        return Made(slim.with_constant_weights(model, self._fitting), "constant fusion weights")

    def _pooled_weights(self, model: Dmcep, _: Path) -> Made:
        rng = np.random.default_rng(self.recipe.recovery.seed)
        bad = [
            each(frame, rng) for each in degradations(self.train.spec) for frame in self._fitting
        ]
        return Made(slim.with_pooled_weights(model, self._fitting + bad), "pooled fusion weights")

    def _free_branches(self, model: Dmcep, _: Path) -> Made | None:
        """As many of the ranked cuts as the budget bears with no recovery, judged in PyTorch."""
        pruner = branches.BranchPruner(model, self._fitting)
        cuts, budget = pruner.rank(self._unit_ms), self.recipe.budget

        def breaks_budget(count: int) -> bool:
            trial = evaluate(torch_pipeline(pruner.apply(cuts[:count])), self.judge.val)
            comparison = compare(self.judge.baselines[0].validation, with_chosen_thresholds(trial))
            return bool(budget.breach(comparison, {}, budget.margin(comparison.map50_95, True)))

        count = bisect.bisect_left(range(1, len(cuts) + 1), True, key=breaks_budget)
        pruned = pruner.apply(cuts[:count])
        return Made(pruned, branches.describe(pruned)) if count else None

    def _branches(self, model: Dmcep, depth: float, _: Path) -> Made:
        pruner = branches.BranchPruner(model, self._fitting)
        cuts = pruner.rank(self._unit_ms)
        gained_ms = np.cumsum([cut.gained_ms for cut in cuts])
        pruned = pruner.apply(cuts[: 1 + np.searchsorted(gained_ms, depth * gained_ms[-1])])
        return Made(pruned, branches.describe(pruned))

    def _channels(self, model: Dmcep, depth: float, _: Path) -> Made | None:
        share, costs = (1 - self.recipe.cut) ** depth, self.judge.costs
        pruned = with_fewer_channels(model, share, costs, self.train, self.recipe.recovery)
        left = gflops(pruned) / gflops(model)
        return Made(pruned, f"{left:.0%} of the work left") if left < 1 else None

    def _recover(self, step: Step, relu: bool, number: int, state_file: Path) -> Made:
        student, schedule = (
            with_relu(step.model) if relu else step.model,
            self._affordable(step, number),
        )
        steps = schedule.epochs * schedule.steps_per_epoch
        result = recovered(student, self.teacher, self.train, schedule, state_file)
        return Made(result, f"{steps} steps{', ReLU' * relu}", steps)

    def _affordable(self, step: Step, number: int) -> Schedule:
        """Round `number`'s recovery of `step`, shortened to what the time budget has left."""
        schedule = replace(self.recipe.recovery, seed=self.recipe.recovery.seed + number + 1)
        left_s = self.until_s - self.taker.spent_s
        epochs = np.clip(left_s // self._epoch_s(step), 1, schedule.epochs)
        return replace(schedule, epochs=int(epochs))

    def _epoch_s(self, step: Step) -> float:
        probe = partial(epoch_seconds, step.model, self.teacher, self.train, self.recipe.recovery)
        return self.taker.journal.remember(f"epoch of {step.folder.name}", probe)

    @cached_property
    def _fitting(self) -> list[Frame]:
        return self.train.balanced(min(_FITTING_FRAMES, self.recipe.calibration_frames))

    @cached_property
    def _unit_ms(self) -> dict[str, float]:
        judge = self.judge
        if judge.target == "cpu" and not judge.costs.module_factors:
            measure = partial(timed_unit_ms, judge.original, judge.original_graph)
        else:
            measure = partial(estimated_unit_ms, judge.original, judge.costs)
        return self.taker.journal.remember("SMCFA units", measure)
