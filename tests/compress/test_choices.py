"""What the passes decide, given the search's state."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from dmcep.compress.budget import Budget
from dmcep.compress.passes import channels
from dmcep.compress.passes.base import Context, PassResult, Step
from dmcep.compress.passes.distill import Distill, DistillAgain, with_relu
from dmcep.compress.passes.mixed_precision import Int8Inputs
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.stages import extra_round, stages

SCHEDULE = CompressRecipe().recovery


def step(parent=None, speedup=1, drop=0, **result):
    metrics = SimpleNamespace(speedup=speedup, drop=drop, breach="over" if drop > 1 else None)
    return Step("", Path("0"), PassResult(None, "", **result), metrics, parent)


def context(start, current=None, left_s=1e6, **measurer):
    """In which every epoch takes a second."""
    measurer = SimpleNamespace(budget=Budget(), target="cpu", costs=None, **measurer)
    cache = SimpleNamespace(remember=lambda *_: 1)
    return Context(None, measurer, cache, [], start, current or start, left_s, 0)


@pytest.mark.parametrize(
    ("speedup", "cost", "kept"), [(2, 0.1, True), (1, 0.1, False), (2, 0.5, False)]
)
def test_integer_inputs_are_kept_only_if_faster_and_cheap(speedup, cost, kept):
    int8 = step(start := step(speedup=0.5))
    assert Int8Inputs().accepts(step(int8, speedup, cost), context(start, int8)) == kept


def test_a_change_to_relu_is_kept_though_it_is_no_faster_in_float():
    relu = step(best := step(), pays_in_int8=True)
    assert relu.fault(best) is step(relu).fault(best) is None
    assert step(best).fault(best) == step(relu).fault(relu) == "is no faster"


def test_free_channel_cuts_stop_before_the_budget_breaks(thin, monkeypatch):
    cuts = [with_relu(thin) for _ in range(3)]
    monkeypatch.setattr(channels, "thinner_models", lambda *_: iter(cuts))
    monkeypatch.setattr(channels, "gflops", lambda model: 2 if model is thin else 1)
    state = context(step(), out_of_reach=lambda model, reach: model is cuts[2])
    assert channels.FreeChannels(SCHEDULE).run(thin, state).model is cuts[1]


@pytest.mark.parametrize(("drop", "again"), [(0.5, False), (1.5, True), (3, False)])
def test_only_a_near_miss_is_fine_tuned_again(drop, again):
    assert DistillAgain(SCHEDULE, 1).applies(None, context(step(), step(drop=drop))) == again


def test_a_near_miss_gets_a_gentle_fine_tuning_and_then_a_long_one():
    recipe = CompressRecipe(recovery=replace(SCHEDULE, epochs=6), rounds=1, long_round=False)
    tunings = [each for stage in stages(recipe) for each in stage if isinstance(each, Distill)]
    assert [each.schedule.epochs for each in tunings] == [6, 2, 12]


def test_a_recipe_with_no_rounds_fine_tunes_nothing():
    recipe = CompressRecipe(rounds=0)
    passes = [each for stage in (*stages(recipe), extra_round(recipe, 0.5)) for each in stage]
    assert not any(isinstance(each, Distill) for each in passes)


@pytest.mark.parametrize(
    ("left_s", "begun", "epochs"), [(5, False, 6), (9, True, 9), (99, True, 24)]
)
def test_fine_tuning_is_never_cut_to_a_few_steps(thin, left_s, begun, epochs):
    tuning, state = Distill(SCHEDULE, 1), context(step(), left_s=left_s)
    assert tuning.applies(thin, state) == begun
    assert tuning.resolved(thin, state).schedule.epochs == epochs


@pytest.mark.parametrize(("drop", "another"), [(0.05, True), (0.5, False)])
def test_another_round_needs_most_of_the_budget(thin, drop, another):
    best = step(step(), drop=drop, training_steps=600)
    assert Distill(SCHEDULE, 1).applies(thin, context(best)) == another
