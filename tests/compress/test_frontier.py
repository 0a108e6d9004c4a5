"""Which models are finished and which is shipped."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from dmcep import Detector
from dmcep.compress import frontier as frontier_module
from dmcep.compress import run
from dmcep.compress import stages as stages_module
from dmcep.compress.frontier import finished_models, frontier
from dmcep.compress.measure import Measurer
from dmcep.compress.passes.base import PassResult, Step
from dmcep.compress.stages import stages
from dmcep.runtime.backends import usable_backends


def step(parent, speedup, drop, training_steps=0):
    breach = "over" if drop > 1 else None
    metrics = SimpleNamespace(speedup=speedup, latency_ms=20 / speedup, drop=drop, breach=breach)
    return Step("", Path("0"), PassResult(metrics, "", training_steps), metrics, parent)


class Search:
    """INT8 doubles the speed, an extra round costs 2 points, and the host takes 1 ms a frame."""

    can_finish_another = True
    cache = SimpleNamespace(remember=lambda _, measure: measure())
    measurer = SimpleNamespace(pixels_to_boxes_ms=lambda runs: [1 + x.latency_ms for x, _ in runs])

    def __init__(self, rounds_left=9):
        self.best = step(step(step(None, 1, 0), 2, 0.05), 4, 0.6, training_steps=600)
        self.tuned, self.rounds_left = [self.best], rounds_left

    def search(self, *_, others):
        return self.best

    def finish(self, start, _):
        return step(start, 2 * start.metrics.speedup, start.metrics.drop)

    def run_stage(self, share, start):
        self.rounds_left -= 1
        faster = step(start, start.metrics.speedup / share, start.metrics.drop + 2, 600)
        return faster if self.rounds_left >= 0 else start

    def exported(self, _):
        return None


def shipped(search, count=4, min_fps=None):
    steps = finished_models(search, [[]], lambda share: share, count, min_fps)
    points, chosen = frontier(search, steps, min_fps)
    return [point.step.metrics.drop for point in points], chosen


def test_the_frontier_runs_from_lossless_to_beyond_the_budget():
    drops, chosen = shipped(Search())
    assert (drops, chosen.step.metrics.drop) == ([0.05, 0.6, 2.6], 0.6)
    assert chosen.fps == pytest.approx(1000 / (1 + 20 / 8))


def test_a_round_that_was_undone_is_the_fastest_bundle():
    search = Search(rounds_left=0)
    search.tuned.append(step(search.best, 6, 1.7, 600))
    assert shipped(search)[0] == [0.05, 0.6, 1.7]


def test_a_frontier_of_one_does_no_further_work():
    assert shipped(search := Search(), count=1)[0] == [0.6]
    assert search.rounds_left == 9


@pytest.mark.parametrize(("pruned", "wanted"), [(1.4, 2), (2.5, 2.5)])
def test_an_imported_model_is_never_slower_than_with_int8_alone(pruned, wanted):
    class OutOfTime(Search):
        """The search leaves no time to make INT8 hold the budget."""

        def search(self, *_, **__):
            self.finish = lambda start, _: start
            return self.best

    search = OutOfTime()
    search.steps = [step(None, 1, 0)]
    search.tuned = [best := step(search.steps[0], pruned, 0.8, 600)]
    search.best = best
    (result,) = finished_models(search, [[]], lambda share: share, 1, None, int8_alone=["int8"])
    assert result.metrics.speedup == wanted


@pytest.mark.parametrize(("min_fps", "drop"), [(100, 0.05), (250, 0.6), (400, 2.6)])
def test_min_fps_takes_the_most_accurate_that_is_fast_enough(min_fps, drop):
    _, chosen = shipped(Search(), min_fps=min_fps)
    assert chosen.fps >= min_fps
    assert chosen.step.metrics.drop == drop


def test_a_rate_out_of_reach_gives_the_fastest():
    drops, chosen = shipped(Search(rounds_left=1), min_fps=5000)
    assert chosen.step.metrics.drop == drops[-1] == 2.6


def test_the_long_round_and_an_extra_one_leave_bundles_and_too_slow_a_result_fails(
    cli, tiny_file, tiny_dataset, tmp_path, monkeypatch
):
    def estimated(measurer, runs):
        return [measurer.costs.total_ms(model, each.graph.precision) for model, each in runs]

    monkeypatch.setattr(Measurer, "latencies_ms", estimated)
    monkeypatch.setattr(Measurer, "pixels_to_boxes_ms", estimated)
    monkeypatch.setattr(run, "stages", lambda recipe: stages(recipe)[-2:])
    monkeypatch.setattr(frontier_module, "_MOST_EXTRA_ROUNDS", 1)
    (recipe := tmp_path / "recipe.yaml").write_text(
        "{target: cpu, calibration_frames: 2, degraded_frames: 1, budget: {max_drop: 99, int8: 9},"
        " recovery: {epochs: 1, steps_per_epoch: 1, batch: 2, crop: 0}}"
    )
    monkeypatch.setattr(stages_module, "_LONG_EPOCHS", 1)
    options = "--data", tiny_dataset.source, "--out", tmp_path / "out", "--recipe", recipe
    status, printed, _ = cli("compress", tiny_file, *options, "--min-fps", 1e6)
    assert (status, "TOO SLOW" in printed) == (1, True)

    ladder = json.loads((tmp_path / "out/ladder.json").read_text())
    assert {"streams", "layers", "recover"} <= {x["step"] for x in ladder["steps"] if x["kept"]}
    *_, fastest = rows = ladder["frontier"]
    assert fastest["chosen"]
    assert sorted(tmp_path.glob("out/frontier/*")) == [tmp_path / "out" / x["bundle"] for x in rows]
    for folder in "bundle", fastest["bundle"]:
        detector = Detector(tmp_path / "out" / folder)
        assert [detector.spec.width, detector.spec.height] == fastest["input"]
    assert "Finished bundles" in (tmp_path / "out/report.html").read_text()


def test_min_fps_for_tensorrt_needs_the_targets_times(cli, tiny_file, tiny_dataset, tmp_path):
    if usable_backends("tensorrt"):
        pytest.skip("TensorRT runs here")
    options = "--data", tiny_dataset.source, "--out", tmp_path, "--target", "tensorrt"
    status, _, error = cli("compress", tiny_file, *options, "--min-fps", 100)
    assert (status, "--costs" in error) == (2, True)
