import cv2
import numpy as np
import pytest

from dmcep.data.synth import clutter, debris, fastener, track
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


def test_a_hard_loose_nut_may_be_2_mm_out_and_never_within_tolerance():
    def above_washer(condition, hard):
        drawn = (fastener.fastener(condition, np.random.default_rng(n), hard)[0] for n in range(99))
        return [solids[-2].top - solids[-3].top for solids in drawn]

    loose, tight = above_washer("nut_loose", True), above_washer("fastener", True)
    assert max(*tight, *above_washer("fastener", False)) + 0.7 < min(loose) < np.mean(tight) + 2.6


def test_ballast_is_smaller_than_any_stone_that_is_labelled():
    shapes = (debris.debris("foreign_matter", np.random.default_rng(seed)) for seed in range(99))
    stones = [solids[0] for solids in shapes if len(solids) == 1]
    radii = [np.hypot(*stone.points.T).max() + stone.radius for stone in stones]
    assert min(radii) > clutter.LARGEST_BALLAST_MM + 2


def test_ballast_keeps_out_of_what_decides_a_label():
    scene = track.bare_slab(640, 1100, 0.5, np.random.default_rng(0))
    clutter.scatter_ballast(scene, np.array([[-550, -550, 0, 550]]))
    assert not scene.height[:, :319].any()
    assert 0.01 < (scene.height[:, 320:] > 0).mean() < 0.3


def test_hard_scenes_have_laser_shadows_and_plain_ones_keep_their_labels(cli, tmp_path):
    for flag in [], ["--hard"]:
        cli("synth", "track", "--out", tmp_path / str(flag), "--count", 3, "--seed", 3, *flag)
    plain, hard = (
        np.mean([(cv2.imread(str(path), -1) == 0).mean() for path in x.glob("depth/*/*")])
        for x in (tmp_path / "[]", tmp_path / "['--hard']")
    )
    assert hard > plain + 0.003
    assert (
        (tmp_path / "[]/labels/val/000001.txt")
        .read_text()
        .startswith("1 0.374183 0.370251 0.054061 0.054061")
    )
    assert cli("synth", "bscan", "--hard", "--out", tmp_path / "b")[0] == 2
