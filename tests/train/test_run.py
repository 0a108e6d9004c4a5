import shutil
from dataclasses import replace

import pytest
import torch

from dmcep.core.errors import DmcepError
from dmcep.data.augment import Augmentation
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import evaluate
from dmcep.model.architecture import Architecture
from dmcep.model.checkpoint import load_checkpoint, read_tensors, write_tensors
from dmcep.model.torch_backend import torch_pipeline
from dmcep.train.initial import initial_model
from dmcep.train.loop import Trainer
from dmcep.train.recipe import Recipe, Schedule
from dmcep.train.run import BEST, STATE, train
from dmcep.workflows.demo import CHECKPOINT

TINY = Recipe(Architecture(1 / 32), 64, Schedule(epochs=3, batch=8, crop=32, finish=0.3))


@pytest.mark.parametrize("optimizer", ["muon", "sgd"])
def test_a_resumed_run_equals_an_unbroken_one(small_dataset, tmp_path, monkeypatch, optimizer):
    dataset = small_dataset
    recipe = replace(TINY, schedule=replace(TINY.schedule, optimizer=optimizer))
    whole = train(dataset, tmp_path / "whole", recipe, device="cpu").epochs
    run_epoch = Trainer.run_epoch

    def dies_in_the_second(self, **options):
        loss = run_epoch(self, **options)
        if self.epoch == 2:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_epoch", dies_in_the_second)
        train(dataset, tmp_path / "broken", recipe, device="cpu")
    assert train(dataset, tmp_path / "broken", recipe, resume=True, device="cpu").epochs == whole
    states = [read_tensors(tmp_path / name / STATE)[0] for name in ("whole", "broken")]
    torch.testing.assert_close(*states, rtol=0, atol=0)

    with pytest.raises(DmcepError, match="another recipe"):
        train(dataset, tmp_path / "broken", replace(recipe, size=96), resume=True)
    with pytest.raises(DmcepError, match="earlier run"):
        train(dataset, tmp_path / "broken", recipe)


def test_a_run_that_release_0_3_began_resumes(tiny_dataset, tmp_path):
    dataset = tiny_dataset
    recipe = replace(TINY, schedule=replace(TINY.schedule, epochs=1))
    epochs = train(dataset, tmp_path, recipe).epochs
    tensors, header = read_tensors(tmp_path / STATE)
    as_written = (
        '{"model": {"width": 0.03125, "streams": ["image", "depth"], "fusion": "dwmff", "smcfa": '
        '[3, 5, 7], "levels": 3, "family": "dmcep"}, "size": 64, "schedule": {"epochs": 1, '
        '"steps_per_epoch": 0, "batch": 8, "optimizer": "muon", "learning_rate": 0.003, '
        '"final_rate": 0.02, "momentum": 0.9, "weight_decay": 0.05, "warmup": 0.04, "crop": 32, '
        '"finish": 0.3, "finish_frozen": true, "mixed_precision": true, "seed": 0, "augment": '
        '{"mosaic": 1.0, "affine": 0.7, "scale": 0.2, "turn_deg": 0.0, "shift": 0.1, '
        '"flip_across": 0.5, "flip_along": 0.5, "light": 0.3, "degraded": 0.0, "weather": 0.0, '
        '"shear": 0.1, "rare_repeats": 1}}, "validate_every": 2}'
    )
    data = header["identity"]["data set"]
    identity = {"recipe or --epochs": as_written, "data set": data, "--init": None}
    write_tensors(tmp_path / STATE, tensors, {"identity": identity, "history": header["history"]})
    assert train(dataset, tmp_path, recipe, resume=True).epochs == epochs
    newer = replace(recipe.schedule, augment=Augmentation(stream_dropout=0.1))
    with pytest.raises(DmcepError, match="another recipe"):
        train(dataset, tmp_path, replace(recipe, schedule=newer), resume=True)


@pytest.mark.parametrize("dimensions", [1, 4], ids=["under Adam", "under Muon"])
def test_an_overflow_under_one_optimizer_skips_the_step_of_both(thin, train_frames, dimensions):
    trainer = Trainer(
        thin, train_frames, Schedule(2, steps_per_epoch=1, batch=2, crop=32, finish=0)
    )
    trainer.scaler = torch.GradScaler("cpu", 4.0)  # As on a GPU that lacks bfloat16.
    weights = list(trainer.model.parameters())
    before = [weight.detach().clone() for weight in weights]
    chosen = next(x for x in weights if x.ndim == dimensions and min(x.shape[:2]) >= 8)
    with chosen.register_hook(lambda gradient: gradient * torch.inf):
        trainer.run_epoch()
    assert all(map(torch.equal, weights, before))
    assert trainer.scaler.get_scale() == 2
    trainer.run_epoch()
    assert not torch.equal(weights[0], before[0])
    assert all(weight.isfinite().all() for weight in weights)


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
    once = replace(TINY, schedule=replace(TINY.schedule, epochs=1))
    train(open_dataset(data_copy), tmp_path / "run", once)
    assert list(load_checkpoint(tmp_path / "run" / BEST).backbones) == ["image"]
    started = initial_model(open_dataset(data_copy), Recipe(), CHECKPOINT)
    assert started.spec.input.depth is None
    torch.testing.assert_close(*(x.backbones["image"].state_dict() for x in (started, model)))
