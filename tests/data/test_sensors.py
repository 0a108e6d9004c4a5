"""Whatever a sensor's values mean, its frames give what the clean set's frames give."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.check import check_dataset
from dmcep.data.dataset import open_dataset
from dmcep.data.survey import survey
from dmcep.tasks import task_of
from dmcep.vision.spec import DepthSpec, InputSpec, Sensor, UsualDepth

FLOAT_MIN = np.finfo(np.float32).min


@pytest.fixture(scope="module")
def pairs(dataset):
    """Small frames with shadows in depth, and a white pixel or none. The last has no hole."""
    rng, found = np.random.default_rng(0), []
    for sample in dataset.samples("val")[:5]:
        image, depth = (x[::3, ::3].copy() for x in sample.read(with_depth=True))
        for x, y in rng.integers(0, len(depth), (12, 2)).tolist():
            cv2.circle(depth, (x, y), 4, 0, -1)
        found.append((image, depth))
    found[-1][1][found[-1][1] == 0] = np.median(found[-1][1])
    return found


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def save(pairs, stated=""):
        home = tmp_path_factory.mktemp("set")
        for kind in "images", "depth", "labels":
            (home / kind).mkdir()
        for number, (image, depth) in enumerate(pairs):
            cv2.imwrite(str(home / f"images/{number}.png"), image)
            np.save(home / f"depth/{number}.npy", depth)
            (home / f"labels/{number}.txt").write_text("0 .5 .5 .2 .2")
        (home / "data.yaml").write_text(f"train: images\nval: images\nnames: [a]\n{stated}")
        return open_dataset(home)

    return save


@pytest.fixture(scope="module")
def clean(saved, pairs):
    return saved(pairs)


@pytest.fixture(scope="module", params=["new", "of format 2"])
def spec(request, clean):
    """Of a model that was trained on the clean set."""
    learned = survey(clean, 64, with_depth=True)
    return learned if request.param == "new" else replace(learned, sensor=None)


def frames(dataset, spec):
    return [dataset.load(sample, spec)[0] for sample in dataset.samples("val")]


def assert_same(ours, wanted):
    for frame, other in zip(ours, wanted, strict=True):
        np.testing.assert_array_equal(frame.image, other.image)
        np.testing.assert_allclose(frame.depth, other.depth, atol=1e-3)  # NaN only where NaN is.


def coded(code, kind):
    return lambda depth: np.where(depth, depth.astype(kind), kind(code))


def heights(code, kind):
    """The track bed lies near 0, and its commonest reading at exactly 0."""

    def convert(depth):
        bed = np.bincount(depth[depth > 0]).argmax()
        return np.where(depth, depth.astype(float) - bed, code).astype(kind)

    return convert


CODES = {
    "65535": coded(65535, np.uint16),
    "32768": coded(32768, np.uint16),
    "-32768": coded(-32768, np.int16),
    "32767": coded(32767, np.int16),
    "65535 as a float": coded(65535, np.float32),
    "-32768 as a float": coded(-32768, np.float32),
    "-1": coded(-1, np.int32),
    "-9999": coded(-9999, np.float64),
    "the least float": coded(FLOAT_MIN, np.float32),
    "0 and 65535": lambda x: np.where((x == 0) & np.tri(len(x), dtype=bool), np.uint16(65535), x),
}
HEIGHTS = {
    "int16": heights(-32768, np.int16),
    "int16 in an unsigned file": lambda x: heights(-32768, np.int16)(x).view(np.uint16),
    "floats": heights(np.nan, np.float32),
    "floats with a code": heights(-32768, np.float32),
}
FORMS = {
    **CODES,
    **HEIGHTS,
    "heights plus 32768": lambda x: heights(-32768, np.int16)(x).view(np.uint16) ^ np.uint16(2**15),
    "32768 among the readings": lambda x: np.where(x, x + 15000 + (x == 17768), 32768).astype("u2"),
}


def converted(pairs, form):
    return [(image, FORMS[form](depth)) for image, depth in pairs]


@pytest.mark.parametrize("form", FORMS)
def test_a_model_reads_another_sensors_set_as_the_clean_one(saved, pairs, clean, spec, form):
    assert_same(frames(saved(converted(pairs, form)), spec), frames(clean, spec))


@pytest.mark.parametrize("form", FORMS)
def test_the_sensor_travels_in_the_spec(saved, pairs, clean, form):
    """Training learns the clean set's relief, and single frames need no set around them."""
    theirs = converted(pairs, form)
    ours, wanted = (survey(each, 64, with_depth=True) for each in (saved(theirs), clean))
    assert_same([task_of(ours).prepare(*pair) for pair in theirs], frames(clean, wanted))


@pytest.mark.parametrize("form", CODES)
def test_a_single_frame_with_another_hole_code_is_right(pairs, clean, spec, form):
    assert_same(
        [task_of(spec).prepare(*pair) for pair in converted(pairs, form)], frames(clean, spec)
    )


def test_one_pixel_of_65535_is_a_hole(pairs, spec):
    image, depth = pairs[-1]
    zero, code = depth.copy(), depth.copy()
    zero[7, 9], code[7, 9] = 0, 65535
    assert_same([task_of(spec).prepare(image, code)], [task_of(spec).prepare(image, zero)])


def test_the_highest_reading_of_a_stretched_map_is_no_hole():
    depth = np.random.default_rng(0).normal(55000, 2000, (128, 128)).clip(1, 64000).astype("u2")
    depth[0, 0] = 65535
    spec = InputSpec(128, 128, 1, DepthSpec("uint16", 4000.0))
    assert np.isfinite(task_of(spec).prepare(np.zeros_like(depth, np.uint8), depth).depth).all()


@pytest.mark.parametrize("form", HEIGHTS)
def test_a_single_frame_of_heights_is_refused_until_its_sensor_is_stated(pairs, spec, form):
    pair = converted(pairs, form)[0]
    with pytest.raises(DmcepError, match="depth_signed: true"):
        task_of(spec).prepare(*pair)
    stated = spec.with_sensor(Sensor(depth_signed=True))
    assert_same([task_of(stated).prepare(*pair)], [task_of(spec).prepare(*pairs[0])])


def test_a_signed_model_takes_no_unsigned_frame_for_signed(saved, pairs, clean):
    spec = survey(saved(converted(pairs, "int16")), 64, with_depth=True)
    lifted = converted(pairs, "heights plus 32768")
    with pytest.raises(DmcepError, match="depth_signed: false"):
        task_of(spec).prepare(*lifted[0])
    assert_same(frames(saved(lifted), spec), frames(clean, survey(clean, 64, with_depth=True)))


@pytest.mark.parametrize("form", ["65535", "int16", "int16 in an unsigned file"])
def test_check_counts_the_holes(saved, pairs, form):
    report = check_dataset(saved(converted(pairs, form)))["train"]
    assert report.hole_share == pytest.approx(np.mean([depth == 0 for _, depth in pairs]))
    assert report.problems == []


def test_data_yaml_states_a_code_that_nothing_else_would_tell(saved, pairs, clean, spec):
    theirs = [(image, coded(12345, np.uint16)(depth)) for image, depth in pairs]
    assert_same(frames(saved(theirs, "depth_holes: 12345"), spec), frames(clean, spec))
    with pytest.raises(DmcepError, match=r"data\.yaml.*Did you mean `depth_holes`"):
        saved(theirs, "depth_hole: 12345")


@pytest.mark.parametrize(
    ("form", "depth"),
    [
        ("int16", DepthSpec("uint16", 4500.0)),
        ("int16 in an unsigned file", DepthSpec("uint16", 65000.0)),
        ("65535", DepthSpec("uint16", 48000.0, UsualDepth((16000, 19000), (3000, 48000)))),
    ],
)
def test_an_old_model_sees_such_files_as_it_saw_them_in_training(saved, pairs, form, depth):
    """Its only holes were 0 and a signed type's least value."""
    theirs = converted(pairs, form)
    side = 128
    theirs = [(image[:side, :side], values[:side, :side]) for image, values in theirs]
    found = frames(saved(theirs), InputSpec(side, side, 1, depth))
    for frame, (_, values) in zip(found, theirs, strict=True):
        np.testing.assert_array_equal(np.isnan(frame.depth), np.isin(values, (0, -32768)))


def widened(pairs, bits):
    """With noise in the low bits, as a real camera has. The second frame is nearly black."""
    rng = np.random.default_rng(bits)
    grays = [image // 20 if index == 1 else image for index, (image, _) in enumerate(pairs)]
    noise = rng.integers(0, 2 ** (bits - 8), grays[0].shape, np.uint16)
    wide = [(x.astype(np.uint16) << (bits - 8)) + noise for x in grays]
    return (
        [(x, depth) for x, (_, depth) in zip(each, pairs, strict=True)] for each in (grays, wide)
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_dark_frame_has_the_bit_depth_of_its_set(saved, pairs, spec, bits):
    narrow, wide = widened(pairs, bits)
    wanted, theirs = frames(saved(narrow), spec), saved(wide)
    assert_same(frames(theirs, spec), wanted)
    trained = replace(spec, sensor=survey(theirs, 64, with_depth=True).sensor)
    assert_same([task_of(trained).prepare(*wide[1])], wanted[1:2])
    assert_same(frames(saved(wide[1:2] * 4), trained), wanted[1:2] * 4)


def test_a_bit_depth_that_the_frames_cannot_tell_is_asked_for(saved, pairs, spec):
    narrow, wide = (each[1:2] for each in widened(pairs, 12))
    with pytest.raises(DmcepError, match=r"0\.png .*`image_bits`"):
        frames(saved(wide), spec)
    assert_same(frames(saved(wide, "image_bits: 12"), spec), frames(saved(narrow), spec))
    with pytest.raises(DmcepError, match="taken to have 10 bits"):
        task_of(spec.with_sensor(Sensor(image_bits=10))).prepare(*list(widened(pairs, 12))[1][0])


def test_detect_settles_the_sensor_from_its_files(cli, saved, dataset, lean_bundle, tmp_path):
    whole = [sample.read(with_depth=True) for sample in dataset.samples("val")[:3]]
    odd = [(image, coded(12345, np.uint16)(depth)) for image, depth in whole]
    results = []
    for theirs, stated in (
        (whole, ""),
        (converted(whole, "int16 in an unsigned file"), ""),
        (odd, "depth_holes: [12345]"),
    ):
        source = saved(theirs, stated).source
        _, out, _ = cli("detect", lean_bundle, source.parent, *["--sensor", source] * bool(stated))
        results.append(out.replace(str(source.parent), ""))
    assert "fastener" in results[0]
    assert results[1:] == results[:1] * 2
