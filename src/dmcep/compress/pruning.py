"""Steps 2 to 5 of the ladder: how far the structure can be cut within the budget."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dmcep.compress.cuts import Cuts
from dmcep.compress.recover import epoch_seconds, recovered, with_relu
from dmcep.compress.slim import weighted_fusions
from dmcep.compress.steps import Made, Maker, Step, StepTaker
from dmcep.core.progress import log
from dmcep.data.frames import FrameSet
from dmcep.model.fold import folded
from dmcep.model.network import Dmcep
from dmcep.train.recipe import Schedule

_LEAST_STEPS = 150
"""A recovery is not shortened below this. It could pass on `val` and still harm a class."""
_NEAR_MISS_POINTS = 1.0
_LEAST_HEADROOM = 0.9
"""With fewer points of the budget left, a deeper cut has no chance."""


class Pruning:
    def __init__(self, start: Step, taker: StepTaker, train: FrameSet, until_s: float) -> None:
        self.start, self.taker, self.recipe = start, taker, taker.judge.recipe
        self.train, self.until_s = train, until_s
        self.cuts, self._recoveries = Cuts(start.network, taker, train), 0

    def climb(self) -> Step:
        """The fastest float model found."""
        best = self._untrained()
        teacher = folded(best.network)  # It scores as the original does, in half the time.
        for depth in (0.5**number for number in range(self.recipe.rounds)):
            if not self._has_time(best, teacher, self.recipe.recovery):
                log.info("The time budget leaves no room for another round")
                break
            # Once a cut has failed at half depth too, the change of activation may be the cause.
            step = self._recovered(
                self._cut(best, depth), teacher, self.recipe.relu * (depth > 0.25)
            )
            best = _better(best, step)
            if best is step and self.recipe.budget.max_drop - step.figures.drop < _LEAST_HEADROOM:
                break
        return best

    def forecast_s(self) -> float:
        """A generous guess at the whole run, from the time that measuring the start took."""
        schedule, spent_s = self.recipe.recovery, self.taker.spent_s
        training_s = self._epoch_s(self.start, self.start.network, schedule) * schedule.epochs * 0.7
        return spent_s * 15 + self.recipe.rounds * (training_s + spent_s * 4)

    def _untrained(self) -> Step:
        """The cuts that need no training."""
        best, cuts = self.start, self.cuts
        for make in cuts.constant_weights, cuts.pooled_weights:
            if best is self.start and weighted_fusions(best.network):
                best = _better(best, self._take("slim", best, partial(make, best.network)))
        for name, cut in ("branches", cuts.branches), ("levels", cuts.levels):
            best = _better(best, self._take(name, best, partial(cut, best.network, 0)))
        if self.recipe.free_channels:
            thinner = self._take("channels", best, partial(cuts.free_channels, best.network))
            best = _better(best, thinner)
        return best

    def _cut(self, best: Step, depth: float) -> Step:
        """A round's cuts, which are judged only once recovery has followed them."""
        step, cuts, reach = best, self.cuts, depth * self.recipe.recoverable
        goal_ms = (1 - self.recipe.cut) ** depth * cuts.estimated_ms(best.network)
        if depth > 0.25 and weighted_fusions(step.network):
            step = self._take("slim", step, partial(cuts.constant_weights, step.network)) or step
        for name, cut in (("levels", cuts.levels), ("branches", cuts.branches)) * (reach > 0):
            step = self._take(name, step, partial(cut, step.network, reach)) or step
        return self._take("channels", step, partial(cuts.channels, step.network, goal_ms)) or step

    def _take(self, name: str, parent: Step, make: Maker) -> Step | None:
        return self.taker.take(name, parent, "fp16", make)

    def _recovered(self, step: Step, teacher: Dmcep, relu: float) -> Step:
        """A recovery that just misses the budget is followed by a gentler one, then a longer."""
        first, reach = self.recipe.recovery, self.recipe.budget.max_drop + _NEAR_MISS_POINTS
        for schedule in first, _gentler(first), _longer(first):
            if schedule is not first and not self._has_time(step, teacher, schedule):
                break
            self._recoveries += 1
            seeded = replace(schedule, seed=schedule.seed + self._recoveries)
            step = (
                self._take("recover", step, partial(self._recover, step, teacher, relu, seeded))
                or step
            )
            if not step.figures.breach or step.figures.drop >= reach:
                break
        return step

    def _has_time(self, step: Step, teacher: Dmcep, schedule: Schedule) -> bool:
        return self._epochs_left(step, teacher, schedule) >= _least_epochs(schedule)

    def _recover(
        self, step: Step, teacher: Dmcep, relu: float, schedule: Schedule, state_file: Path
    ) -> Made:
        student, schedule = with_relu(step.network, relu), self._affordable(step, teacher, schedule)
        layers = zip(student.convs(), step.network.convs(), strict=True)
        swapped = any(new.activation != old.activation for (_, new), (_, old) in layers)
        steps = schedule.epochs * schedule.steps_per_epoch
        result = recovered(student, teacher, self.train, schedule, state_file)
        return Made(result, f"{steps} steps{f', {relu:.0%} ReLU' * (relu > 0)}", steps, swapped)

    def _affordable(self, step: Step, teacher: Dmcep, schedule: Schedule) -> Schedule:
        """Shortened to what the time budget has left."""
        left = self._epochs_left(step, teacher, schedule)
        return replace(
            schedule, epochs=int(np.clip(left, _least_epochs(schedule), schedule.epochs))
        )

    def _epochs_left(self, step: Step, teacher: Dmcep, schedule: Schedule) -> float:
        return (self.until_s - self.taker.spent_s) // self._epoch_s(step, teacher, schedule)

    def _epoch_s(self, step: Step, teacher: Dmcep, schedule: Schedule) -> float:
        probe = partial(epoch_seconds, step.network, teacher, self.train, schedule)
        return self.taker.journal.remember(f"epoch of {step.folder.name}", probe)


def _better(best: Step, step: Step | None) -> Step:
    return step if step and not step.fault(best) else best


def _least_epochs(schedule: Schedule) -> int:
    return min(schedule.epochs, -(-_LEAST_STEPS // schedule.steps_per_epoch))


def _gentler(schedule: Schedule) -> Schedule:
    """Shorter, slower, and ending on whole frames."""
    epochs, rate = -(-schedule.epochs // 3), schedule.learning_rate / 3
    return replace(schedule, epochs=epochs, learning_rate=rate, finish=0.3)


def _longer(schedule: Schedule) -> Schedule:
    return replace(schedule, epochs=2 * schedule.epochs, learning_rate=schedule.learning_rate * 0.6)
