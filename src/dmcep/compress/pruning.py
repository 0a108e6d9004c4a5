"""Steps 2 to 5 of the ladder: how far the structure can be cut within the budget."""

import bisect
import itertools
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from dmcep.benchmarks.compare import compare
from dmcep.benchmarks.evaluate import evaluate
from dmcep.benchmarks.thresholds import with_chosen_thresholds
from dmcep.compress import branches, slim
from dmcep.compress.channels import thinner_models, with_fewer_channels
from dmcep.compress.levels import without_deepest_level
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
_LEAST_HEADROOM = 0.9
"""With fewer points of the budget left, a deeper cut has no chance."""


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
        for name, cut in ("branches", self._branches), ("levels", self._levels):
            best = self._better(best, self._take(name, best, partial(cut, best.model, 0)))
        best = self._better(
            best, self._take("channels", best, partial(self._free_channels, best.model))
        )
        # It scores as the original does, in half the time.
        self.teacher = folded(best.model)

        depth, near_miss = 1.0, None
        for number in range(self.recipe.rounds):
            schedule = self._affordable(near_miss or best, number)
            if schedule.epochs < min(_LEAST_EPOCHS, self.recipe.recovery.epochs // 3):
                log.info("The time budget leaves no room for another round")
                break
            pruned = near_miss or self._cut(best, depth)
            # Once a cut has failed at half depth too, the change of activation may be the cause.
            relu = self.recipe.relu * (depth > 0.25)
            step = self._take("recover", pruned, partial(self._recover, pruned, relu, number))
            assert step is not None
            if near_miss is None and self._is_near_miss(step):
                near_miss = step
            else:
                best, depth, near_miss = self._better(best, step), depth / 2, None
            if best is step and self.recipe.budget.max_drop - step.figures.drop < _LEAST_HEADROOM:
                break
        return best

    def forecast_s(self, start: Step) -> float:
        """A generous guess at the whole run, from the time that measuring `start` took."""
        training_s = self._epoch_s(start, self.recipe.recovery) * self.recipe.recovery.epochs * 0.7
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
        step, goal_ms = best, (1 - self.recipe.cut) ** depth * self._estimated_ms(best.model)
        if depth > 0.25 and slim.weighted_fusions(step.model):
            step = self._take("slim", step, partial(self._constant_weights, step.model)) or step
        reach = depth * self.recipe.recoverable
        for name, cut in (("levels", self._levels), ("branches", self._branches)) * (reach > 0):
            step = self._take(name, step, partial(cut, step.model, reach)) or step
        return self._take("channels", step, partial(self._channels, step.model, goal_ms)) or step

    def _constant_weights(self, model: Dmcep, _: Path) -> Made:
        return Made(slim.with_constant_weights(model, self._fitting), "constant fusion weights")

    def _pooled_weights(self, model: Dmcep, _: Path) -> Made:
        rng = np.random.default_rng(self.recipe.recovery.seed)
        bad = [
            each(frame, rng) for each in degradations(self.train.spec) for frame in self._fitting
        ]
        return Made(slim.with_pooled_weights(model, self._fitting + bad), "pooled fusion weights")

    def _branches(self, model: Dmcep, reach: float, _: Path) -> Made | None:
        """As many of the ranked cuts as leave the model within `reach` points of the budget."""
        if not branches.smcfa_units(model):
            return None
        pruner = branches.BranchPruner(model, self._fitting)
        cuts = pruner.rank(self._unit_ms)
        count = bisect.bisect_left(
            range(1, len(cuts) + 1), True, key=lambda n: self._misses(pruner.apply(cuts[:n]), reach)
        )
        pruned = pruner.apply(cuts[:count])
        return Made(pruned, branches.describe(pruned)) if count else None

    def _levels(self, model: Dmcep, reach: float, _: Path) -> Made | None:
        made = None
        while (levels := model.spec.architecture.levels) > 1:
            model = without_deepest_level(model, self.train, self.recipe.recovery)
            if self._misses(model, reach):
                break
            made = Made(model, f"backbones end at P{levels + 1}")
        return made

    def _free_channels(self, model: Dmcep, _: Path) -> Made | None:
        if not self.recipe.free_channels:
            return None
        passes = thinner_models(model, 0, self.judge.costs, self.train, self.recipe.recovery)
        fitting = list(itertools.takewhile(lambda each: not self._misses(each, 0), passes))
        return _thinned(model, fitting[-1]) if fitting else None

    def _channels(self, model: Dmcep, goal_ms: float, _: Path) -> Made | None:
        share, costs = goal_ms / self._estimated_ms(model), self.judge.costs
        return _thinned(
            model, with_fewer_channels(model, share, costs, self.train, self.recipe.recovery)
        )

    def _estimated_ms(self, model: Dmcep) -> float:
        return sum(self.judge.costs.layer_ms(model).values())

    def _misses(self, model: Dmcep, reach: float) -> bool:
        """Judged in PyTorch, which spares an export for each candidate."""
        budget = self.recipe.budget
        trial = with_chosen_thresholds(evaluate(torch_pipeline(model), self.judge.val))
        comparison = compare(self.judge.baselines[0].validation, trial)
        if reach:
            return comparison.map50_95.points > budget.max_drop + reach
        return bool(budget.breach(comparison, {}, budget.margin(comparison.map50_95, True)))

    def _recover(self, step: Step, relu: float, number: int, state_file: Path) -> Made:
        student, schedule = (
            with_relu(step.model, relu),
            self._affordable(step, number),
        )
        steps = schedule.epochs * schedule.steps_per_epoch
        result = recovered(student, self.teacher, self.train, schedule, state_file)
        return Made(result, f"{steps} steps{f', {relu:.0%} ReLU' * (relu > 0)}", steps)

    def _affordable(self, step: Step, number: int) -> Schedule:
        """Round `number`'s recovery of `step`, shortened to what the time budget has left."""
        schedule = replace(self.recipe.recovery, seed=self.recipe.recovery.seed + number + 1)
        if step.name == "recover":  # After a near miss: shorter, gentler, ending on whole frames.
            epochs, rate = -(-schedule.epochs // 3), schedule.learning_rate / 3
            schedule = replace(schedule, epochs=epochs, learning_rate=rate, finish=0.3)
        left_s = self.until_s - self.taker.spent_s
        affordable = np.clip(left_s // self._epoch_s(step, schedule), 1, schedule.epochs)
        return replace(schedule, epochs=int(affordable))

    def _epoch_s(self, step: Step, schedule: Schedule) -> float:
        probe = partial(epoch_seconds, step.model, self.teacher, self.train, schedule)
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


def _thinned(before: Dmcep, after: Dmcep) -> Made | None:
    left = gflops(after) / gflops(before)
    return Made(after, f"{left:.0%} of the work left") if left < 1 else None
