import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from dmcep import Detector
from dmcep.benchmarks.evaluate import evaluate
from dmcep.benchmarks.ladder_report import ladder_html
from dmcep.benchmarks.tables import ladder_summary
from dmcep.compress import branches, cuts, ladder, pruning, quantization
from dmcep.compress.budget import Budget
from dmcep.compress.judge import Judge
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.recover import with_relu
from dmcep.compress.steps import Step
from dmcep.core.errors import DmcepError
from dmcep.data.frames import FrameSet
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.runtime.bundle import Bundle
from dmcep.train.loop import Trainer
from dmcep.workflows.demo import CHECKPOINT

DEFAULT = CompressRecipe()
QUICK = CompressRecipe(
    budget=Budget(max_drop=5, int8=5),
    target="cpu",
    rounds=1,
    cut=0.5,
    recoverable=0,
    free_channels=False,
    calibration_frames=8,
    degraded_frames=3,
    recovery=replace(DEFAULT.recovery, epochs=2, steps_per_epoch=1, batch=2, crop=96, finish=0),
    qat=replace(DEFAULT.qat, epochs=1, steps_per_epoch=1, batch=2),
)
NO_PRUNING = replace(QUICK, rounds=0)


@pytest.fixture(scope="module", autouse=True)
def _speed_without_a_clock():
    """No test may depend on timing, so the cost model stands in for the stopwatch."""

    def speed(judge, model, trial):
        latency_ms = judge.costs.total_ms(model, trial.graph.precision)
        return latency_ms, judge.costs.total_ms(judge.original, "fp32") / latency_ms

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Judge, "speed", speed)
        patch.setattr(cuts, "timed_unit_ms", lambda m, _: dict.fromkeys(branches.smcfa_units(m), 1))
        yield


@pytest.fixture(scope="module")
def finished(dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("ladder")
    return out, ladder.compress(CHECKPOINT, dataset, out, QUICK, device="cpu")


@pytest.fixture
def lean_file(thin, tmp_path, monkeypatch):
    """A model for the INT8 steps alone."""
    monkeypatch.setattr(pruning.Pruning, "climb", lambda self: self.start)
    save_checkpoint(thin, tmp_path / "lean.safetensors")
    return tmp_path / "lean.safetensors"


def taken(figures):
    return [(step["step"], step["kept"]) for step in figures["steps"]]


def test_a_step_that_recovery_cannot_save_is_undone(finished):
    _, figures = finished
    steps = taken(figures)
    assert steps[:4] == [(name, True) for name in ("fold", "slim", "branches", "levels")]
    assert steps[-4:-1] == [("channels", False), ("recover", False), ("int8", True)]
    assert "loses" in figures["steps"][-3]["reason"]


def test_the_reported_figure_is_the_bundles_own_on_test(finished, dataset, model):
    out, figures = finished
    result, test = figures["result"], FrameSet(dataset, "test", model.spec.input)
    assert json.loads((out / "ladder.json").read_text())["result"]["split"] == "test"
    for folder, key in ("bundle", "compressed"), ("baseline", "original"):
        overall = evaluate(Detector(out / folder, result["backend"]), test).overall
        assert overall.map50_95 == pytest.approx(result[key]["map50_95"], abs=1e-3)
        assert overall.recall == pytest.approx(result[key]["recall"], abs=1e-3)
    assert load_checkpoint(out / "model.safetensors").int8 is not None
    assert result["degraded"]["blank_depth"]["compressed"] < result["compressed"]["map50_95"] - 0.1


def test_each_kept_step_leaves_a_bundle_and_both_graphs_are_measured(finished):
    out, figures = finished
    for step in (step for step in figures["steps"] if step["kept"]):
        graph = Bundle(out / step["bundle"]).manifest.graphs["cpu"]
        assert graph.measured[step["backend"]].map50_95 == step["map50_95"]
    assert all(graph.measured for graph in Bundle(out / "bundle").manifest.graphs.values())


def test_a_small_set_never_reads_as_a_pass(finished):
    _, figures = finished
    assert "held" not in {each["verdict"] for each in figures["result"]["classes"].values()}
    assert "cannot prove it" in ladder_summary(figures)[-1]


def test_class_names_stay_text_in_the_report(finished):
    figures = json.loads(json.dumps(finished[1]).replace("nut_miss", "<b>nut</b>"))
    assert "&lt;b&gt;nut" in ladder_html(figures)
    assert "<b>" not in ladder_html(figures)


def test_a_killed_run_resumes_to_the_same_model(finished, dataset, tmp_path, monkeypatch):
    run_epoch = Trainer.run_epoch

    def dies_in_recovery(self, quiet=False):
        if list(tmp_path.glob("steps/*/resume.safetensors")):
            raise KeyboardInterrupt
        return run_epoch(self, quiet)

    # The same run as it stood before its recovery.
    shutil.copytree(
        finished[0] / "steps",
        tmp_path / "steps",
        ignore=shutil.ignore_patterns("*-recover", "*-int8", "*-inputs"),
    )
    notes = json.loads((journal := tmp_path / "steps/journal.json").read_text())
    journal.write_text(
        json.dumps(
            {k: v for k, v in notes.items() if not k.endswith(("recover", "int8", "inputs"))}
        )
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", dies_in_recovery)
        ladder.compress(CHECKPOINT, dataset, tmp_path, QUICK, device="cpu")
    assert [path.name for path in tmp_path.iterdir()] == ["steps"]
    with pytest.raises(DmcepError, match="another recipe"):
        ladder.compress(CHECKPOINT, dataset, tmp_path, NO_PRUNING, resume=True)

    monkeypatch.delattr(cuts, "with_fewer_channels")  # A finished step is not made again.
    figures = ladder.compress(CHECKPOINT, dataset, tmp_path, QUICK, resume=True, device="cpu")
    assert taken(figures) == taken(finished[1])
    for pattern in "model.safetensors", "steps/*-recover/model.safetensors":
        ((ours,), (theirs,)) = tmp_path.glob(pattern), finished[0].glob(pattern)
        assert ours.read_bytes() == theirs.read_bytes()


def test_a_budget_that_nothing_can_meet_gives_the_original_and_says_so(
    cli, thin, dataset, tmp_path
):
    (recipe := tmp_path / "r.yaml").write_text("{calibration_frames: 2, degraded_frames: 2}")
    options = "--max-drop", -50, "--minutes", 0, "--target", "cpu", "--recipe", recipe
    save_checkpoint(thin, checkpoint := tmp_path / "thin.safetensors")
    out = tmp_path / "out"
    status, printed, _ = cli(
        "compress", checkpoint, "--data", dataset.source, "--out", out, *options
    )
    assert status == 1
    assert "the original, only folded" in printed
    assert Bundle(out / "bundle").graph("cpu") == Bundle(out / "baseline").graph("cpu")


def test_int8_that_is_slower_on_the_cpu_stays_in_the_tensorrt_graph(
    lean_file, dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Judge, "speed", lambda _, __, t: (2, 0.5) if t.graph.precision == "int8" else (1, 1)
    )
    figures = ladder.compress(
        lean_file, dataset, tmp_path / "out", replace(NO_PRUNING, budget=Budget(20))
    )
    assert figures["steps"][1]["reason"] == "is no faster"
    graphs = Bundle(tmp_path / "out/bundle").manifest.graphs
    assert (graphs["cpu"].precision, graphs["tensorrt"].precision) == ("fp32", "int8")


@pytest.mark.parametrize(
    ("speedup", "cost", "kept"), [(2, 0.1, True), (1, 0.1, False), (2, 0.5, False)]
)
def test_integer_inputs_are_kept_only_if_faster_and_cheap(speedup, cost, kept):
    def step(name, parent, speedup, drop):
        figures = SimpleNamespace(speedup=speedup, drop=drop, breach=None)
        return Step(None, name, "", 0, False, None, figures, parent)

    made = {"int8": (1, 0), "inputs": (speedup, cost)}
    taker = SimpleNamespace(
        take=lambda name, parent, *_: step(name, parent, *made[name]),
        judge=SimpleNamespace(recipe=DEFAULT, target="cpu"),
        spent_s=0,
    )
    final, _ = quantization.Quantization(taker, None, 1).climb(step("fold", None, 0.5, 0))
    assert final.name == ("inputs" if kept else "int8")


def test_integer_inputs_reach_the_cpu_graph_alone(finished):
    out, figures = finished
    graphs = Bundle(out / figures["steps"][-1]["bundle"]).manifest.graphs
    left = set(graphs["tensorrt"].float_layers) - set(graphs["cpu"].float_layers)
    assert left == {"backbones.image.stem.0", "backbones.depth.stem.0"}


def test_a_sensitive_block_is_found_by_map_and_left_in_float(
    lean_file, dataset, tmp_path, monkeypatch
):
    calibrate = quantization.calibrate

    def with_one_ruinous_range(graph, frames):
        ranges = calibrate(graph, frames)
        return replace(
            ranges,
            activations=ranges.activations
            | {"head.classes.0.1:in": 1e4, "head.classes.0.0:out": 1e4},
        )

    monkeypatch.setattr(quantization, "calibrate", with_one_ruinous_range)
    recipe = replace(NO_PRUNING, target="tensorrt", budget=Budget(10))
    figures = ladder.compress(lean_file, dataset, tmp_path / "out", recipe)
    assert [step["step"] for step in figures["steps"]] == ["fold", "int8", "qat", "fallback"]
    assert (figures["steps"][-1]["detail"], figures["steps"][-1]["kept"]) == (
        "float: head.classes",
        True,
    )
    assert figures["result"]["estimated"] == (figures["result"]["backend"] == "tensorrt-simulated")


@pytest.mark.parametrize(("command", "split"), [("compress", "test"), ("train", "val")])
def test_a_split_with_nothing_to_score_is_refused_before_the_work(
    cli, dataset, tmp_path, command, split
):
    data = shutil.copytree(dataset.source.parent, tmp_path / "data")
    for path in data.glob(f"labels/{split}/*"):
        path.write_text("")
    model = [CHECKPOINT] * (command == "compress")
    status, _, error = cli(command, *model, "--data", data, "--out", tmp_path / "out")
    assert (status, f"`{split}` has no labelled object" in error) == (2, True)
    assert not list(tmp_path.glob("out/**/*.safetensors"))


def test_a_users_file_is_never_replaced(dataset, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(DmcepError, match=r"report\.html"):
        ladder.compress(CHECKPOINT, dataset, tmp_path, QUICK)
    with pytest.raises(DmcepError, match="would be replaced"):
        ladder.compress(tmp_path / "model.safetensors", dataset, tmp_path, QUICK)


def test_a_change_to_relu_is_kept_though_it_is_no_faster_in_float():
    def step(parent, swapped):
        return Step(None, "", "", 0, swapped, None, SimpleNamespace(speedup=2, breach=None), parent)

    best = step(None, False)
    relu = step(best, True)
    assert relu.fault(best) is step(relu, False).fault(best) is None
    assert step(best, False).fault(best) == step(relu, False).fault(relu) == "is no faster"


def test_free_channel_cuts_stop_before_the_budget_breaks(thin, train_frames, monkeypatch):
    passes = [with_relu(thin) for _ in range(3)]
    monkeypatch.setattr(cuts, "thinner_models", lambda *_: iter(passes))
    monkeypatch.setattr(cuts, "gflops", lambda model: 2 if model is thin else 1)
    monkeypatch.setattr(cuts.Cuts, "_misses", lambda _, model, reach: model is passes[2])
    taker = SimpleNamespace(journal=None, judge=SimpleNamespace(recipe=QUICK, costs=None))
    assert cuts.Cuts(thin, taker, train_frames).free_channels(thin, None).model is passes[1]


@pytest.mark.parametrize(
    ("drops", "epochs"),
    [([0.5], [6]), ([3], [6]), ([1.5, 0.5], [6, 2]), ([1.5, 1.2, 1.1], [6, 2, 12])],
)
def test_only_a_near_miss_is_recovered_again(thin, monkeypatch, drops, epochs):
    recipe, left, seen = (
        replace(DEFAULT, recovery=replace(DEFAULT.recovery, epochs=6)),
        iter(drops),
        [],
    )

    def take(_name, _parent, _precision, make):
        seen.append(make.args[-1].epochs)
        drop = next(left)
        return SimpleNamespace(figures=SimpleNamespace(drop=drop, breach="over" * (drop > 1)))

    taker = SimpleNamespace(take=take, journal=None, judge=SimpleNamespace(recipe=recipe))
    monkeypatch.setattr(pruning.Pruning, "_has_time", lambda *_: True)
    search = pruning.Pruning(SimpleNamespace(network=thin), taker, None, 0)
    assert (search._recovered(None, None, 1).figures.drop, seen) == (drops[-1], epochs)


@pytest.mark.parametrize(
    ("left_s", "begun", "epochs"), [(5, False, 6), (9, True, 9), (99, True, 24)]
)
def test_a_recovery_is_never_cut_to_a_few_steps(thin, monkeypatch, left_s, begun, epochs):
    taker = SimpleNamespace(spent_s=0, journal=None, judge=SimpleNamespace(recipe=DEFAULT))
    monkeypatch.setattr(pruning.Pruning, "_epoch_s", lambda *_: 1)
    search = pruning.Pruning(SimpleNamespace(network=thin), taker, None, left_s)
    assert search._has_time(None, None, DEFAULT.recovery) == begun
    assert search._affordable(None, None, DEFAULT.recovery).epochs == epochs
