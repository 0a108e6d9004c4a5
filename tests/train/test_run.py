import shutil
from dataclasses import replace

import pytest
import torch

from dmcep.benchmarks.evaluate import evaluate
from dmcep.core.errors import DmcepError
from dmcep.data.augment import Augmentation
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.model.architecture import Architecture
from dmcep.model.checkpoint import load_checkpoint, read_tensors
from dmcep.model.torch_backend import torch_pipeline
from dmcep.train.initial import initial_model
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Recipe, Schedule
from dmcep.train.run import BEST, STATE, train
from dmcep.workflows.demo import CHECKPOINT

TINY = Recipe(Architecture(1 / 32), 64, Schedule(epochs=3, batch=8, crop=32, finish=0.3))


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_resumed_run_equals_an_unbroken_one(dataset, tmp_path, monkeypatch, optimizer):
    recipe = replace(TINY, schedule=replace(TINY.schedule, optimizer=optimizer))
    whole = train(dataset, tmp_path / "whole", recipe, device="cpu")
    run_epoch = Trainer.run_epoch

    def dies_in_the_second(self):
        loss = run_epoch(self)
        if self.epoch == 2:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", dies_in_the_second)
        train(dataset, tmp_path / "broken", recipe, device="cpu")
    assert train(dataset, tmp_path / "broken", recipe, resume=True, device="cpu") == whole
    states = [read_tensors(tmp_path / name / STATE)[0] for name in ("whole", "broken")]
    torch.testing.assert_close(*states, rtol=0, atol=0)

    with pytest.raises(DmcepError, match="another recipe"):
        train(dataset, tmp_path / "broken", replace(recipe, size=96), resume=True)
    with pytest.raises(DmcepError, match="earlier run"):
        train(dataset, tmp_path / "broken", recipe)


def test_a_network_learns_from_nothing(dataset):
    still = Augmentation(0, 0, shift=0, flip_across=0, flip_along=0, light=0)
    schedule = Schedule(60, batch=8, learning_rate=0.01, crop=0, augment=still)
    model = initial_model(dataset, Recipe(Architecture(1 / 16, smcfa=()), 96, schedule), None)
    frames = FrameSet(dataset, "train", model.spec.input)
    trainer = Trainer(model, frames, schedule)
    for _ in range(schedule.epochs):
        trainer.run_epoch()
    assert evaluate(torch_pipeline(trainer.average), frames).overall.map50 > 0.5


@pytest.mark.parametrize("frozen", [True, False])
def test_the_finish_after_crops_keeps_batchnorms_statistics(thin, train_frames, frozen):
    schedule = Schedule(1, steps_per_epoch=1, batch=2, finish=1, finish_frozen=frozen)
    (trainer := Trainer(thin, train_frames, schedule)).run_epoch()
    before, after = (x.neck.lateral3.norm.running_mean for x in (thin, trainer.model))
    assert torch.equal(before, after) == frozen


def test_init_keeps_the_classes_that_both_lists_have(dataset, model):
    started = initial_model(replace(dataset, names=("new", "nut_miss")), Recipe(), CHECKPOINT)
    old, new = (each.head.classes[0][-1].conv.weight for each in (model, started))
    assert len(new) == 2
    assert torch.equal(new[1], old[model.spec.names.index("nut_miss")])


def test_a_set_without_depth_trains_one_stream(data_copy, tmp_path, model):
    shutil.rmtree(data_copy / "depth")
    train(open_dataset(data_copy), tmp_path / "run", TINY)
    assert list(load_checkpoint(tmp_path / "run" / BEST).backbones) == ["image"]
    started = initial_model(open_dataset(data_copy), Recipe(), CHECKPOINT)
    assert started.spec.input.depth is None
    torch.testing.assert_close(*(x.backbones["image"].state_dict() for x in (started, model)))
