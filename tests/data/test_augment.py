import copy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dmcep.data.augment import Augmentation, augmented_sample
from dmcep.train.batches import crop_side
from dmcep.train.recipe import Schedule
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Frame
from dmcep.vision.spec import DepthSpec, InputSpec


class OneBlock(SimpleNamespace):
    """A frame with one bright, raised block, labelled exactly."""

    def __init__(self):
        image, depth = np.zeros((96, 128, 1), np.uint8), np.zeros((96, 128), np.float32)
        image[20:44, 70:100], depth[20:44, 70:100] = 255, 1
        labels = Labels(np.array([[70.0, 20, 100, 44]]), np.array([0]))
        spec = InputSpec(96, 128, 1, DepthSpec("uint16", 1.0))
        super().__init__(spec=spec, labels=[labels], frame=lambda _: Frame(image, depth))

    def __len__(self):
        return 1


def extent(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@pytest.mark.parametrize("seed", range(20))
def test_image_depth_and_box_move_together(seed):
    settings = Augmentation(mosaic=0, affine=0.8, turn_deg=10, light=0, shift=0.05)
    frame, labels = augmented_sample(OneBlock(), 0, settings, 0, np.random.default_rng(seed))
    np.testing.assert_allclose(extent(frame.image[..., 0] > 127), labels.boxes[0], atol=1.1)
    np.testing.assert_allclose(extent(frame.depth > 0.5), labels.boxes[0], atol=1.1)


@pytest.mark.parametrize("seed", range(20))
def test_every_box_of_a_mosaic_lies_on_its_block(seed):
    frame, labels = augmented_sample(
        OneBlock(), 0, Augmentation(light=0), 96, np.random.default_rng(seed)
    )
    assert len(labels.boxes)
    for x1, y1, x2, y2 in (labels.boxes + np.array([1, 1, -1, -1])).round().astype(int):
        assert (frame.image[y1:y2, x1:x2] > 200).all()
        assert (frame.depth[y1:y2, x1:x2] > 0.8).all()


def test_light_leaves_depth_alone():
    views = [
        augmented_sample(OneBlock(), 0, Augmentation(light=light), 0, np.random.default_rng(0))[0]
        for light in (0, 1)
    ]
    assert (views[0].image != views[1].image).any()
    np.testing.assert_array_equal(views[0].depth, views[1].depth)


def test_weather_changes_the_image_and_nothing_else(train_frames):
    still = Augmentation(0, 0, shift=0, flip_across=0, flip_along=0, light=0)
    for seed in range(9):
        (clear, labels), (harsh, same) = (
            augmented_sample(
                train_frames, 0, replace(still, weather=x), 0, np.random.default_rng(seed)
            )
            for x in (0, 1)
        )
        assert np.abs(harsh.image.astype(int) - clear.image).mean() > 1
        np.testing.assert_array_equal(harsh.depth, clear.depth)
        np.testing.assert_array_equal(same.boxes, labels.boxes)


@pytest.mark.parametrize(("side", "crop"), [(50, 160), (150, 256)])
def test_the_crop_grows_to_hold_large_objects(side, crop):
    frames = SimpleNamespace(labels=[Labels(np.array([[0, 0, side, 20]]), np.array([0]))])
    assert crop_side(frames, Schedule(crop=160)) == crop


def test_a_crowd_region_moves_as_an_object_does(val_frames):
    frames = copy.copy(val_frames)
    frames.labels = [replace(each, crowd=each) for each in val_frames.labels]
    for seed in range(4):
        _, labels = augmented_sample(frames, seed, Augmentation(), 160, np.random.default_rng(seed))
        assert len(labels.boxes)
        assert labels.in_crowd(labels.boxes, labels.classes).all()
