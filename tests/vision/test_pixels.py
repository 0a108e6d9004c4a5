"""A pair as people really save it gives the clean pair's frame, or a message with the cause."""

import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.sample import Sample
from dmcep.vision.images import read_pixels


@pytest.fixture(scope="module")
def pair(dataset):
    return dataset.samples("val")[0].read(with_depth=True)


@pytest.fixture
def frame_of(tmp_path, model):
    def read(image, depth, suffix=".png"):
        sample = Sample(tmp_path / "x.png", tmp_path / f"x_depth{suffix}")
        cv2.imwrite(str(sample.image), image)
        np.save(sample.depth, depth) if suffix == ".npy" else cv2.imwrite(str(sample.depth), depth)
        return sample.frame(model.spec.input)

    return read


def wide(gray):
    return gray.astype(np.uint16)


GRAYS = {
    "three channels": lambda x: cv2.cvtColor(x, cv2.COLOR_GRAY2BGR),
    "alpha": lambda x: cv2.cvtColor(x, cv2.COLOR_GRAY2BGRA),
    "12 bits": lambda x: wide(x) << 4,
    "12 bits, stretched": lambda x: (x * (4095 / 255)).round().astype(np.uint16),
    "12 bits with noise below": lambda x: (wide(x) << 4) + (x % 13),
    "16 bits": lambda x: wide(x) * 257,
    "16 bits, shifted": lambda x: wide(x) << 8,
    "16 bits with alpha": lambda x: cv2.cvtColor(wide(x) * 257, cv2.COLOR_GRAY2BGRA),
}
DEPTHS = {
    "TIFF": (".tif", lambda x: x),
    "float TIFF": (".tiff", lambda x: x.astype(np.float32)),
    "NPY": (".npy", lambda x: x),
    "int32": (".npy", lambda x: x.astype(np.int32)),
    "big-endian": (".npy", lambda x: x.astype(">u2")),
    "float64 with NaN": (".npy", lambda x: np.where(x, x, np.nan)),
    "a last axis": (".npy", lambda x: x[..., None]),
    "three equal channels": (".png", lambda x: np.dstack([x] * 3)),
    "twice the resolution": (".png", lambda x: x.repeat(2, 0).repeat(2, 1)),
}


@pytest.mark.parametrize("form", GRAYS)
def test_gray_in_any_form(frame_of, pair, form):
    np.testing.assert_array_equal(
        frame_of(GRAYS[form](pair[0]), pair[1]).image, frame_of(*pair).image
    )


@pytest.mark.parametrize("form", ["12 bits", "16 bits", "16 bits, shifted"])
def test_a_dark_frame_keeps_its_darkness(frame_of, pair, form):
    dark = pair[0] // 20
    np.testing.assert_array_equal(
        frame_of(GRAYS[form](dark), pair[1]).image, frame_of(dark, pair[1]).image
    )


@pytest.mark.parametrize("form", DEPTHS)
def test_depth_in_any_form(frame_of, pair, form):
    suffix, saved = DEPTHS[form]
    ours, wanted = frame_of(pair[0], saved(pair[1]), suffix).depth, frame_of(*pair).depth
    assert (np.isnan(ours) != np.isnan(wanted)).mean() < 1e-3
    assert np.nanmax(np.abs(ours - wanted)) < 1e-4


WRONG = {
    "millimetres": (lambda g, d: (g, d // 20), "units"),
    "twice the unit": (lambda g, d: (g, d // 2), "units"),
    "a finer unit": (lambda g, d: (g, d * 3), "units"),
    "metres": (lambda g, d: (g, (d / 20000).astype(np.float32), ".tif"), "units"),
    "12 bits": (lambda g, d: (g, d >> 4), "bit depth"),
    "8 bits": (lambda g, d: (g, (d >> 8).astype(np.uint8)), "not a preview"),
    "colourised": (lambda g, d: (g, cv2.applyColorMap((d >> 7).astype(np.uint8), 2)), "preview"),
    "swapped": (lambda g, d: (d, g), "swapped"),
    "swapped, both in 16 bits": (lambda g, d: (d, wide(g) * 257), "swapped"),
    "swapped, gray in 12 bits": (lambda g, d: (d, wide(g) << 4), "swapped"),
    "10 or 12 bits": (lambda g, d: (wide(g) * 4 + 1, d), "dark picture"),
}


@pytest.mark.parametrize("form", WRONG)
def test_what_would_be_misread_is_caught(frame_of, pair, form):
    saved, message = WRONG[form]
    with pytest.raises(DmcepError, match=rf"x(_depth)?\.\w+ .*{message}"):
        frame_of(*saved(*pair))


def test_a_higher_camera_or_a_flat_crossing_is_no_other_unit(frame_of, pair):
    gray, depth = pair
    lifted = np.where(depth, depth + 20000, 0).astype(np.uint16)
    np.testing.assert_allclose(frame_of(gray, lifted).depth, frame_of(*pair).depth, atol=1e-4)
    assert np.nanmax(np.abs(frame_of(gray, 17000 + depth % 9).depth)) < 0.01


def test_a_png_with_a_stretch_lost_is_refused(frame_of, pair, tmp_path, model):
    frame_of(*pair)
    original = (path := tmp_path / "x_depth.png").read_bytes()
    for at in original.index(b"IDAT") + np.random.default_rng(0).integers(100, 8000, 20):
        path.write_bytes(original[:at] + bytes([original[at] ^ 1]) + original[at + 1 :])
        with pytest.raises(DmcepError, match="is broken"):
            Sample(tmp_path / "x.png", path).frame(model.spec.input)


@pytest.mark.parametrize("seed", range(12))
def test_a_gray_png_reads_as_opencv_reads_it(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pixels = (
        rng.integers(0, 9, rng.integers(1, 400, 2)).cumsum(seed % 2).astype(("u1", "u2")[seed // 6])
    )
    # With a level, libpng chooses among all five filters for each row.
    cv2.imwrite(str(path := tmp_path / "x.png"), pixels, [cv2.IMWRITE_PNG_COMPRESSION, seed % 10])
    np.testing.assert_array_equal(read_pixels(path), pixels, strict=True)
