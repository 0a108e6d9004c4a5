"""How long a training run takes, and how to shorten it so that it ends within a time limit.

A run is shortened and never cut off: the learning rate still falls to its end, and the last epochs
still see whole frames. The number of epochs is fixed at the start. The steps of each are set just
before it, from the speed of the one before.
"""

import math
from dataclasses import dataclass, replace

from dmcep.train.recipe import Schedule

_MIN_EPOCHS = 20
"""Epochs are shortened rather than dropped below this many, since each corrects the forecast."""
_VALIDATION_SHARE = 0.15
_PLANNED_SHARE = 0.9
"""Of the limit. The rest absorbs a last epoch that is slower than forecast."""


@dataclass(frozen=True)
class Pace:
    """It is saved with the run, so that a resumed run follows the same plan."""

    epochs: int
    validate_every: int
    full_steps: int
    """The steps of an epoch that is not shortened."""
    finish_cost: float
    """How many steps on crops cost as much as one on whole frames."""
    limit_s: float | None = None
    spent_s: float = 0
    step_s: float = 0
    """A step on crops. 0 until one has been timed."""
    validation_s: float = 0

    def validates_after(self, epoch: int) -> bool:
        return (self.epochs - epoch) % self.validate_every == 0

    def fitted(self, schedule: Schedule) -> "Pace":
        """Fewer epochs and validations, where those of the recipe would overrun the limit."""
        if self.steps(schedule, 0) == self.full_steps:
            return self
        affordable = _VALIDATION_SHARE * self._usable_s() / self.validation_s
        mean_step_s = self.step_s * (1 + schedule.finish * (self.finish_cost - 1))
        steps = self._usable_s() / mean_step_s
        # Two steps an epoch at the least, which leaves time for validation and for saving.
        epochs = max(steps / self.full_steps, min(steps / 2, _MIN_EPOCHS), 1)
        epochs = min(int(epochs), self.epochs)
        every = max(math.ceil(epochs / max(affordable, 1)), self.validate_every)
        # The epochs that are left may make up for the others, should the steps prove quicker.
        full_steps = self.full_steps * self.epochs // epochs
        return replace(self, epochs=epochs, validate_every=every, full_steps=full_steps)

    def steps(self, schedule: Schedule, done: int) -> int:
        """The steps that each epoch can have, after `done` epochs."""
        if self.limit_s is None or done == self.epochs:
            return self.full_steps
        training_s = self._usable_s() - self._validations_s(done)
        steps = training_s / self.step_s / self._cost(schedule, done, self.epochs)
        return max(1, min(int(steps), self.full_steps))

    def left_s(self, schedule: Schedule, done: int) -> float:
        steps = self.steps(schedule, done) * self._cost(schedule, done, self.epochs)
        return steps * self.step_s + self._validations_s(done)

    def later_steps(self, schedule: Schedule, done: int) -> float:
        """All work that follows the next epoch's training, counted in that epoch's steps."""
        steps = self.steps(schedule, done) * self._cost(schedule, done + 1, self.epochs)
        validations = self._validations_s(done) / self.step_s if self.step_s else 0
        return (steps + validations) / self._cost(schedule, done, done + 1)

    def after(self, schedule: Schedule, done: int, epoch_s: float, validation_s: float) -> "Pace":
        """With the times of the epoch that followed `done` others, and of any validation."""
        return replace(
            self,
            spent_s=self.spent_s + epoch_s + validation_s,
            step_s=epoch_s / self.steps(schedule, done) / self._cost(schedule, done, done + 1),
            validation_s=validation_s or self.validation_s,
        )

    def _usable_s(self) -> float:
        assert self.limit_s is not None
        return _PLANNED_SHARE * self.limit_s - self.spent_s

    def _validations_s(self, done: int) -> float:
        return math.ceil((self.epochs - done) / self.validate_every) * self.validation_s

    def _cost(self, schedule: Schedule, start: int, stop: int) -> float:
        """Of one step in each of those epochs, in steps on crops."""
        finishes_in = replace(schedule, epochs=self.epochs).finishes_in
        return sum(self.finish_cost if finishes_in(epoch) else 1 for epoch in range(start, stop))
