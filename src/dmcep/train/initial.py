"""The network that a training run starts from."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import torch

from dmcep.data.dataset import Dataset
from dmcep.data.survey import survey
from dmcep.model.architecture import ModelSpec
from dmcep.model.blocks import Conv
from dmcep.model.checkpoint import PACKAGED, load_checkpoint
from dmcep.model.head import class_layer
from dmcep.model.network import Dmcep
from dmcep.tasks import task_of
from dmcep.train.recipe import Recipe


def initial_model(dataset: Dataset, recipe: Recipe, init: Path | None) -> Dmcep:
    torch.manual_seed(recipe.schedule.seed)
    if not init and not recipe.from_scratch and recipe.model == Recipe().model:
        init = PACKAGED
    if init:
        return adapted(load_checkpoint(init), dataset, recipe.size, recipe.tile)
    shape = recipe.model
    if len(shape.streams) == 2 and not dataset.has_depth:
        shape = replace(shape, streams=("image",))
    frames = survey(dataset, recipe.size, "depth" in shape.streams, recipe.tile)
    return Dmcep(ModelSpec(dataset.names, frames, shape))


@torch.no_grad()
def adapted(model: Dmcep, dataset: Dataset, size: int, tile_px: int | None = None) -> Dmcep:
    """Fit `model` to a data set's input and classes. A class that it knows keeps its weights."""
    old = model.spec
    task_of(old.input).check_retraining(dataset.instrument, dataset.source)
    with_depth = "depth" in old.architecture.streams and dataset.has_depth
    tile_px = tile_px or (max(old.input.tile) if old.input.tile else None)
    spec = replace(old, names=dataset.names, input=survey(dataset, size, with_depth, tile_px))
    if "image" in model.backbones and spec.input.channels != old.input.channels:
        first = cast(Conv, model.get_submodule("backbones.image.stem.0")).conv
        gray = first.weight.sum(1, keepdim=True) / spec.input.channels
        first.weight = torch.nn.Parameter(gray.repeat(1, spec.input.channels, 1, 1))
        first.in_channels = spec.input.channels
    for tower in model.head.classes:
        assert isinstance(tower, torch.nn.Sequential)
        trained = cast(Conv, tower[-1]).conv
        tower[-1] = fresh = class_layer(trained.in_channels, len(spec.names))
        for index, name in enumerate(spec.names):
            if name in old.names:
                for new, kept in zip(fresh.parameters(), trained.parameters(), strict=True):
                    new[index] = kept[old.names.index(name)]
    model.spec, model.int8 = spec, {}
    if old.input.depth and not with_depth:
        return _image_stream_of(model)
    return model


def _image_stream_of(model: Dmcep) -> Dmcep:
    """A one-stream network with every layer of `model` that still fits it."""
    shape = replace(model.spec.architecture, streams=("image",))
    single = Dmcep(replace(model.spec, architecture=shape))
    trained = dict(model.convs())
    for name, unit in list(single.convs()):
        if name in trained and trained[name].conv.weight.shape == unit.conv.weight.shape:
            single.set_submodule(name, trained[name])
    return single
