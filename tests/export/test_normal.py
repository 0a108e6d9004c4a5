"""What is learned from `val`, and what a frame is then held to. No network runs here."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from dmcep.data.synth.track import NAMES
from dmcep.export.fastener_fit import fit_pattern
from dmcep.tasks.track.fasteners import Pattern, Seen, due_places
from dmcep.tasks.track.frame_statistics import survey
from dmcep.tasks.track.health import DISAGREE, fault, learn_bounds
from dmcep.vision.boxes import Labels
from dmcep.vision.preprocess import Frame

TURNED, BLURRED = "the camera is turned, or the rail is hidden", "the picture is blurred"
SCALED = "the relief in depth has an unusual size"
PAIRS = Pattern("clip", ("clip", "crack"), ("tool",), "y", 0.5, (-0.1, 0.1), 0.1, 0.1, 0.4, 0.44)


@pytest.fixture(scope="module")
def bounds(val_frames):
    return learn_bounds(frame for frame, _ in val_frames)


@pytest.fixture(scope="module")
def unseen(train_frames):
    return [frame for frame, _ in train_frames]


def frame_fault(frame, bounds=None):
    return fault(survey(frame, bounds.likeness if bounds else None).figures, bounds)


def gray(change):
    def changed(frame):
        pixels = change(frame.image[..., 0].astype(np.float32))
        pixels = pixels + np.random.default_rng(0).normal(0, 1, pixels.shape)
        return replace(frame, image=pixels.clip(0, 255).astype(np.uint8)[..., None])

    return changed


def depth(change):
    return lambda frame: replace(frame, depth=np.ascontiguousarray(change(frame.depth)))


def turned(frame):
    return Frame(*(x if x is None else np.rot90(x).copy() for x in (frame.image, frame.depth)))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame, None),
        (gray(lambda x: x * 0.3), None),
        (gray(lambda x: cv2.GaussianBlur(x, (0, 0), 0.8)), None),
        (depth(lambda x: x + 0.4), None),
        (depth(lambda x: np.roll(x, 1, 0)), None),
        (gray(lambda x: cv2.GaussianBlur(x, (0, 0), 5)), BLURRED),
        (gray(lambda x: x * 0 + 9), "the camera is blind"),
        (gray(lambda x: x + 230), "the camera is saturated"),
        (depth(lambda x: -x), "depth is inverted or tilted"),
        (depth(lambda x: x * 0.9), SCALED),
        (depth(lambda x: x * 1.2), SCALED),
        (depth(lambda x: np.roll(x, 40, 0)), DISAGREE),
        (depth(lambda x: np.where(np.arange(320) < 80, np.nan, x)), "depth has too many holes"),
        (depth(lambda x: x * np.nan), "depth is mostly holes"),
        (turned, TURNED),
    ],
)
def test_harmless_changes_pass_and_others_are_named(bounds, unseen, change, cause):
    assert {frame_fault(change(frame), bounds) for frame in unseen} == {cause}


def test_a_model_of_one_stream_is_held_to_its_images(val_frames, unseen):
    bounds = learn_bounds(Frame(frame.image, None) for frame, _ in val_frames)
    frames, blur = [Frame(x.image, None) for x in unseen], lambda x: cv2.blur(x, (1, 21))
    assert {frame_fault(frame, bounds) for frame in frames} == {None}
    assert {frame_fault(turned(frame), bounds) for frame in frames} == {TURNED}
    assert {frame_fault(gray(blur)(frame), bounds) for frame in frames} == {BLURRED}


def test_a_letterbox_and_colour_change_nothing(bounds, unseen):
    border = (0, 64), (0, 0)
    for frame in unseen[:3]:
        image = np.pad(frame.image.repeat(3, 2), (*border, (0, 0)), constant_values=255)
        boxed = Frame(image, np.pad(frame.depth, border, constant_values=9), (0, 0, 320, 320))
        assert frame_fault(boxed, bounds) is None


def test_a_broken_frame_in_val_makes_no_fault_normal(val_frames, unseen):
    frames = [frame for frame, _ in val_frames]
    bounds = learn_bounds(
        [*frames, gray(lambda x: x * 0)(frames[0]), depth(lambda x: -x)(frames[1])]
    )
    assert frame_fault(gray(lambda x: x * 0)(unseen[0]), bounds) == "the camera is blind"
    assert frame_fault(depth(lambda x: -x)(unseen[0]), bounds) == "depth is inverted or tilted"
    assert learn_bounds(frames[:7]) is None


def test_frames_that_fail_a_fixed_check_pass_where_they_are_normal(val_frames, unseen):
    sparse = depth(lambda x: np.where(np.abs(np.arange(320) - 160) < 70, x, np.nan))
    bounds = learn_bounds(sparse(frame) for frame, _ in val_frames)
    assert frame_fault(sparse(unseen[0])) == "depth is mostly holes"
    assert frame_fault(sparse(unseen[0]), bounds) is None


def test_a_binarised_scan_is_not_saturated():
    scan = np.full((320, 320, 1), 255, np.uint8)
    scan[:, 100:140] = scan[200:230] = 0
    assert frame_fault(Frame(scan, None)) is None
    assert frame_fault(Frame(scan.clip(150), None)) == "the camera is saturated"


@pytest.mark.parametrize("along", ["y", "x"])
def test_the_pattern_is_found_whatever_the_names_and_the_way_up(val_frames, along):
    order = [0, 1, 2, 3] if along == "y" else [1, 0, 3, 2]
    labels = [Labels(x.boxes[:, order] / 320, x.classes) for x in val_frames.labels]
    pattern = fit_pattern(("clip", *NAMES[1:]), labels)
    assert (pattern.regular, pattern.along, pattern.in_every_frame) == ("clip", along, True)
    # The renderer puts fasteners 139 mm from the rail's middle and 620 mm apart, in 1,100 mm.
    assert pattern.lanes == pytest.approx((-139 / 1100, 139 / 1100), abs=0.01)
    assert pattern.pitch == pytest.approx(620 / 1100, abs=0.03)
    assert {"nut_miss", "baffle_loose"} <= set(pattern.seated)
    assert "tool" in pattern.loose


@pytest.mark.parametrize("count", [1, 6])
def test_defects_that_lie_anywhere_have_no_pattern(count):
    corners = np.random.default_rng(0).uniform(0, 0.9, (60, count, 2))
    labels = [Labels(np.hstack([x, x + 0.08]), np.zeros(count, int)) for x in corners]
    assert fit_pattern(["pit"], labels) is None


def empty_places(*seen, **options):
    places = due_places(PAIRS, [Seen(name, 0.9, x, y, 0.1) for name, x, y in seen], **options)
    return [(round(x.across, 2), round(x.along, 2)) for x in places if not x.seen]


def test_places_are_due_across_the_rail_and_at_the_pitch():
    row = ("clip", 0.45, 0.3), ("crack", 0.65, 0.3)
    assert empty_places(*row) == [(0.45, 0.7), (0.65, 0.7)]
    assert empty_places(*row, ("clip", 0.45, 0.71), ("tool", 0.65, 0.71)) == [(0.65, 0.71)]
    ends = [("clip", x, y) for x in (0.4, 0.6) for y in (0.08, 0.92)]
    assert empty_places(*ends) == [(0.4, 0.5), (0.6, 0.5)]
    assert empty_places(("tool", 0.4, 0.5)) == []


def test_a_row_on_the_edge_is_due_only_if_no_other_frame_will_show_it():
    rows = [("clip", x, y) for x in (0.4, 0.6) for y in (0.18, 0.58)]
    assert empty_places(*rows) == []
    assert empty_places(*rows, to_the_edges=True) == [(0.4, 0.98), (0.6, 0.98)]
