"""An epoch's batches. They depend only on the seed and the epoch, so a resumed run is exact."""

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from dmcep.core.errors import DmcepError
from dmcep.core.parallel import MOST_WORKERS, core_count, ordered_map
from dmcep.data.augment import augmented_sample
from dmcep.data.frames import FrameSet
from dmcep.train.assigner import CROWD, Targets
from dmcep.train.distributed import SINGLE_PROCESS, Distributed
from dmcep.train.recipe import Schedule
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Feed, to_feed
from dmcep.vision.spec import STRIDES

_ROOM = 1.5
_STEPS_PER_WORKER = 8
"""Fewer would not repay starting it."""


def steps_per_epoch(frames: FrameSet, schedule: Schedule) -> int:
    return schedule.steps_per_epoch or -(-len(epoch_indices(frames, schedule)) // schedule.batch)


def crop_side(frames: FrameSet, schedule: Schedule) -> int:
    """The recipe's crop, grown until most objects fit. A cut one would count as background."""
    boxes = np.concatenate([labels.boxes for labels in frames.labels])
    if not schedule.crop or not len(boxes):
        return schedule.crop
    large = np.percentile((boxes[:, 2:] - boxes[:, :2]).max(1), 90)
    return max(schedule.crop, math.ceil(_ROOM * large / STRIDES[-1]) * STRIDES[-1])


def finish_cost(frames: FrameSet, schedule: Schedule) -> float:
    """How many times as many pixels a whole frame has as a crop."""
    height, width, crop = frames.spec.height, frames.spec.width, crop_side(frames, schedule)
    return height * width / (min(crop, height) * min(crop, width)) if crop else 1


def device_batches(
    frames: FrameSet, schedule: Schedule, epoch: int, dist: Distributed, device: torch.device
) -> Iterator[list[Tensor]]:
    """The same batches as `batches`, on `device`: the boxes, the classes and each input."""

    def tensors(feed: Feed, targets: Targets) -> list[Tensor]:
        return [*targets, *map(torch.from_numpy, feed.values())]

    if device.type != "cuda":
        work = (tensors(*batch) for batch in batches(frames, schedule, epoch, dist))
    else:
        # Threads share one interpreter, and cannot keep a GPU busy.
        build, steps = _builder(frames, schedule, epoch, dist), steps_per_epoch(frames, schedule)
        cores = min(core_count() // dist.world_size - 1, MOST_WORKERS)
        workers = max(min(cores, steps // _STEPS_PER_WORKER), 0) * hasattr(os, "fork")
        work = DataLoader[Any](  # type: ignore[assignment]
            range(steps),  # type: ignore[arg-type]
            batch_size=None,
            num_workers=workers,
            collate_fn=lambda step: tensors(*build(step, padded=True)),  # type: ignore[arg-type]
            pin_memory=True,
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            multiprocessing_context="fork" if workers else None,
        )
    return ([each.to(device, non_blocking=True) for each in batch] for batch in work)


def batches(
    frames: FrameSet, schedule: Schedule, epoch: int, dist: Distributed = SINGLE_PROCESS
) -> Iterator[tuple[Feed, Targets]]:
    """Each rank gets its share of every batch."""
    build, steps = _builder(frames, schedule, epoch, dist), range(steps_per_epoch(frames, schedule))
    # With few cores, a thread that reads ahead only stalls PyTorch's own threads.
    return ordered_map(build, steps) if core_count() > 4 else map(build, steps)


def _builder(
    frames: FrameSet, schedule: Schedule, epoch: int, dist: Distributed
) -> Callable[..., tuple[Feed, Targets]]:
    if schedule.batch % dist.world_size:
        raise DmcepError(
            f"`batch` is {schedule.batch}, which {dist.world_size} processes cannot share evenly. "
            "Make it a multiple of that, with --batch or in the recipe."
        )
    finishing = schedule.finishes_in(epoch)
    augment = replace(schedule.augment, mosaic=0) if finishing else schedule.augment
    crop = 0 if finishing else crop_side(frames, schedule)
    order = np.random.default_rng([schedule.seed, epoch]).permutation(
        epoch_indices(frames, schedule)
    )
    rows = np.resize(order, (steps_per_epoch(frames, schedule), schedule.batch))
    rows = rows[:, dist.rank :: dist.world_size]

    def build(step: int, padded: bool = False) -> tuple[Feed, Targets]:
        rng = np.random.default_rng([schedule.seed, epoch, step + 1, dist.rank])
        samples = [augmented_sample(frames, index, augment, crop, rng) for index in rows[step]]
        truths = [_with_crowd_rows(labels) for _, labels in samples]
        most = max(1, *(len(labels.classes) for labels in truths))
        if padded:  # To one of a few lengths, since each needs a CUDA graph of its own.
            most = max(1 << (most - 1).bit_length(), 32)
        boxes = np.zeros((len(samples), most, 4), np.float32)
        classes = np.full((len(samples), most), -1)
        for row, labels in enumerate(truths):
            boxes[row, : len(labels.classes)] = labels.boxes
            classes[row, : len(labels.classes)] = labels.classes
        targets = Targets(torch.from_numpy(boxes), torch.from_numpy(classes))
        return to_feed([frame for frame, _ in samples]), targets

    return build


def _with_crowd_rows(labels: Labels) -> Labels:
    if labels.crowd is None:
        return labels
    return Labels.joined([labels, Labels(labels.crowd.boxes, CROWD - labels.crowd.classes)])


def epoch_indices(frames: FrameSet, schedule: Schedule) -> np.ndarray:
    """The frames of one pass, with those of rare classes repeated."""
    if schedule.augment.rare_repeats == 1:
        return np.arange(len(frames))
    classes = np.concatenate([labels.classes for labels in frames.labels])
    counts = np.bincount(classes, minlength=frames.class_count)
    rare = [(2 * counts[labels.classes] < counts.max()).any() for labels in frames.labels]
    return np.repeat(np.arange(len(frames)), np.where(rare, schedule.augment.rare_repeats, 1))
