"""A frame counts as inspected on evidence, and every fastener is accounted for."""

import csv
import json
import os
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from dmcep.service.evidence import Evidence
from dmcep.service.exports import findings_csv
from dmcep.service.report import summary_lines
from dmcep.service.run_page import run_html
from dmcep.service.settings import Corrections, RunSettings
from dmcep.service.store import FILE
from dmcep.service.summary import overruled_frames, summarize
from dmcep.tasks.track.health import DISAGREE
from dmcep.tasks.track.inspection import NO_FASTENERS
from dmcep.workflows.running import run_service

START_M, ADVANCE_M, PITCH_M, FRAME_M, PX = 12_000, 0.8, 0.62, 1.1, 640
LEFT, RIGHT = (0.28, 0.46), (0.54, 0.72)


def cover(source, seats, lane, snow=True):
    """Snow or holes over one side of these seats, in every frame that shows them."""
    for path in source.glob("images/*"):
        other = source / f"depth/{path.stem}.png"
        image, depth = (cv2.imread(str(x), cv2.IMREAD_UNCHANGED) for x in (path, other))
        for seat in seats:
            middle = 0.5 + (seat * PITCH_M - int(path.stem) * ADVANCE_M) / FRAME_M
            top, bottom = (max(round((middle + x) * PX), 0) for x in (-0.1, 0.1))
            patch = np.s_[top:bottom, round(lane[0] * PX) : round(lane[1] * PX)]
            image[patch] = 220 if snow else image[patch]
            depth[patch] = np.median(depth) - 1600 if snow else 0
        cv2.imwrite(str(path), image), cv2.imwrite(str(other), depth)


def edited(run, tmp_path, statement, *values):
    folder = shutil.copytree(run, tmp_path / "edited")
    with closing(sqlite3.connect(folder / FILE)) as db, db:
        db.execute(statement, values)
    return folder


@pytest.fixture(scope="module")
def wintry(lean_bundle, line, placed, tmp_path_factory):
    """Seats 2, 5 and 8 are hidden on one side, 12 on both, and 18 to 23 on the left."""
    source = shutil.copytree(line, tmp_path_factory.mktemp("wintry") / "source")
    cover(source, [2, 12, *range(18, 24)], LEFT)
    cover(source, [8, 12], RIGHT)
    cover(source, [5], RIGHT, snow=False)
    cover(source, [27], LEFT), cover(source, [27], RIGHT)  # Frame 21 shows no other seat.
    run_service(lean_bundle, str(source), source.with_name("run"), placed)
    return source.with_name("run")


def test_every_fastener_of_a_clean_line_is_counted_once(unbroken, line):
    truth = csv.DictReader((line / "truth.csv").read_text().splitlines())
    kinds = [x["class"] for x in truth if 11_999.5 < float(x["chainage_m"]) < 12_018.9]
    figures, sound = summarize(unbroken).to_json(), kinds.count("fastener")
    assert figures["fasteners"] == {
        "due": len(kinds),
        "sound": pytest.approx(sound, abs=2),
        "faulty": pytest.approx(len(kinds) - sound, abs=2),
        "unrecognised": 0,
        "unjudged": 0,
    }
    assert (figures["unrecognised"], figures["checks_off"]) == ([], [])


def test_each_hidden_fastener_is_listed_once_at_its_place(wintry, unbroken):
    figures = summarize(wintry).to_json()
    listed = [((x["chainage_m"] - START_M) / PITCH_M, x["box"][0]) for x in figures["unrecognised"]]
    assert [seat for seat, _ in listed] == pytest.approx([round(x) for x, _ in listed], abs=0.1)
    assert sorted(round(seat) for seat, x in listed if x < 0.5) == [2, 12, *range(18, 24), 27]
    assert sorted(round(seat) for seat, x in listed if x > 0.5) == [5, 8, 12, 27]
    assert figures["fasteners"]["due"] == summarize(unbroken).to_json()["fasteners"]["due"]
    assert figures["fasteners"]["unrecognised"] == 13


def test_a_stretch_of_them_is_a_gap_and_so_is_a_frame_without_any(wintry):
    gaps = summarize(wintry).to_json()["gaps"]
    assert [set(gap["causes"]) for gap in gaps] == [{NO_FASTENERS}] * 2
    for gap, seats in zip(gaps, ((19, 22), (27, 27)), strict=True):
        first_m, last_m = (START_M + PITCH_M * seat for seat in seats)
        assert first_m - 1.5 < gap["from_m"] < first_m <= last_m < gap["to_m"] < last_m + 1.5
    assert len(overruled_frames(wintry)) == gaps[0]["frames"]


def test_the_csv_and_the_page_show_them(wintry, browse, tmp_path):
    figures = summarize(wintry)
    rows = [*csv.DictReader(findings_csv(figures, wintry).decode("utf-8-sig").splitlines())]
    assert sum(row["class"] == "unrecognised" for row in rows) == 13
    assert all(cv2.imread(str(wintry / row["evidence"])).size for row in rows)
    (tmp_path / "report.html").write_text(run_html(wintry, figures))
    page = browse(tmp_path / "report.html")
    assert "13 unrecognised" in page.inner_text("body")
    page.select_option("#filter", "unrecognised")
    assert (page.locator("figure").count(), page.locator("img").count()) == (13, 39)


def test_a_camera_that_faces_the_other_way_places_nothing(unbroken, placed):
    for ahead in "top", "left":
        figures = summarize(unbroken, Corrections(replace(placed.position, ahead=ahead))).to_json()
        assert {each["chainage_m"] for each in figures["findings"]} == {None}
        assert [x["kind"] for x in figures["alarms"] if "bottom" in x["message"]] == ["ahead"]


def test_nothing_is_merged_where_the_pictures_contradict_the_position(unbroken, placed):
    figures = summarize(
        unbroken, Corrections(replace(placed.position, metres_per_frame=0.5))
    ).to_json()
    assert {each["sightings"] for each in figures["findings"]} == {1}
    assert [alarm["kind"] for alarm in figures["alarms"]] == ["alignment"]


def test_a_lasting_slight_disagreement_is_a_gap_and_a_single_one_is_not(unbroken, tmp_path):
    statement = (
        "UPDATE frames SET health = json_set(health, '$.agreement', 0.2) "
        "WHERE name = '000003' OR name BETWEEN '000012' AND '000018'"
    )
    (gap,) = summarize(edited(unbroken, tmp_path, statement)).to_json()["gaps"]
    assert (gap["first_frame"], gap["causes"]) == ("000012", {DISAGREE: 7})


def test_a_bundle_without_normal_says_so_and_names_its_sound_class(
    lean_bundle, source, placed, tmp_path
):
    bundle, out = shutil.copytree(lean_bundle, tmp_path / "bundle"), tmp_path / "run"
    manifest = json.loads((bundle / "manifest.json").read_text())
    del manifest["normal"]
    manifest["names"][0] = "clip"
    (bundle / "manifest.json").write_text(json.dumps(manifest))
    run_service(bundle, str(source), out, placed)
    figures = summarize(out).to_json()
    assert (figures["frames"]["inspected"], figures["fasteners"]) == (8, None)
    assert any("Check off" in line and "--data" in line for line in summary_lines(summarize(out)))
    assert ["`sound: [" in alarm["message"] for alarm in figures["alarms"]] == [True]

    # Another bundle finds nothing left to inspect, so it earns no credit.
    run_service(lean_bundle, str(source), out, replace(placed, sound=()))
    figures = summarize(out).to_json()
    credited = [x["bundle"][:12] in run_html(out, summarize(out)) for x in figures["sessions"]]
    assert (credited, figures["alarms"]) == ([True, False], [])


def test_a_model_without_a_regular_class_says_that_none_is_counted(unbroken, tmp_path):
    statement = "UPDATE sessions SET model = json_remove(model, '$.normal.fasteners')"
    figures = summarize(edited(unbroken, tmp_path, statement)).to_json()
    assert ([x["check"] for x in figures["checks_off"]], figures["fasteners"]) == (
        ["fasteners"],
        None,
    )


def test_without_a_position_hidden_fasteners_are_named_by_frame(inspect, source):
    cover(source, [4], LEFT)
    listed = inspect(source, RunSettings())["unrecognised"]
    assert [(each["frame"], each["chainage_m"]) for each in listed] == [("000003", None)]


def test_pictures_and_their_folder_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
    evidence = Evidence(tmp_path, 0)
    stem = Path(evidence.keep("key", lambda: {"gray": b"gray", "depth": b"depth"}))
    evidence.sync()
    paths = [*(tmp_path / stem.parent).iterdir(), *(tmp_path / x for x in stem.parents)]
    assert (len(paths), {path.stat().st_ino for path in paths}) == (5, set(synced))
