"""A pair in any type of file, turned by EXIF or in one TIFF, gives the clean pair's pixels."""

import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from dmcep.core.errors import DmcepError
from dmcep.data.check import check_dataset
from dmcep.data.dataset import open_dataset
from dmcep.vision.images import read_header, read_pixels
from dmcep.workflows.detection import find_samples

TURN = Image.Transpose
STORED = {
    2: TURN.FLIP_LEFT_RIGHT,
    3: TURN.ROTATE_180,
    4: TURN.FLIP_TOP_BOTTOM,
    5: TURN.TRANSPOSE,
    6: TURN.ROTATE_90,
    7: TURN.TRANSVERSE,
    8: TURN.ROTATE_270,
}
"""How a camera stores the upright view, by EXIF orientation."""


@pytest.fixture(scope="module")
def pair(dataset):
    image, depth = dataset.samples("val")[0].read(with_depth=True)
    return image[:300], depth[:300]


@pytest.fixture
def home(tmp_path):
    for kind in "images", "depth", "labels":
        (tmp_path / kind).mkdir()
    (tmp_path / "labels/x.txt").write_text("0 .5 .5 .2 .2")
    (tmp_path / "data.yaml").write_text("train: images\nval: images\nnames: [a]")
    return tmp_path


def assert_reads_as(home, pair):
    dataset = open_dataset(home)
    (sample,) = dataset.samples("val")
    assert dataset.has_depth
    assert find_samples([home], None)[0].depth == sample.depth
    image, depth = sample.read(with_depth=True)
    np.testing.assert_array_equal(np.atleast_3d(image)[..., 0], pair[0])
    np.testing.assert_array_equal(depth, pair[1])


def save_turned(path, pixels, orientation, tagged=True):
    exif, picture = Image.Exif(), Image.fromarray(pixels)
    exif[0x0112] = orientation
    stored = picture.transpose(STORED[orientation]) if orientation in STORED else picture
    stored.save(path, lossless=True, **({"exif": exif} if tagged else {}))


@pytest.mark.parametrize(
    ("image", "depth"),
    [("webp", "pgm"), ("pgm", "pfm"), ("PPM", "pnm"), ("tif", "PGM"), ("bmp", "tiff")],
)
def test_any_type_of_file(home, pair, image, depth):
    gray = cv2.cvtColor(pair[0], cv2.COLOR_GRAY2BGR) if image == "PPM" else pair[0]
    cv2.imwrite(str(home / f"images/x.{image}"), gray)
    cv2.imwrite(str(home / f"depth/x.{depth}"), pair[1].astype("f4" if depth == "pfm" else "u2"))
    assert_reads_as(home, pair)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("greatest", [65535, 30000])
def test_a_pgm_in_either_byte_order(home, pair, order, greatest):
    cv2.imwrite(str(home / "images/x.png"), pair[0])
    header = b"P5\n# range\n400 300\n%d\n" % greatest
    (home / "depth/x.pgm").write_bytes(header + pair[1].astype(f"{order}u2").tobytes())
    assert_reads_as(home, pair)


@pytest.mark.parametrize("factor", [1, 4, 16, 64, 256, 257])
def test_a_standard_pgm_is_never_taken_for_little_endian(tmp_path, pair, factor):
    noise = np.random.default_rng(0).integers(0, 256, pair[0].shape)
    for pixels in pair[0], noise, np.where(pair[0] > 99, 125, 250):
        cv2.imwrite(str(path := tmp_path / "x.pgm"), wide := pixels.astype(np.uint16) * factor)
        np.testing.assert_array_equal(read_pixels(path), wide)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_orientation_gives_the_upright_view(tmp_path, pair, orientation, suffix):
    save_turned(path := tmp_path / f"x.{suffix}", pair[0], orientation)
    pixels = np.atleast_3d(read_pixels(path))[..., 0]
    assert np.abs(pixels - pair[0].astype(int)).mean() < (4 if suffix == "jpg" else 1e-9)
    assert read_header(path).size == (400, 300)


def test_a_pngs_exif_may_follow_its_pixels(tmp_path, pair):
    save_turned(path := tmp_path / "x.png", pair[0], 6, tagged=False)
    (exif := Image.Exif())[0x0112] = 6
    chunk, content = b"eXIf" + exif.tobytes()[6:], path.read_bytes()
    chunk = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    path.write_bytes(content[:-12] + chunk + content[-12:])
    np.testing.assert_array_equal(ImageOps.exif_transpose(Image.open(path)), pair[0])
    np.testing.assert_array_equal(read_pixels(path), pair[0])


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("width", [300, 400])
@pytest.mark.parametrize("depth", ["upright", "stored as the image is", "with its own tag"])
def test_depth_follows_its_turned_image(home, pair, orientation, width, depth):
    pair = [each[:, :width] for each in pair]
    save_turned(home / "images/x.png", pair[0], orientation)
    own = {"upright": 1, "with its own tag": 3}.get(depth, orientation)
    save_turned(home / "depth/x.png", pair[1], own, tagged=depth == "with its own tag")
    assert_reads_as(home, pair)


def test_depth_that_could_be_either_way_up_is_refused(home, pair):
    save_turned(home / "images/x.png", pair[0], 3)
    save_turned(home / "depth/x.png", np.maximum(pair[1], pair[1][::-1, ::-1]), 1, tagged=False)
    with pytest.raises(DmcepError, match=r"depth/x\.png has no EXIF orientation"):
        assert_reads_as(home, pair)


def save_pages(path, *pages):
    first, *rest = map(Image.fromarray, pages)
    first.save(path, save_all=True, append_images=rest)


PAGES = {
    "intensity, range": lambda image, depth: (image, depth),
    "range, intensity": lambda image, depth: (depth, image),
    "both in 16 bits": lambda image, depth: (image.astype(np.uint16), depth),
    "floats first": lambda image, depth: (depth.astype(np.float32), image.astype(np.uint16)),
    "with a thumbnail": lambda image, depth: (image, image[::8, ::8], depth),
}


@pytest.mark.parametrize("form", PAGES)
@pytest.mark.parametrize("folders", [["images"], ["images", "depth"]])
def test_a_tiff_of_two_pages_holds_both_streams(home, pair, form, folders):
    for folder in folders:
        save_pages(home / folder / "x.tif", *PAGES[form](*pair))
    assert_reads_as(home, pair)
    np.testing.assert_array_equal(read_pixels(home / "images/x.tif", "depth"), pair[1])


@pytest.mark.parametrize("streams", [(0, 0), (0, 1, 1)])
def test_a_stack_of_pages_is_refused(tmp_path, pair, streams):
    save_pages(path := tmp_path / "x.tif", *(pair[each] for each in streams))
    with pytest.raises(DmcepError, match=rf"x\.tif has {len(streams)} pages"):
        read_pixels(path)


def test_two_channels_are_not_taken_for_depth(tmp_path, pair):
    Image.fromarray(np.dstack([pair[0]] * 2)).save(path := tmp_path / "x.tif")
    with pytest.raises(DmcepError, match=r"x\.tif has two channels"):
        read_pixels(path, "depth")


def test_pictures_that_are_passed_over_are_counted_and_named(home, pair, cli):
    for name in "x.png", "x.npy", "y.GIF", "z.heic", "notes.txt":
        (home / "images" / name).write_bytes(cv2.imencode(".png", pair[0])[1])
    cv2.imwrite(str(home / "depth/x.png"), pair[1])
    report = check_dataset(open_dataset(home))["train"]
    assert report.passed_over == 2
    assert [problem.split()[0] for problem in report.problems] == [
        str(home / "images" / name) for name in ("y.GIF", "z.heic")
    ]
    _, _, error = cli("detect", home / "no model", home)
    assert all(part in error for part in ("2 pictures", "y.GIF", "z.heic"))


def test_depth_of_a_type_that_is_not_read_is_named(home, pair):
    cv2.imwrite(str(home / "images/x.png"), pair[0])
    (home / "depth/x.exr").touch()
    with pytest.raises(DmcepError, match=r"x\.exr is of a type that is not read"):
        open_dataset(home).samples("val")[0].read(with_depth=True)
