"""Training on a GPU. These run only where there is one."""

import copy
from dataclasses import replace

import pytest
import torch

from dmcep.train import loop
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Schedule

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
SCHEDULE = Schedule(epochs=3, steps_per_epoch=16, batch=4, learning_rate=2e-4, finish=0.34)


def losses(model, frames, schedule, teacher=None):
    trainer = Trainer(model, frames, schedule, teacher)
    return [trainer.run_epoch(quiet=True) for _ in range(schedule.epochs)], trainer


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_cuda_graphs_train_as_single_steps_do(model, train_frames, monkeypatch, optimizer):
    schedule = replace(SCHEDULE, optimizer=optimizer, cuda_graphs=True, mixed_precision=False)
    on_gpu = copy.deepcopy(model).cuda()
    graphed, trainer = losses(on_gpu, train_frames, schedule, on_gpu)
    monkeypatch.setattr(loop, "GraphedStep", lambda step: step)
    stepped, reference = losses(on_gpu, train_frames, schedule, on_gpu)
    assert graphed == pytest.approx(stepped, rel=0.03)

    def moved(result):
        pairs = zip(result.average.parameters(), on_gpu.parameters(), strict=True)
        return torch.cat([(new - old).flatten() for new, old in pairs]).detach()

    assert moved(trainer).norm().item() == pytest.approx(moved(reference).norm().item(), rel=0.1)
    assert torch.cosine_similarity(moved(trainer), moved(reference), 0) > 0.7


def test_a_gpu_gives_the_cpus_loss(model, train_frames):
    schedule = replace(SCHEDULE, epochs=1, learning_rate=0, finish=1, mixed_precision=False)
    on_gpu = copy.deepcopy(model).cuda()
    expected = losses(model, train_frames, schedule, model)[0]
    assert losses(on_gpu, train_frames, schedule, on_gpu)[0] == pytest.approx(expected, rel=0.01)
