import json
import shutil
from dataclasses import dataclass, replace

import pytest

from dmcep import Detector
from dmcep.compress import run
from dmcep.compress.budget import Budget
from dmcep.compress.measure import Measurer
from dmcep.compress.passes import channels, distill, fusion_weights, ptq, smcfa
from dmcep.compress.passes.base import Pass, PassResult
from dmcep.compress.passes.distill import with_relu
from dmcep.compress.recipe import CompressRecipe
from dmcep.compress.stages import stages
from dmcep.core.errors import DmcepError
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import evaluate
from dmcep.model.checkpoint import load_checkpoint
from dmcep.reports.compress_page import compress_html
from dmcep.reports.tables import compress_summary
from dmcep.runtime.bundle import Bundle
from dmcep.train.loop import Trainer
from dmcep.workflows.demo import CHECKPOINT
from dmcep.workflows.exporting import export_bundle

DEFAULT = CompressRecipe()
QUICK = CompressRecipe(
    budget=Budget(max_drop=5, int8=5),
    target="cpu",
    rounds=1,
    frontier=1,
    long_round=False,
    smallest_input=1,
    cut=0.5,
    recoverable=0,
    free_channels=False,
    calibration_frames=4,
    degraded_frames=1,
    recovery=replace(DEFAULT.recovery, epochs=2, steps_per_epoch=1, batch=2, crop=96, finish=0),
    qat=replace(DEFAULT.qat, epochs=1, steps_per_epoch=1, batch=2),
)
NO_PRUNING = replace(QUICK, rounds=0)


@pytest.fixture(scope="module", autouse=True)
def _speed_without_a_clock():
    """No test may depend on timing, so the cost model stands in for the stopwatch."""

    def estimated(measurer, runs):
        return [measurer.costs.total_ms(model, each.graph.precision) for model, each in runs]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Measurer, "latencies_ms", estimated)
        patch.setattr(smcfa, "timed_unit_ms", lambda m, _: dict.fromkeys(smcfa.smcfa_units(m), 1))
        patch.setattr(distill, "epoch_s", lambda *_: 1)
        yield


def compress(*arguments):
    return run.compress(*arguments, device="cpu").to_json(pictures=True)


@pytest.fixture(scope="module")
def finished(small_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("ladder")
    return out, compress(CHECKPOINT, small_dataset, out, QUICK)


@pytest.fixture
def int8_steps_alone(without_openvino, monkeypatch):
    monkeypatch.setattr(run, "stages", lambda recipe: stages(recipe)[-1:])


def taken(figures):
    return [(step["step"], step["kept"]) for step in figures["steps"]]


def test_a_step_that_fine_tuning_cannot_save_is_undone(finished):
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
    assert load_checkpoint(out / "model.safetensors").int8.keys() == {"cpu", "tensorrt"}
    assert result["degraded"]["blank_depth"]["compressed"] < result["compressed"]["map50_95"] - 0.1


def test_each_kept_step_leaves_a_bundle_and_both_graphs_are_measured(finished):
    out, figures = finished
    for step in (step for step in figures["steps"] if step["kept"]):
        graphs = Bundle(out / step["bundle"]).manifest.graphs
        assert graphs["cpu"].measured[step["backend"]].map50_95 == step["map50_95"]
        assert graphs["tensorrt"].measured
        assert set(graphs["tensorrt"].thresholds) != {0.25}
    assert all(graph.measured for graph in Bundle(out / "bundle").manifest.graphs.values())


def test_a_small_set_never_reads_as_a_pass(finished):
    _, figures = finished
    assert "held" not in {each["verdict"] for each in figures["result"]["classes"].values()}
    assert "cannot prove it" in compress_summary(figures)[-1]


def test_class_names_stay_text_in_the_report(finished):
    figures = json.loads(json.dumps(finished[1]).replace("nut_miss", "<b>nut</b>"))
    assert "&lt;b&gt;nut" in compress_html(figures)
    assert "<b>" not in compress_html(figures)


def test_a_budget_that_nothing_can_meet_gives_the_original_and_says_so(
    cli, without_openvino, tiny_file, tiny_dataset, tmp_path
):
    (recipe := tmp_path / "r.yaml").write_text("{calibration_frames: 2, degraded_frames: 2}")
    options = "--max-drop", -50, "--minutes", 0, "--target", "cpu", "--recipe", recipe
    out = tmp_path / "out"
    status, printed, _ = cli(
        "compress", tiny_file, "--data", tiny_dataset.source, "--out", out, *options
    )
    assert status == 1
    assert "the original, only folded" in printed
    assert Bundle(out / "bundle").graph("cpu") == Bundle(out / "baseline").graph("cpu")


def test_int8_that_is_slower_on_the_cpu_stays_in_the_tensorrt_graph(
    int8_steps_alone, tiny_file, tiny_dataset, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        Measurer,
        "latencies_ms",
        lambda _, runs: [1 + (x.graph.precision == "int8") for _, x in runs],
    )
    recipe = replace(NO_PRUNING, budget=Budget(20))
    figures = compress(tiny_file, tiny_dataset, tmp_path / "out", recipe)
    assert figures["steps"][1]["reason"] == "is no faster"
    graphs = Bundle(tmp_path / "out/bundle").manifest.graphs
    assert (graphs["cpu"].precision, graphs["tensorrt"].precision) == ("fp32", "int8")

    # What the search rejected must not come back through `export`.
    export_bundle(tmp_path / "out/model.safetensors", tmp_path / "again", None, None)
    graphs = Bundle(tmp_path / "again").manifest.graphs
    assert (graphs["cpu"].precision, graphs["tensorrt"].precision) == ("fp32", "int8")


def test_integer_inputs_reach_the_cpu_graph_alone(finished):
    out, figures = finished
    graphs = Bundle(out / figures["steps"][-1]["bundle"]).manifest.graphs
    left = set(graphs["tensorrt"].float_layers) - set(graphs["cpu"].float_layers)
    assert left == {"backbones.image.stem.0", "backbones.depth.stem.0"}


def test_a_sensitive_block_is_found_by_map_and_left_in_float(
    int8_steps_alone, thin_file, small_dataset, tmp_path, monkeypatch
):
    calibrate = ptq.calibrate

    def with_one_ruinous_range(graph, frames):
        ranges = calibrate(graph, frames)
        return replace(
            ranges,
            activations=ranges.activations
            | {"head.classes.0.1:in": 1e4, "head.classes.0.0:out": 1e4},
        )

    monkeypatch.setattr(ptq, "calibrate", with_one_ruinous_range)
    recipe = replace(NO_PRUNING, target="tensorrt", budget=Budget(10))
    figures = compress(thin_file, small_dataset, tmp_path / "out", recipe)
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
        compress(CHECKPOINT, dataset, tmp_path, QUICK)
    with pytest.raises(DmcepError, match="would be replaced"):
        compress(tmp_path / "model.safetensors", dataset, tmp_path, QUICK)


def test_a_bundle_carries_each_tensorrt_variant_with_its_own_accuracy(finished):
    manifest = Bundle(finished[0] / "bundle").manifest
    assert list(manifest.variants) == ["int8-fp16", "int8-fp32", "fp16"]
    scores = {
        x.map50_95
        for key in manifest.variants.values()
        for x in manifest.graphs[key].measured.values()
    }
    assert len(scores) == 3


def test_milliseconds_and_speed_agree_in_every_row_and_in_the_summary(finished):
    steps, result = finished[1]["steps"], finished[1]["result"]
    for step in [*steps, result]:
        assert step["latency_ms"] * step["speedup"] == pytest.approx(steps[0]["latency_ms"])
    assert result["speedup"] == [step["speedup"] for step in steps if step["kept"]][-1]


def test_the_same_command_resumes_and_another_budget_starts_anew(
    finished, small_dataset, tmp_path, monkeypatch
):
    dataset, run_epoch = small_dataset, Trainer.run_epoch

    def dies_in_fine_tuning(self, quiet=False):
        if list(tmp_path.glob("steps/*/resume.safetensors")):
            raise KeyboardInterrupt
        return run_epoch(self, quiet)

    def deleted(*_):
        pytest.fail("A finished step was made again.")

    shutil.copytree(
        finished[0] / "steps", tmp_path / "steps", ignore=shutil.ignore_patterns("*-recover-*")
    )
    monkeypatch.setattr(channels, "with_fewer_channels", deleted)
    monkeypatch.setattr(fusion_weights, "with_constant_weights", deleted)
    monkeypatch.setattr(ptq, "calibrate", deleted)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", dies_in_fine_tuning)
        compress(CHECKPOINT, dataset, tmp_path, QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["steps"]

    assert taken(compress(CHECKPOINT, dataset, tmp_path, QUICK)) == taken(finished[1])
    for pattern in "model.safetensors", "steps/*-recover-*/model.safetensors":
        ((ours,), (theirs,)) = tmp_path.glob(pattern), finished[0].glob(pattern)
        assert ours.read_bytes() == theirs.read_bytes()

    # Another budget changes every choice, and the steps of the old one leave the listing.
    with pytest.raises(pytest.fail.Exception, match="made again") as stop:
        compress(CHECKPOINT, dataset, tmp_path, replace(QUICK, budget=Budget(4)))
    assert any(entry.path.name == "fusion_weights.py" for entry in stop.traceback)
    assert not list(tmp_path.glob("steps/[0-9]*-recover-*"))


def test_a_new_pass_needs_only_a_place_in_the_list_and_is_cached_by_its_settings(
    without_openvino, tiny_file, tiny_dataset, tmp_path, monkeypatch
):
    shares = []

    @dataclass(frozen=True)
    class Toy(Pass):
        name = "toy"
        share: float

        def run(self, model, context):
            shares.append(self.share)
            return PassResult(with_relu(model, self.share), "some ReLU", pays_in_int8=True)

    class Stop(Pass):
        name = "stop"

        def run(self, model, context):
            assert [step.name for step in context.current.lineage] == ["fold", "toy"]
            raise KeyboardInterrupt

    for share in 0.01, 0.01, 0.02:
        monkeypatch.setattr(run, "stages", lambda _, share=share: [[Toy(share)], [Stop()]])
        with pytest.raises(KeyboardInterrupt):
            compress(tiny_file, tiny_dataset, tmp_path / "out", replace(QUICK, budget=Budget(99)))
    assert shares == [0.01, 0.02]
