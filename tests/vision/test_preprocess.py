import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.tasks import task_of
from dmcep.vision.depth import resize_depth
from dmcep.vision.preprocess import to_feed
from dmcep.vision.spec import DepthSpec, InputSpec

SPEC = InputSpec(64, 64, 1, DepthSpec("uint16", 1000.0))
GRAY = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
BED = np.full((128, 128), 40000, np.uint16)


@pytest.mark.parametrize("side", [64, 100, 128, 333, 2048])
@pytest.mark.parametrize("hole", [0, np.nan, np.inf])
def test_a_hole_never_bleeds_into_its_neighbours(side, hole):
    depth = np.full((side, side), 40000, np.uint16 if hole == 0 else np.float32)
    depth[np.random.default_rng(side).random(depth.shape) < 0.2] = hole
    depth[: side // 4] = hole
    small = resize_depth(depth, (64, 64))
    assert np.isnan(small[:15]).all()
    assert np.isfinite(small[17:]).mean() > 0.75
    assert np.nanmax(np.abs(small - 40000)) <= 1


def test_one_count_of_16_bit_depth_reaches_the_network():
    depth = BED.copy()
    depth[:32, :32] += 1
    planes = to_feed([task_of(SPEC).prepare(GRAY, depth)])["depth"][0]
    assert planes[0, 0, 0] == pytest.approx(0.001)
    assert planes[0, -1, -1] == 0


def test_the_cars_bounce_drops_out():
    depth = np.random.default_rng(1).integers(20000, 21000, BED.shape, np.uint16)
    low, high = (task_of(SPEC).prepare(GRAY, depth + lift).depth for lift in (0, 3000))
    np.testing.assert_allclose(low, high, atol=1e-5)


def test_holes_reach_the_network_as_a_mask():
    depth = BED.copy()
    depth[:64] = 0
    planes = to_feed([task_of(SPEC).prepare(GRAY, depth)])["depth"][0]
    assert (planes[:, :32] == 0).all()
    assert (planes[1, 32:] == 1).all()


@pytest.mark.parametrize("code", [cv2.COLOR_GRAY2BGR, cv2.COLOR_GRAY2BGRA])
def test_gray_saved_as_colour_gives_the_same_frame(code):
    expected = task_of(SPEC).prepare(GRAY, BED).image
    np.testing.assert_array_equal(
        task_of(SPEC).prepare(cv2.cvtColor(GRAY, code), BED).image, expected
    )


@pytest.mark.parametrize(
    ("image", "depth", "message"),
    [
        (GRAY, GRAY, "not a preview"),
        (BED, GRAY, "swapped"),
        (GRAY, BED.astype(np.float32), "units"),
        (GRAY, BED[:64], "same area"),
        (GRAY, None, "missing"),
        (None, BED, "not an array"),
        (GRAY.ravel(), BED, r"image is uint8 with shape \(16384,\)"),
        (GRAY, BED.ravel(), r"depth is uint16 with shape \(16384,\)"),
    ],
)
def test_unusable_arrays_are_refused(image, depth, message):
    with pytest.raises(DmcepError, match=message):
        task_of(SPEC).prepare(image, depth)
