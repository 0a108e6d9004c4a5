import copy
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from dmcep.compress.costs import COST_MODELS
from dmcep.compress.ops.surgery import ChannelRemover
from dmcep.compress.passes import fusion_weights
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.distill import fine_tuned, with_relu
from dmcep.compress.passes.levels import without_deepest_level
from dmcep.compress.passes.qat import Qat, fake_quantized
from dmcep.compress.passes.smcfa import BranchPruner, Cut, describe, smcfa_units
from dmcep.compress.recipe import CompressRecipe
from dmcep.eval.evaluate import evaluate
from dmcep.export.calibration import calibrate
from dmcep.export.graphs import lower
from dmcep.export.trace import trace
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.counting import gflops
from dmcep.model.fold import folded
from dmcep.model.network import Decoded
from dmcep.model.torch_backend import torch_pipeline
from dmcep.runtime.loading import graph_backend
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import to_feed

PROBE = Schedule(batch=2, crop=96)


@pytest.fixture(scope="module")
def inputs(model, val_frames):
    return model.tensors(to_feed([val_frames.frame(0)]))


@pytest.mark.parametrize(
    "step", [fusion_weights.with_constant_weights, fusion_weights.with_pooled_weights]
)
@torch.no_grad()
def test_slimming_is_exact_on_the_one_frame_that_it_was_fitted_to(model, val_frames, inputs, step):
    slimmed = step(model, [val_frames.frame(0)])
    assert gflops(slimmed) < 0.7 * gflops(model)
    torch.testing.assert_close(slimmed(**inputs), model(**inputs), atol=2e-3, rtol=1e-3)


def test_a_refit_beats_a_plain_cut(pruner, val_frames):
    cuts = [Cut(0, ("side",))]
    refitted, plain = pruner.apply(cuts), copy.deepcopy(pruner.model)
    plain.smcfa[0] = refitted.smcfa[0]
    after, before = (evaluate(torch_pipeline(x), val_frames).overall for x in (refitted, plain))
    assert after.map50_95 > before.map50_95 + 0.05


def test_branches_are_ranked_by_time_and_not_by_work(pruner, train_frames):
    pruner = BranchPruner(pruner.model, train_frames.balanced(1))
    units = smcfa_units(pruner.model)
    slow, quick = ({x: ms if x.startswith("smcfa.0") else 1 for x in units} for ms in (1e9, 1e-9))
    first, last = pruner.rank(slow), pruner.rank(quick)
    assert [cut.level for cut in first].index(0) < [cut.level for cut in last].index(0)
    assert describe(pruner.apply(last)) == "no SMCFA left"


@pytest.mark.parametrize("slimmed", [False, True])
def test_removing_silent_channels_changes_nothing(model, val_frames, inputs, slimmed):
    cut = (
        fusion_weights.with_pooled_weights(model, [val_frames.frame(0)])
        if slimmed
        else copy.deepcopy(model)
    )
    remover, units = ChannelRemover(cut), dict(cut.convs())
    groups = dict(remover.prunable())
    assert {"dwmff.0.image", "dwmff.2.depth", "smcfa.1.units.k5.1"} <= groups.keys()
    doomed = {name: [index % 5, 6] for index, name in enumerate(groups)}
    with torch.no_grad():
        for name, members in groups.items():
            for member in members:
                pairs = zip(member.channels, member.origins, strict=True)
                channels = [channel for channel, origin in pairs if origin in doomed[name]]
                for weight in units[member.name].parameters() if member.writes else []:
                    weight[channels] = 0
        silenced = cut(**inputs)
    for name, channels in doomed.items():
        remover.remove(name, channels)
    assert units["smcfa.0.units.k7.1"].conv.out_channels == 256 - 4
    torch.testing.assert_close(cut(**inputs), silenced, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("target", COST_MODELS)
def test_channels_are_cut_to_the_share_in_whole_multiples(lean, train_frames, target):
    costs = COST_MODELS[target]
    thin = with_fewer_channels(lean, 0.7, costs, train_frames, PROBE)
    before, after = (sum(costs.layer_ms(each).values()) for each in (lean, thin))
    assert 0.6 < after / before < 0.72
    for (_, old), (_, new) in zip(lean.convs(), thin.convs(), strict=True):
        width = new.conv.out_channels
        assert width == old.conv.out_channels or width % costs.channel_multiple == 0


def test_a_third_of_the_work_goes_with_no_training(lean, thin, val_frames):
    before, after = (evaluate(torch_pipeline(x), val_frames).overall for x in (lean, thin))
    assert gflops(thin) < 0.72 * gflops(lean)
    assert after.map50_95 > before.map50_95 - 0.02


def test_branches_can_still_go_once_the_chain_has_lost_channels(lean, train_frames):
    narrow = copy.deepcopy(lean)
    ChannelRemover(narrow).remove("smcfa.0.units.k5.1", range(8))
    pruner = BranchPruner(narrow, train_frames.balanced(1))
    assert pruner.rank(dict.fromkeys(smcfa_units(narrow), 1))[-1].left == ()


def test_deep_levels_go_whole_and_the_model_reloads(lean, train_frames, val_frames, tmp_path):
    before, cut = evaluate(torch_pipeline(lean), val_frames).overall, lean
    for gone in "neck.spp.merge", "backbones.depth.stages.1.1.merge":
        save_checkpoint(without_deepest_level(cut, train_frames, PROBE), tmp_path / "m.safetensors")
        cut = load_checkpoint(tmp_path / "m.safetensors")
        assert gone not in dict(cut.convs())
        assert evaluate(torch_pipeline(cut), val_frames).overall.map50_95 > before.map50_95 - 0.02


def test_relu_comes_to_the_largest_layers_first(lean):
    kinds = {name: unit.activation for name, unit in with_relu(lean, 0.5).convs()}
    assert (kinds["backbones.depth.stem.0"], kinds["neck.spp.merge"]) == ("relu", "silu")
    for share, expected in (0, {"silu", "relu", "none"}), (1, {"relu", "none"}):
        assert {unit.activation for _, unit in with_relu(lean, share).convs()} == expected


def test_a_pruned_and_calibrated_model_reloads_in_a_new_process(
    thin, train_frames, inputs, tmp_path
):
    thin = with_relu(thin)
    thin.int8 = {"cpu": calibrate(trace(thin), train_frames.balanced(2))}
    save_checkpoint(thin, tmp_path / "m.safetensors")
    torch.save(inputs, tmp_path / "inputs.pt")
    program = (
        "import torch, pathlib; from dmcep.model.checkpoint import load_checkpoint as load;"
        "m = load(pathlib.Path('m.safetensors'));"
        "torch.save((m(**torch.load('inputs.pt')).classes, m.int8['cpu'].activations),"
        "'outputs.pt')"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    classes, activations = torch.load(tmp_path / "outputs.pt")
    torch.testing.assert_close(classes, thin(**inputs).classes, atol=1e-3, rtol=1e-3)
    assert activations == thin.int8["cpu"].activations


@torch.no_grad()
def test_qat_rounds_as_the_graph_does(lean, train_frames, val_frames, inputs):
    model, graph = copy.deepcopy(lean), trace(lean)
    ranges = calibrate(graph, train_frames.balanced(2))
    # One layer, clipped hard, so that its rounding stands far above the noise of FP16.
    others = tuple(name for name, _ in model.convs() if name != "neck.top_down3.merge")
    activations = {port: limit / 8 for port, limit in ranges.activations.items()}
    model.int8 = {"tensorrt": replace(ranges, activations=activations, float_layers=others)}
    simulated = fake_quantized(model, "tensorrt")
    backend = graph_backend(
        lower(graph, "tensorrt", "int8", model.int8["tensorrt"]).content, "tensorrt-simulated"
    )
    best = torch.tensor(backend(to_feed([val_frames.frame(0)]))[1]).amax(-1)
    near, far = ((Decoded(x)(**inputs)[1].amax(-1) - best).abs().sum() for x in (simulated, lean))
    assert near < far / 2


def test_fine_tuning_wins_back_what_relu_cost(thin, train_frames, val_frames, tmp_path):
    student = with_relu(thin, 0.7)
    schedule = replace(CompressRecipe().recovery, epochs=1, steps_per_epoch=15, batch=4, finish=0)
    tuned = fine_tuned(
        student, thin, train_frames, replace(schedule, learning_rate=3e-4), tmp_path / "state"
    )
    before, after = (evaluate(torch_pipeline(x), val_frames).overall for x in (student, tuned))
    assert after.map50_95 > before.map50_95 + 0.5


def test_qat_wins_back_what_tight_ranges_cost(thin, train_frames, val_frames, tmp_path):
    model, graph = folded(thin), trace(thin)
    ranges = calibrate(graph, train_frames.balanced(2))
    tight = replace(ranges, activations={k: v / 3.5 for k, v in ranges.activations.items()})
    model.int8 = {"tensorrt": tight}
    schedule = replace(
        CompressRecipe().qat, epochs=1, steps_per_epoch=12, batch=4, finish=0, learning_rate=2e-4
    )
    measurer = SimpleNamespace(target="tensorrt")
    context = SimpleNamespace(measurer=measurer, train=train_frames, state_file=tmp_path / "state")
    trained = Qat(schedule).run(model, context).model
    before, after = (
        evaluate(torch_pipeline(fake_quantized(x, "tensorrt")), val_frames).overall
        for x in (model, trained)
    )
    assert after.map50_95 > before.map50_95 + 0.03
