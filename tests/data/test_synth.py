import numpy as np
import pytest

from dmcep.data.synth import fastener, track
from dmcep.data.synth.write import split_counts


def test_the_set_has_the_papers_13_classes_and_split(dataset, train_frames, val_frames):
    seen = np.concatenate([labels.classes for labels in train_frames.labels + val_frames.labels])
    assert len(dataset.names) == len(set(seen)) == 13
    assert split_counts(3579) == {"train": 2863, "val": 358, "test": 358}


@pytest.mark.parametrize("size", [96, 2048])
def test_a_frame_has_its_size_and_16_bit_depth(size):
    gray, depth, labels = track.render(size, np.random.default_rng(3))
    assert (gray.shape, gray.dtype) == ((size, size), np.uint8)
    assert (depth.shape, depth.dtype) == ((size, size), np.uint16)
    assert len(np.unique(depth)) > 256
    assert labels.boxes.min() >= 0
    assert labels.boxes.max() <= 1


def test_a_seed_gives_one_frame():
    first, again, other = (track.render(96, np.random.default_rng(seed))[0] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_a_loose_nut_stands_higher_than_any_tight_one():
    def nut_tops(condition):
        drawn = (fastener.fastener(condition, np.random.default_rng(seed))[0] for seed in range(50))
        return [solids[-2].top for solids in drawn]

    assert min(nut_tops("nut_loose")) > max(nut_tops("fastener")) + 3
