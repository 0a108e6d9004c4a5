"""The passes that change a network's shape rather than its widths."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.layers import slowest_layers, without_layer
from dmcep.compress.passes.levels import without_coarsest_head
from dmcep.compress.passes.resolution import ShrinkInput
from dmcep.compress.passes.streams import with_merged_streams
from dmcep.export.calibration import calibrate
from dmcep.export.trace import trace
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.counting import gflops
from dmcep.model.network import Dmcep
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Schedule
from dmcep.vision.preprocess import to_feed

PROBE = Schedule(batch=2, crop=96)


@pytest.fixture(scope="module")
def inputs(model, val_frames):
    feed = model.tensors(to_feed([val_frames.frame(0)]))
    return {name: each[..., 96:224, 96:224] for name, each in feed.items()}


@pytest.fixture(scope="module")
def merged(thin):
    return with_merged_streams(thin)


@torch.no_grad()
def test_merging_the_streams_changes_no_output(thin, merged, inputs):
    concatenating = replace(thin.spec.architecture, width=1 / 16, fusion="concat", levels=3)
    plain = Dmcep(replace(thin.spec, architecture=concatenating)).eval()
    for before, after in (thin, merged), (plain, with_merged_streams(plain)):
        assert list(after.backbones) == ["both"]
        torch.testing.assert_close(after(**inputs), before(**inputs), atol=1e-3, rtol=1e-3)


def test_the_joined_inputs_are_calibrated(merged, train_frames):
    ranges = calibrate(trace(merged), [frame := train_frames.frame(0)])
    assert ranges.activations["backbones.both.stem.0:in"] >= 0.9 * frame.image.max() / 255


@torch.no_grad()
def test_the_heads_that_are_left_give_what_they_gave(thin, inputs):
    for cells, fewer in (16**2 + 8**2, 1), (16**2, 2):
        model = thin
        for _ in range(fewer):
            model = without_coarsest_head(model)
        assert len(model.cells(128, 128)) == cells
        for ours, theirs in zip(model(**inputs), thin(**inputs), strict=True):
            torch.testing.assert_close(ours, theirs[:, :cells])


@torch.no_grad()
def test_a_linear_layer_is_absorbed_by_its_reader(merged, train_frames, inputs):
    linear, name = copy.deepcopy(merged), "neck.down3.strided.0"
    linear.get_submodule(name).act = linear.get_submodule(name).norm = nn.Identity()
    without = without_layer(linear, name, ["neck.down3.strided.1"], train_frames, Schedule(batch=4))
    assert len(list(without.convs())) == len(list(linear.convs())) - 1
    error = without(**inputs).classes - linear(**inputs).classes
    assert error.abs().mean() < 0.02 * linear(**inputs).classes.std()


def test_a_reshaped_network_is_stored_pruned_and_taught(
    thin, merged, train_frames, inputs, tmp_path
):
    student, costs = without_coarsest_head(merged), COST_MODELS["cpu"]
    chosen = slowest_layers(student, trace(student), costs, 0.6)
    assert "backbones.both.stem.0" in chosen
    for name, readers in chosen.items():
        student = without_layer(student, name, readers, train_frames, PROBE)
    student = with_fewer_channels(student, 0.85, costs, train_frames, PROBE)
    assert gflops(student) < 0.85 * gflops(merged)
    trainer = Trainer(student, train_frames, replace(PROBE, steps_per_epoch=1), teacher=thin)
    assert trainer.run_epoch(quiet=True) > 0
    save_checkpoint(trainer.average, tmp_path / "model.safetensors")
    stored = load_checkpoint(tmp_path / "model.safetensors")
    torch.testing.assert_close(stored(**inputs), trainer.average(**inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("smallest", "bearable", "side"), [(0.5, 250, 256), (0.85, 0, 288), (0.5, 300, 0)]
)
def test_the_input_shrinks_until_the_budget_or_the_recipe_stops_it(thin, smallest, bearable, side):
    measurer = SimpleNamespace(
        original=thin, out_of_reach=lambda x, _: x.spec.input.width < bearable
    )
    result = ShrinkInput(smallest).run(thin, SimpleNamespace(measurer=measurer))
    assert (result.model.spec.input.height if result else 0) == side
