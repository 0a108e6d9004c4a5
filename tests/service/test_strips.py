"""A line-scan camera's long frames."""

from collections import Counter

import cv2
import numpy as np
import pytest

from dmcep.service.settings import PositionSettings, RunSettings, SourceSettings
from dmcep.service.summary import summarize
from dmcep.vision.images import read_pair

STEP_PX, FRAMES = 640 * 800 / 1100, 4
PLACED = RunSettings(position=PositionSettings(12000 + 1.5 * 0.8, metres_per_frame=FRAMES * 0.8))


def write_strips(line, folder, count=1, spoil=lambda image, depth: None):
    """The middles of the line's frames, evenly lit and levelled, joined edge to edge."""
    for number in range(count):
        images, depths = [], []
        for index in range(number * FRAMES, (number + 1) * FRAMES):
            name = f"{index:06d}"
            image, depth = read_pair(line / f"images/{name}.jpg", line / f"depth/{name}.png")
            rows = slice(87, 87 + round((index + 1) * STEP_PX) - round(index * STEP_PX))
            images.append(cv2.convertScaleAbs(image[rows], alpha=100 / np.median(image)))
            depths.append(np.where(depth > 0, depth - np.median(depth) + 18000, 0)[rows])
        pair = np.vstack(images), np.vstack(depths).astype(np.uint16)
        spoil(*pair)
        for stream, pixels in zip(("images", "depth"), pair, strict=True):
            (folder / stream).mkdir(parents=True, exist_ok=True)
            np.save(folder / stream / f"{number:06d}.npy", pixels)
    return folder


def test_strips_give_the_findings_of_their_frames(inspect, line, unbroken, tmp_path):
    figures = inspect(write_strips(line, tmp_path / "strips", 2), PLACED)
    assert (figures["frames"]["inspected"], figures["gaps"], figures["alarms"]) == (2, [], [])
    ours, theirs = (
        [x for x in each["findings"] if 11999.7 < x["chainage_m"] < 12005.9]
        for each in (figures, summarize(unbroken).to_json())
    )

    def seats(findings, least_score=0):
        sure = (x for x in findings if x["score"] > least_score)
        return Counter((x["name"], round(x["chainage_m"] / 0.62)) for x in sure)

    # A doubtful finding may be on one side only, and a sure one may score lower on the other.
    assert seats(theirs, 0.6).total() >= 2
    assert seats(theirs, 0.6) <= seats(ours)
    assert seats(ours, 0.6) <= seats(theirs)
    assert all((tmp_path / "run" / f"{x['evidence']}-depth.jpg").exists() for x in ours)
    # Seats lie every 0.62 m from the middle of the first frame: ten of them, on two sides.
    assert figures["fasteners"]["due"] == 20


def test_a_hidden_fastener_in_a_strip_is_listed_at_its_place(inspect, line, tmp_path):
    def cover(image, depth):
        middle = round(233 + 2 * 620 / 1100 * 640)
        image[middle - 70 : middle + 70, 150:275] = 100
        depth[middle - 70 : middle + 70, 150:275] = 18000

    (place,) = inspect(write_strips(line, tmp_path / "strips", 1, cover), PLACED)["unrecognised"]
    assert place["chainage_m"] == pytest.approx(12001.24, abs=0.06)


def test_a_strip_with_a_blind_stretch_is_not_inspected(inspect, line, tmp_path):
    def blind(image, _):
        image[1100:] = 0

    figures = inspect(write_strips(line, tmp_path / "strips", 1, blind), PLACED)
    assert figures["frames"]["fates"] == {"unjudged": 1}


def test_a_strips_offset_is_measured_and_corrected(inspect, line, tmp_path):
    def shift(_, depth):
        depth[:] = np.roll(depth, 10, 1)

    source = write_strips(line, tmp_path / "strips", 3, shift)
    figures = inspect(source)
    assert figures["offset_px"] == pytest.approx((10, 0), abs=1)
    assert figures["frames"]["inspected"] == 0
    corrected = inspect(source, RunSettings(SourceSettings(depth_shift_px=(-10, 0))))
    assert corrected["frames"]["inspected"] == 3
