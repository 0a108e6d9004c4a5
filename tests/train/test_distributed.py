"""Real `torchrun`, with two processes on the CPU."""

import json
import subprocess
import sys

import pytest
import torch

from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import evaluate
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.torch_backend import torch_pipeline

# The command itself, with each process saving its own weights after every epoch.
SPYING = """
import functools, os, time, torch
from dmcep.compress import measure
from dmcep.export import exported
from dmcep.train import run
from dmcep.train.loop import Trainer
run_epoch = Trainer.run_epoch
def spying(self, **options):
    loss = run_epoch(self, **options)
    if self.dist.world_size > 1:
        torch.save([self.model.state_dict(), self.average.state_dict()], os.environ["RANK"])
    return loss
Trainer.run_epoch = spying
measure.TIMING_S = exported.CHOOSING_S = 0.005
# To every process but the main one, a second seems an hour.
speed = 3600 if int(os.environ["RANK"]) else 1
run.train = functools.partial(run.train, clock=lambda: speed * time.monotonic())
import dmcep.__main__
"""


def torchrun(folder, *arguments):
    (folder / "spying.py").write_text(SPYING)
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    command = sys.executable, *launcher, "--nproc-per-node=2", "spying.py", *arguments
    printed = subprocess.check_output([*command, "--device", "cpu"], cwd=folder, text=True)
    first, second = (torch.load(folder / rank) for rank in "01")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    return printed, first[1]


def test_training_ends_with_equal_weights_and_counts_each_image_once(thin, data_copy, tmp_path):
    for path in data_copy.glob("*/val/000020.*"):  # 23 frames cannot be shared evenly.
        path.unlink()
    save_checkpoint(thin, tmp_path / "lean.safetensors")
    (tmp_path / "r.yaml").write_text(
        "schedule: {epochs: 2, batch: 8, learning_rate: 0.0002, finish: 0}"
    )
    options = "--recipe", "r.yaml", "--init", "lean.safetensors", "--out", "run"
    options += "--minutes", "60"
    printed, weights = torchrun(tmp_path, "train", "--data", data_copy, *options)
    assert printed.count("Wrote") == 1
    assert {path.name for path in (tmp_path / "run").iterdir()} == {
        *("best.safetensors", "resume.safetensors", "history.json"),
        *("loss.svg", "accuracy.svg", "batch-first.jpg", "batch-last.jpg"),
    }
    model = load_checkpoint(tmp_path / "run/best.safetensors")
    model.load_state_dict(weights)
    val = FrameSet(open_dataset(data_copy), "val", model.spec.input)
    last = json.loads((tmp_path / "run/history.json").read_text())[-1]
    assert (last["epoch"], last["val_images"]) == (2, 23)
    assert (
        0.3
        < last["map50_95"]
        == pytest.approx(evaluate(torch_pipeline(model), val).overall.map50_95, abs=1e-3)
    )


def test_fine_tuning_is_parallel(tiny_file, tiny_dataset, tmp_path):
    (tmp_path / "r.yaml").write_text(
        "{rounds: 1, cut: 0.1, recoverable: 0, relu: 0, free_channels: false, budget: {int8: 100},"
        " calibration_frames: 2, degraded_frames: 1,"
        " recovery: {epochs: 1, steps_per_epoch: 2, batch: 2, crop: 64, finish: 0}}"
    )
    options = "--recipe", "r.yaml", "--max-drop", "100", "--target", "cpu", "--out", "out"
    _, weights = torchrun(tmp_path, "compress", tiny_file, "--data", tiny_dataset.source, *options)
    recovered = max(tmp_path.glob("out/steps/*-recover-*/model.safetensors"))
    torch.testing.assert_close(
        load_checkpoint(recovered).state_dict(), dict(weights), check_stride=False
    )
