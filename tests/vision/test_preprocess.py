import tracemalloc

import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.tasks import task_of
from dmcep.vision.depth import resize_depth, stored_depth
from dmcep.vision.pixels import halvings, shrunk
from dmcep.vision.preprocess import to_feed
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor

SPEC = InputSpec(64, 64, 1, DepthSpec("uint16", 1000.0))
GRAY = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
BED = np.full((128, 128), 40000, np.uint16)
SENSOR = Sensor(depth_holes=(0, 65535))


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


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((2048, 2048), (320, 320)),
        ((1080, 1920), (320, 192)),
        ((800, 400, 3), (160, 320)),
        ((999, 701), (96, 128)),
    ],
)
def test_shrinking_gives_the_mean_of_each_area(shape, size):
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    plain = pixels
    for _ in range(halvings(shape, size)):
        plain = cv2.resize(plain, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    exact = cv2.resize(plain.astype(float), size, interpolation=cv2.INTER_AREA)
    assert np.abs(shrunk(pixels, size) - exact).max() < 0.501


@pytest.mark.parametrize("side", [100, 256, 1024, 2048])
@pytest.mark.parametrize("hole", [0, 65535])
def test_resized_depth_is_the_mean_of_the_readings(side, hole):
    rng = np.random.default_rng(side)
    depth = rng.integers(17000, 19000, (side, side), np.uint16)
    valid = rng.random(depth.shape) > np.linspace(0, 0.8, side)
    small = resize_depth(stored_depth(np.where(valid, depth, hole), SENSOR), (80, 80))
    sums, shares = (x.astype(float) for x in (depth * valid, valid))
    for size in [side >> x + 1 for x in range(halvings(depth.shape, (80, 80)))] + [80]:
        sums, shares = (
            cv2.resize(x, (size, size), interpolation=cv2.INTER_AREA) for x in (sums, shares)
        )
    assert np.isnan(small[shares < 0.499]).all()
    np.testing.assert_allclose(
        small[shares > 0.501], sums[shares > 0.501] / shares[shares > 0.501], atol=2
    )


def test_a_large_pair_is_prepared_without_a_copy_of_it():
    image, depth = (cv2.resize(x, (4096, 4096)) for x in (GRAY, BED))
    depth[::7, ::7] = 65535
    task = task_of(SPEC.with_sensor(SENSOR))
    tracemalloc.start()
    task.prepare(image, depth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 2
