import csv
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import pytest

from dmcep import Detector, DmcepError
from dmcep.runtime.pipeline import Pipeline
from dmcep.service import store
from dmcep.service.position.track import inspecting_sessions
from dmcep.service.settings import RunSettings, SourceSettings
from dmcep.service.summary import summarize
from dmcep.tasks.track.registration import shifted
from dmcep.workflows.running import run_service


def rewrite(path, change):
    cv2.imwrite(str(path), change(cv2.imread(str(path), cv2.IMREAD_UNCHANGED)))


def statuses(run):
    rows = sqlite3.connect(run / store.FILE).execute("SELECT name, fate, detail FROM frames")
    return {int(name): (status, detail) for name, status, detail in rows}


def test_each_defect_is_listed_once_at_its_place(unbroken, line):
    figures = summarize(unbroken).to_json()
    truth = list(csv.DictReader((line / "truth.csv").read_text().splitlines()))
    inside = [x for x in truth if 11_999.6 < float(x["chainage_m"]) < 12_018.8]
    defects = [x for x in inside if x["class"] != "fastener"]
    assert len(defects) > 5
    for defect in defects:
        matching = [
            each
            for each in figures["findings"]
            if each["name"] == defect["class"]
            and abs(each["chainage_m"] - float(defect["chainage_m"])) < 0.1
            and each["box"][0] < float(defect["x"]) < each["box"][2]
        ]
        assert len(matching) == 1, defect
        assert (unbroken / f"{matching[0]['evidence']}-depth.jpg").stat().st_size
    assert any(each["sightings"] == 2 for each in figures["findings"])
    assert figures["sound"]["fastener"] == pytest.approx(len(inside) - len(defects), abs=3)
    assert (figures["frames"]["missed"], figures["gaps"], figures["alarms"]) == (0, [], [])


def test_kills_at_random_moments_change_no_finding(lean_bundle, line, unbroken, tmp_path):
    out, rng, cut_short = tmp_path / "run", random.Random(1), 0
    arguments = "run", lean_bundle, "--source", line, "--out", out, "--config", line / "run.yaml"
    # It dies inside a transaction, between a frame's row and the commit.
    program = (
        "import os, sys; from dmcep.service import ledger, recorder; recorder._COMMIT_S = 0;"
        "left, record = [0] * int(sys.argv.pop(1)), ledger.Ledger.record;"
        "die = lambda: os.kill(os.getpid(), 9);"
        "ledger.Ledger.record = lambda *x: (record(*x), left.pop() if left else die());"
        "import dmcep.__main__"
    )
    while subprocess.run(
        [sys.executable, "-c", program, str(rng.randint(4, 9)), *arguments]
    ).returncode:
        frames, cut_short = summarize(out).to_json()["frames"], cut_short + 1
        assert frames["inspected"] + frames["fates"]["waiting"] == 24
        assert cut_short < 24
    assert cut_short > 1
    assert summarize(out).to_json()["findings"] == summarize(unbroken).to_json()["findings"]


def test_a_frame_that_cannot_be_judged_is_never_clean_track(inspect, source, placed, tmp_path):
    noise = np.random.default_rng(0).integers(3, 9, (640, 640), np.uint8)
    rewrite(source / "images/000000.jpg", lambda _: noise)
    rewrite(source / "images/000001.jpg", lambda image: cv2.add(image, 220))
    rewrite(source / "depth/000002.png", lambda depth: depth * (np.arange(640) < 200))
    shutil.copy(source / "images/000003.jpg", source / "images/000004.jpg")
    (source / "depth/000005.png").unlink()
    (corrupt := source / "images/000006.jpg").write_bytes(corrupt.read_bytes()[:20_000])
    shutil.copy(source / "depth/000007.png", source / "depth/000008.png")
    figures, found = inspect(source, placed), statuses(tmp_path / "run")
    assert [found[n][1] for n in (0, 1, 2, 4)] == [
        "the camera is blind",
        "the camera is saturated",
        "depth is mostly holes",
        "the camera is frozen",
    ]
    assert [found[n][0] for n in (5, 6, 8)] == ["unpaired", "unreadable", "unpaired"]
    assert (figures["frames"]["inspected"], figures["frames"]["missed"]) == (2, 7)
    # Frames 3 and 7 show 0.55 m to each side of 12002.4 and 12005.6.
    assert [(gap["from_m"], gap["to_m"]) for gap in figures["gaps"]] == [
        (11_999.45, 12_001.85),
        (12_002.95, 12_005.05),
        (12_006.15, 12_006.95),
    ]


def test_a_mended_frame_is_inspected_at_the_next_start(inspect, source, placed):
    whole = inspect(source, placed, "whole")
    (source / "depth/000003.png").rename(source / "aside")
    assert inspect(source, placed)["frames"]["missed"] == 1
    (source / "aside").rename(source / "depth/000003.png")
    mended = inspect(source, placed)
    assert (mended["frames"], mended["findings"]) == (whole["frames"], whole["findings"])


def test_a_frame_that_never_came_is_a_gap_and_moves_no_other(inspect, source, placed):
    whole = inspect(source, placed, "whole")["findings"]
    for path in source.glob("*/00000[23].*"):
        path.unlink()
    figures = inspect(source, placed)
    assert [(x["from_m"], x["to_m"], x["frames"]) for x in figures["gaps"]] == [
        (12_001.35, 12_002.65, 2)
    ]
    assert figures["findings"][-1] == whole[-1]


def test_new_pictures_under_an_old_name_are_inspected_and_not_placed(inspect, source, line, placed):
    inspect(source, placed)
    for folder, suffix in ("images", ".jpg"), ("depth", ".png"):
        shutil.copy(line / folder / f"000020{suffix}", source / folder / f"000000{suffix}")
    figures = inspect(source, placed)
    assert figures["frames"]["inspected"] == 9
    assert [alarm["kind"] for alarm in figures["alarms"]] == ["position"]


@pytest.mark.parametrize("suffix", [".raw", ".npy", ".tif"])
def test_every_format_gives_the_same_findings_and_shows_a_corrupt_file(inspect, source, suffix):
    expected = [(x["frame"], x["box"]) for x in inspect(source, out="png")["findings"]]
    for path in list(source.glob("*/*")):
        pixels, new = cv2.imread(str(path), cv2.IMREAD_UNCHANGED), path.with_suffix(suffix)
        save = {".raw": lambda f, x: x.tofile(f), ".npy": np.save, ".tif": cv2.imwrite}[suffix]
        save(str(new), pixels)
        path.unlink()
    settings = RunSettings(SourceSettings(raw_size=(640, 640)))
    assert [(x["frame"], x["box"]) for x in inspect(source, settings)["findings"]] == expected
    new.write_bytes(new.read_bytes()[:-5000])
    assert inspect(source, settings, "corrupt")["frames"]["fates"]["unreadable"] == 1


@pytest.mark.parametrize("offset", [(10, 0), (0, -10), (-7, 7)])
def test_an_offset_is_found_to_a_pixel_and_can_be_corrected(inspect, source, offset):
    for path in source.glob("depth/*"):
        rewrite(path, lambda depth: np.roll(depth, offset, (1, 0)))
    figures = inspect(source)
    assert figures["offset_px"] == pytest.approx(offset, abs=1)
    assert figures["frames"]["inspected"] == 0
    remedy = tuple(-each for each in offset)
    assert str(list(remedy)) in figures["alarms"][-1]["message"]
    corrected = inspect(source, RunSettings(SourceSettings(depth_shift_px=remedy)))
    assert (corrected["frames"]["inspected"], corrected["alarms"]) == (8, [])


def test_a_correction_counts_in_the_images_pixels():
    assert shifted(np.array([[1, 2, 3]], np.uint16), (2, 0), 6).tolist() == [[0, 1, 2]]


def test_a_backend_error_is_a_missed_frame_and_a_dead_backend_stops_the_run(
    inspect, source, line, tmp_path, monkeypatch
):
    def broken(*_):
        raise RuntimeError("device lost")

    monkeypatch.setattr(Pipeline, "detect_prepared", broken)
    assert inspect(source)["frames"]["fates"] == {"failed": 8}
    with pytest.raises(DmcepError, match=r"in a row.*device lost"):
        inspect(line, out="dead")
    assert summarize(tmp_path / "dead").to_json()["frames"]["missed"] == 24


def test_reaching_the_cap_is_recorded(inspect, source, monkeypatch):
    original = Detector.__init__

    def reporting_everything(self, *arguments, **options):
        original(self, *arguments, **options)
        self.thresholds[:] = 1e-30

    monkeypatch.setattr(Detector, "__init__", reporting_everything)
    for path in source.glob("*/00000[1-7].*"):
        path.unlink()
    figures = inspect(source, RunSettings(disk_floor_mb=10**9))
    assert "more objects than the network reports" in [x["kind"] for x in figures["alarms"]]


def test_below_the_disk_floor_pictures_go_and_findings_stay(inspect, line, placed, unbroken):
    figures = inspect(line, replace(placed, disk_floor_mb=10**9))
    assert figures["findings"] == [
        x | {"evidence": None, "picture": None} for x in summarize(unbroken).to_json()["findings"]
    ]
    assert [alarm["kind"] for alarm in figures["alarms"]] == ["disk floor"]


@pytest.mark.parametrize("trouble", ["full", "full for good", "full at the start", "failing"])
def test_a_disk_in_trouble_loses_no_frame_and_only_a_full_one_loses_pictures(
    inspect, source, placed, tmp_path, monkeypatch, trouble
):
    def pictures():
        return len([*(tmp_path / "run").glob("evidence/*/*")])

    class Disk(sqlite3.Connection):
        def execute(self, statement, *values):
            if trouble == "full at the start" and "journal_mode" in statement and not deleted:
                raise sqlite3.OperationalError("disk I/O error")
            return super().execute(statement, *values)

        def executemany(self, statement, rows):
            if "INTO telemetry" in statement and trouble == "failing":
                raise sqlite3.OperationalError("disk I/O error")
            if "INTO telemetry" in statement and (trouble == "full for good" or not deleted):
                raise sqlite3.OperationalError("database or disk is full")
            return super().executemany(statement, rows)

    whole = inspect(source, placed, "whole")["findings"]
    if trouble == "full at the start":
        inspect(source, placed)
    deleted, rmtree, usage = [], shutil.rmtree, shutil.disk_usage(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Disk))
        patch.setattr(shutil, "rmtree", lambda path, **_: deleted.append(rmtree(path)))
        if trouble == "full at the start":
            patch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=0))
        if trouble in ("full for good", "failing"):
            with pytest.raises(DmcepError, match="free space"):
                inspect(source, placed)
            assert (pictures() > 0, not deleted) == (trouble == "failing",) * 2
        else:
            assert [x["kind"] for x in inspect(source, placed)["alarms"]] == ["disk full"]
            assert len(deleted) == 1
    found = inspect(source, placed)["findings"]
    assert [x | {"picture": None} for x in found] == [x | {"picture": None} for x in whole]


def test_a_file_that_is_saved_again_is_the_same_frame(inspect, source, line, placed):
    before = inspect(source, placed)
    rewrite(source / "images/000002.jpg", lambda image: cv2.blur(image, (1, 2)))
    rewrite(source / "images/000007.jpg", lambda image: image)
    assert inspect(source, placed)["findings"] == before["findings"]
    for path in line.glob("*/00000[89].*"):
        shutil.copy(path, source / path.parent.name)
    figures = inspect(source, placed)
    assert (figures["frames"]["fates"], figures["alarms"]) == ({"inspected": 10}, [])
    assert figures["position"]["to_m"] == 12_007.75


def test_another_bundle_is_credited_only_with_what_it_inspected(
    inspect, source, lean_fp32_bundle, tmp_path
):
    inspect(source)
    run_service(lean_fp32_bundle, str(source), tmp_path / "run", RunSettings())
    with store.reading(tmp_path / "run") as db:
        assert inspecting_sessions(db) == {1}


def test_two_sources_are_refused(cli, lean_bundle, source, line, tmp_path):
    status, output, *more = cli(
        "run", lean_bundle, "--source", source, "--source", line, "--out", tmp_path / "run"
    )
    assert (status, "given 2 times" in "".join([output, *more])) == (2, True)


def test_a_run_takes_one_line_and_one_writer(inspect, source, line, placed, lean_bundle, tmp_path):
    inspect(source, placed)
    with pytest.raises(DmcepError, match="is the run of"):
        inspect(line, placed)
    with pytest.raises(DmcepError, match="another `position`"):
        inspect(source)
    stop, out = threading.Event(), tmp_path / "live"
    arguments = lean_bundle, str(source), out, placed, True, None, None, stop
    (first := threading.Thread(target=run_service, args=arguments)).start()
    try:
        while first.is_alive() and not (out / store.FILE).exists():
            time.sleep(0.01)
        with pytest.raises(DmcepError, match="Another dmcep"):
            inspect(source, placed, "live")
    finally:
        stop.set()
        first.join()
