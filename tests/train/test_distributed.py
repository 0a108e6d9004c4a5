"""Real `torchrun`, with two processes on the CPU."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import torch

from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import evaluate
from dmcep.model.checkpoint import load_checkpoint
from dmcep.model.torch_backend import torch_pipeline

# The commands themselves, with each process saving its own weights after every epoch.
SPYING = """
import functools, json, os, sys, time, torch
from dmcep.cli.main import main
from dmcep.compress import measure
from dmcep.export import exported
from dmcep.train import run
from dmcep.train.loop import Trainer
run_epoch = Trainer.run_epoch
def spying(self, **options):
    loss = run_epoch(self, **options)
    if self.dist.world_size > 1:
        weights = [self.model.state_dict(), self.average.state_dict()]
        torch.save(weights, f"{command[0]}-{self.dist.rank}")
    return loss
Trainer.run_epoch = spying
measure.TIMING_S = exported.CHOOSING_S = 0.005
# To every process but the main one, a second seems an hour.
speed = 3600 if int(os.environ["RANK"]) else 1
run.train = functools.partial(run.train, clock=lambda: speed * time.monotonic())
for command in json.loads(sys.argv[1]):
    try:
        main([*command, "--device", "cpu"])
    except SystemExit as stop:
        assert stop.code == 0, command
"""


@pytest.fixture(scope="module")
def launched(thin_file, dataset, tiny_file, tiny_dataset, tmp_path_factory):
    """One launch trains and then compresses, since three processes take long to import PyTorch."""
    folder = tmp_path_factory.mktemp("torchrun")
    # 23 frames cannot be shared evenly.
    shutil.copytree(dataset.source.parent, folder / "data")
    for path in folder.glob("data/*/val/000020.*"):
        path.unlink()
    (folder / "spying.py").write_text(SPYING)
    (folder / "train.yaml").write_text(
        "schedule: {epochs: 2, steps_per_epoch: 2, batch: 4, learning_rate: 0.0002, finish: 0}"
    )
    (folder / "compress.yaml").write_text(
        "{rounds: 1, cut: 0.1, recoverable: 0, relu: 0, free_channels: false, budget: {int8: 100},"
        " calibration_frames: 2, degraded_frames: 1, frontier: 1, long_round: false,"
        " smallest_input: 1,"
        " recovery: {epochs: 1, steps_per_epoch: 2, batch: 2, crop: 64, finish: 0}}"
    )
    train = "train", "--data", "data", "--recipe", "train.yaml", "--init", thin_file
    train += "--out", "run", "--minutes", "60"
    compress = "compress", tiny_file, "--data", tiny_dataset.source, "--recipe", "compress.yaml"
    compress += "--max-drop", "100", "--target", "cpu", "--out", "out"
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    command = sys.executable, *launcher, "--nproc-per-node=2", "spying.py"
    commands = json.dumps([train, compress], default=os.fspath)
    return folder, subprocess.check_output([*command, commands], cwd=folder, text=True)


def common_average(folder, command):
    """The averaged weights, having checked that both processes hold the very same."""
    first, second = (torch.load(folder / f"{command}-{rank}") for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    return first[1]


def test_training_ends_with_equal_weights_and_counts_each_image_once(launched):
    folder, printed = launched
    weights = common_average(folder, "train")
    assert printed.count("Wrote run") == 1
    assert {path.name for path in (folder / "run").iterdir()} == {
        *("best.safetensors", "resume.safetensors", "history.json"),
        *("loss.svg", "accuracy.svg", "batch-first.jpg", "batch-last.jpg"),
    }
    model = load_checkpoint(folder / "run/best.safetensors")
    model.load_state_dict(weights)
    val = FrameSet(open_dataset(folder / "data"), "val", model.spec.input)
    last = json.loads((folder / "run/history.json").read_text())[-1]
    assert (last["epoch"], last["val_images"]) == (2, 23)
    assert (
        0.3
        < last["map50_95"]
        == pytest.approx(evaluate(torch_pipeline(model), val).overall.map50_95, abs=1e-3)
    )


def test_fine_tuning_is_parallel(launched):
    weights = common_average(folder := launched[0], "compress")
    recovered = max(folder.glob("out/steps/*-recover-*/model.safetensors"))
    torch.testing.assert_close(
        load_checkpoint(recovered).state_dict(), dict(weights), check_stride=False
    )
