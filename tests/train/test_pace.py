"""Time limits and estimates, on a clock that only the simulated work advances."""

import logging
import re
from dataclasses import replace

import pytest
import torch

from dmcep.core.errors import DmcepError
from dmcep.core.log import duration
from dmcep.model.architecture import Architecture
from dmcep.model.checkpoint import read_tensors
from dmcep.train import loop, run
from dmcep.train.pace import Pace
from dmcep.train.recipe import Recipe, Schedule

SCHEDULE = Schedule(epochs=30, steps_per_epoch=200)


def simulate(limit_s, step_s=lambda now_s: 1.0, finish_cost=4, schedule=SCHEDULE):
    """The pace at the start, each epoch's steps, and the time taken. Validation takes 20 s."""
    pace = first = Pace(schedule.epochs, 2, 200, 4, limit_s, 0, 1.0, 20.0).fitted(schedule)
    now_s, steps = 0.0, []
    for done in range(pace.epochs):
        steps.append(pace.steps(schedule, done))
        cost = finish_cost if replace(schedule, epochs=pace.epochs).finishes_in(done) else 1
        epoch_s = steps[-1] * cost * step_s(now_s) + 0.5
        validation_s = 20 * pace.validates_after(done + 1)
        pace, now_s = (
            pace.after(schedule, done, epoch_s, validation_s),
            now_s + epoch_s + validation_s,
        )
    return first, steps, now_s


@pytest.mark.parametrize("limit_s", [120, 600, 3000, 7000])
@pytest.mark.parametrize("finish_cost", [3, 4, 5])
@pytest.mark.parametrize("slowdown", [1, 2.5])
def test_a_run_uses_most_of_its_limit_and_no_more(limit_s, finish_cost, slowdown):
    def step_s(now_s):  # Another job starts on the machine.
        return slowdown if now_s > limit_s / 3 else 1

    first, _, taken_s = simulate(limit_s, step_s, finish_cost)
    assert 0.75 * limit_s < taken_s <= limit_s
    assert first.validates_after(first.epochs)


def test_a_generous_limit_changes_nothing():
    first, steps, taken_s = simulate(100_000)
    assert (steps, first.validate_every) == ([200] * 30, 2)
    # 27 epochs on crops, 3 on whole frames at four times the cost, and 15 validations.
    assert first.left_s(SCHEDULE, 0) == 27 * 200 + 3 * 800 + 15 * 20 == taken_s - 30 * 0.5
    assert first.later_steps(SCHEDULE, 0) == first.left_s(SCHEDULE, 0) - 200
    assert first.later_steps(SCHEDULE, 28) == (800 + 20) / 4


def test_a_recipe_of_very_many_epochs_and_a_limit_too_short_for_anything():
    assert 500 < simulate(600, schedule=replace(SCHEDULE, epochs=10_000))[2] <= 600
    assert simulate(1)[1] == [1]


def test_durations_are_rounded_to_a_fitting_unit():
    assert [duration(x) for x in (41.6, 600, 9000)] == ["42 s", "10 min", "2.5 h"]


def test_a_shortened_run_completes_its_schedule_and_resumes_exactly(
    dataset, tmp_path, monkeypatch, caplog
):
    schedule = Schedule(epochs=4, steps_per_epoch=1000, batch=2, crop=32, finish=0.25)
    recipe = Recipe(Architecture(1 / 32, smcfa=()), 64, schedule, validate_every=4)
    now_s, dies_at_s, rates, sides = [0.0], [float("inf")], [], []
    batch_loss, answers, learning_rate = loop.batch_loss, run.answers, loop.learning_rate

    def timed_step(model, inputs, *rest):
        sides.append(inputs[0].shape[-1])
        now_s[0] += 3 * (sides[-1] / 32) ** 2
        if now_s[0] > dies_at_s[0]:
            raise KeyboardInterrupt
        return batch_loss(model, inputs, *rest)

    def timed_validation(*arguments):
        now_s[0] += 0.5
        return answers(*arguments)

    def train(name, minutes=1.5, **options):
        now_s[0] = 0.0
        return run.train(
            dataset, tmp_path / name, recipe, minutes=minutes, clock=lambda: now_s[0], **options
        )

    monkeypatch.setattr(loop, "batch_loss", timed_step)
    monkeypatch.setattr(run, "answers", timed_validation)
    monkeypatch.setattr(
        loop, "learning_rate", lambda *x: rates.append(learning_rate(*x)) or rates[-1]
    )
    monkeypatch.setattr(logging.getLogger("dmcep"), "handlers", [caplog.handler])
    with caplog.at_level(logging.INFO, "dmcep"):
        whole = train("whole")
    assert 70 < now_s[0] <= 90
    assert (sides[0], sides[-1]) == (32, 64)
    assert rates[-1] < 0.15 * max(rates)
    assert whole.best is whole.epochs[-1]
    # After 3 steps of probing and 3 of training, the estimate is for the whole run.
    left_s = int(re.search(r"Epoch 1 of 4: .* about (\d+) s left", caplog.text)[1])
    assert left_s == pytest.approx(now_s[0] - 6 * 3, abs=6)

    dies_at_s[0] = 33
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    dies_at_s[0] = float("inf")
    with pytest.raises(DmcepError, match="another --minutes"):
        train("broken", minutes=2, resume=True)
    assert train("broken", resume=True).epochs == whole.epochs
    states = [read_tensors(tmp_path / name / run.STATE)[0] for name in ("whole", "broken")]
    torch.testing.assert_close(*states, rtol=0, atol=0)
