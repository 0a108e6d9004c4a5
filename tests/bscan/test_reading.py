from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from dmcep import DmcepError
from dmcep.data.augment import Augmentation, augmented_sample
from dmcep.data.frames import FrameSet
from dmcep.tasks import task_of
from dmcep.tasks.bscan.cracks import crack_side
from dmcep.tasks.bscan.echoes import read_echoes
from dmcep.tasks.bscan.task import BscanTask
from dmcep.train.batches import epoch_indices
from dmcep.train.recipe import default_recipe
from dmcep.vision.boxes import Labels
from dmcep.vision.instrument import MIRRORED, PROBES
from dmcep.vision.spec import InputSpec


def blank(instrument, width=None):
    image = np.full((instrument.height, width or instrument.width, 3), 255, np.uint8)
    image[list(instrument.line_rows)] = instrument.line_colour
    return image


def probes_of(image, instrument):
    echoes, probes = read_echoes(image, instrument), np.zeros(image.shape[:2], int)
    probes[echoes.y, echoes.x] = echoes.probe + 1
    return probes


def recoloured(image, old, new):
    result = np.zeros_like(image)
    for before, after in zip(old.palette, new.palette, strict=True):
        result[(image == before[::-1]).all(2)] = after[::-1]
    return result


def test_each_colour_is_its_probe_and_specks_of_three_pixels_go(instrument):
    image, wanted = blank(instrument, 2 * instrument.width), np.zeros((346, 2650), int)
    for number, name in enumerate(PROBES, 1):
        # Diagonals, so only 8-connected, and across the middle, where the picture is cut in two.
        for row, size in (10 * number, 4), (130 + 10 * number, 3):
            at = row + np.arange(size), 1323 + np.arange(size)
            image[at], wanted[at] = instrument.probes[name][::-1], number * (size > 3)
    np.testing.assert_array_equal(probes_of(image, instrument), wanted)


@pytest.mark.parametrize("quality", [95, 75])
@pytest.mark.parametrize("seed", range(4))
def test_a_jpeg_copy_gives_nearly_the_same_probes(instrument, render, seed, quality):
    image = render(seed).image
    copy = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)
    exact, lossy = (probes_of(each, instrument) for each in (image, copy))
    assert (lossy == exact)[exact > 0].mean() > 0.85


def test_another_palette_gives_the_same_planes_with_its_profile(instrument, render):
    swapped = dict(zip(PROBES, [*list(instrument.probes.values())[1:], (255, 255, 0)], strict=True))
    other = replace(instrument, background=(20, 20, 60), probes=swapped)
    spec, image = InputSpec(160, 672, 10, instrument=instrument), render(0).image
    theirs = task_of(task_of(spec).with_instrument(other)).prepare(
        recoloured(image, instrument, other), None
    )
    np.testing.assert_array_equal(theirs.image, task_of(spec).prepare(image, None).image)
    with pytest.raises(DmcepError, match="over a tenth"):
        task_of(spec).with_instrument(replace(instrument, mm_per_px=3))


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"background": (20, 20, 60)}, "no background"),
        ({"G": (255, 160, 0)}, "which no probe has"),
        ({"I": (0, 0, 255), "H": (255, 0, 0)}, "bottom echo in probe H"),
    ],
)
def test_a_palette_that_does_not_fit_is_an_error(instrument, render, change, message, lossy):
    fields = change if "background" in change else {"probes": instrument.probes | change}
    image = recoloured(render([0, 1]).image, instrument, replace(instrument, **fields))
    image = cv2.imdecode(cv2.imencode(".jpg", image)[1], 1) if lossy else image
    with pytest.raises(DmcepError, match=message):
        read_echoes(image, instrument)


def test_a_picture_that_is_no_such_bscan_is_an_error(instrument, render):
    image = render(0).image
    for wrong, message in (
        (np.full_like(image, 255), "no boundary line"),
        (np.roll(image, 5, 0), "no boundary line"),
        (image[:300], "300 pixels high"),
        (image[..., 0], "no colour picture"),
    ):
        with pytest.raises(DmcepError, match=message):
            read_echoes(wrong, instrument)


def test_the_moments_tell_the_side_of_a_bolt_holes_crack(instrument, render):
    scan = render(1, images=150)
    echoes, boxes = (
        read_echoes(scan.image, instrument),
        scan.labels.scaled(*scan.image.shape[1::-1]).boxes,
    )
    told = [
        (crack_side(echoes, box), side) for box, side in zip(boxes, scan.sides, strict=True) if side
    ]
    assert {side for _, side in told} == {"upper", "lower", "horizontal"}
    assert np.mean([ours == side for ours, side in told]) > 0.9


def test_a_mirror_swaps_forward_and_backward_probes(scans, instrument):
    frames = FrameSet(scans, "train", InputSpec(160, 672, 10, instrument=instrument))
    index = next(i for i, labels in enumerate(frames.labels) if len(labels.classes))
    mirror = Augmentation(flip_across=1, shear=0)
    view, labels = augmented_sample(frames, index, mirror, 0, np.random.default_rng(0))
    before = frames.frame(index).image
    assert MIRRORED == "BADCFEHGI"
    np.testing.assert_array_equal(view.image, before[:, ::-1, [1, 0, 3, 2, 5, 4, 7, 6, 8, 9]])
    np.testing.assert_allclose(
        labels.boxes[:, [2, 0]], 672 - frames.labels[index].boxes[:, ::2], atol=1e-3
    )


@pytest.mark.parametrize("seed", range(10))
def test_shear_and_crop_move_the_box_with_its_echo_and_keep_its_rows(instrument, seed):
    planes = np.zeros((160, 672, 10), np.uint8)
    planes[20:30, 300:320, 8] = 255
    frames = SimpleNamespace(
        spec=InputSpec(160, 672, 10, instrument=instrument),
        frame=lambda _: SimpleNamespace(image=planes),
        labels=[Labels(np.array([[300, 20, 320, 30.0]]), np.array([0]))],
    )
    view, labels = augmented_sample(
        frames, 0, Augmentation(shear=0.3), 512, np.random.default_rng(seed)
    )
    rows, columns = np.nonzero(view.image[..., 8])
    drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(labels.boxes[0], drawn, atol=1)
    assert drawn[1::2] == [20, 30]


def test_frames_of_rare_classes_are_shown_three_times():
    held = [[0], [0, 0], [0], [1], [], [0, 2]]
    frames = SimpleNamespace(
        class_count=3, labels=[SimpleNamespace(classes=np.array(x, int)) for x in held]
    )
    frames = type("Frames", (), {**vars(frames), "__len__": lambda _: len(held)})()
    shown = epoch_indices(frames, default_recipe(BscanTask).schedule)
    assert np.bincount(shown).tolist() == [1, 1, 1, 3, 1, 3]
