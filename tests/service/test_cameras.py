"""Several cameras in one run, and the findings that a crew gets from it."""

import csv
import json
import math
import shutil
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

from dmcep import DmcepError
from dmcep.data.synth import line as rendering
from dmcep.service import supervising
from dmcep.service.frames import Outcome, Sighting
from dmcep.service.layout import stored_inputs, write_listing
from dmcep.service.position.logs.loading import load_position_log
from dmcep.service.position.route import Route
from dmcep.service.route_map import route_map
from dmcep.service.settings import CameraSettings, Corrections, load_run_settings
from dmcep.service.summary import summarize
from dmcep.service.verdicts import Verdict, save_verdicts
from dmcep.workflows.running import run_service
from tests.service.trips import EPOCH_S, START_M, Trip

FRONT, REAR = (
    CameraSettings("a", "a", "left", 2, -0.75),
    CameraSettings("b", "b", "right", -1, 0.75),
)
NORTH_M, EAST_M = 111_190.3, 74_625.4
"""A degree at 48 degrees north, on WGS 84."""


def recorded(folder, frames, cameras=(FRONT, REAR), log=None, position=None, **options):
    """`frames` has each camera's, as names and the metres that they show."""
    for camera, (names, metres) in zip(cameras, frames, strict=True):
        trip = Trip(folder / camera.name, bool(log), **options.get("source", {}))
        if log:
            trip.write_log(*log)
        trip.settings = replace(
            trip.settings, position=replace(trip.settings.position, **position or {})
        )
        trip.out, trip.read = folder / "run/cameras" / camera.name, lambda: None
        trip.out.mkdir(parents=True)
        trip.fill(names, metres).run(None if names else trip.camera([]), **options.get("run", {}))
    write_listing(folder / "run", replace(trip.settings, cameras=cameras))
    return summarize(folder / "run")


def counted(first, last, name=lambda metre: f"{metre:04d}"):
    return [name(metre) for metre in range(first, last)], range(first, last)


def offsets(summary, camera):
    """Each defect's class is the metre at which the car was."""
    found = [x for x in summary.findings if x.camera == camera]
    return {x.chainage_m and round(x.chainage_m - START_M - int(x.name), 2) for x in found}


def spans(summary):
    return [(x.camera, x.rail, x.from_m - START_M, x.to_m - START_M) for x in summary.gaps]


@pytest.mark.parametrize("log", [None, ("frame,distance_m", [(n, 500 + n) for n in range(12)])])
def test_a_camera_that_starts_late_keeps_its_place_and_has_a_gap(tmp_path, log):
    summary = recorded(tmp_path, [counted(0, 12), counted(4, 12)], log=log)
    assert (offsets(summary, "a"), offsets(summary, "b")) == ({2}, {-1})
    assert spans(summary) == [("b", "right", -1.5, 2.5)]


def test_time_stamps_line_up_cameras_without_a_log(tmp_path):
    def stamp(metre):
        return str(1000 * EPOCH_S + 40 * metre)

    frames = [counted(0, 12, stamp), counted(4, 9, stamp)]
    summary = recorded(tmp_path, frames, source={"name_unit_s": 0.001})
    assert (offsets(summary, "b"), summary.alarms) == ({-1}, [])


def test_a_camera_that_falls_silent_or_never_starts_has_a_gap(tmp_path):
    third = CameraSettings("c", "c", "right")
    summary = recorded(
        tmp_path, [counted(0, 12), counted(0, 7), counted(0, 0)], (FRONT, REAR, third)
    )
    assert spans(summary) == [("b", "right", 5.5, 10.5), ("c", "right", -0.5, 11.5)]
    assert [(x.camera, x.kind) for x in summary.alarms] == [("c", "no frames")]


@pytest.mark.parametrize(("last", "expected"), [(12, {-1}), (7, {None})])
def test_counters_that_differ_are_lined_up_only_on_evidence(tmp_path, last, expected):
    apart = counted(0, last, lambda metre: f"{metre + 8:04d}")
    summary = recorded(tmp_path, [counted(0, 20), apart] if last == 7 else [counted(0, 12), apart])
    assert offsets(summary, "b") == expected
    assert [(x.camera, x.kind) for x in summary.alarms] == [("b", "cameras")]


def test_two_cameras_on_one_rail_list_a_defect_once(tmp_path):
    cameras = replace(FRONT, along_m=0), replace(FRONT, name="b", along_m=0.05)
    summary = recorded(tmp_path, [counted(0, 4)] * 2, cameras)
    assert [(x.name, x.sightings) for x in summary.findings] == [(str(n), 2) for n in range(4)]


@pytest.mark.parametrize("direction", ["increasing", "decreasing"])
@pytest.mark.parametrize(
    ("ahead", "mirrored", "box"),
    [
        ("top", False, (0.7, 0.4, 0.9, 0.6)),
        ("top", True, (0.1, 0.4, 0.3, 0.6)),
        ("bottom", False, (0.1, 0.4, 0.3, 0.6)),
        ("right", False, (0.4, 0.7, 0.6, 0.9)),
    ],
)
def test_the_side_of_the_rail_and_the_place_on_the_map(tmp_path, direction, ahead, mirrored, box):
    """The car goes north, and each box lies 0.3 m right of its camera."""

    def detect(frame, *_):
        found = (Sighting(frame.name, 1, box, None),)
        return Outcome(frame.name, frame.time_s, "inspected", "", frame.stamp(), sightings=found)

    fixes = [(EPOCH_S + n, f"{48 + n / NORTH_M:.9f}", 11) for n in range(-3, 9)]
    summary = recorded(
        tmp_path,
        [counted(0, 3, lambda metre: str(EPOCH_S + metre))] * 2,
        tuple(replace(each, ahead=ahead, mirrored=mirrored) for each in (FRONT, REAR)),
        ("time_s,latitude,longitude", fixes),
        {"direction": direction},
        source={"name_unit_s": 1},
        run={"inspect": detect},
    )
    first = {x.rail: x for x in summary.findings if x.name == str(EPOCH_S)}
    way = 1 if direction == "increasing" else -1
    for rail, side, north_m, east_m in ("left", "gauge", 2, -0.45), ("right", "field", -1, 1.05):
        each = first[rail]
        assert (each.rail_side, each.date) == (side, "2027-01-15")
        place_m = (each.latitude - 48) * NORTH_M, (each.longitude - 11) * EAST_M, each.chainage_m
        assert place_m == pytest.approx((north_m, east_m, START_M + way * north_m), abs=0.02)


def test_the_route_follows_a_curve_between_fixes_and_does_not_cross_a_tunnel():
    def on_the_curve(at_m):
        return (
            11 + 300 * np.sin(at_m / 300) / EAST_M + 1j * (48 + 300 * np.cos(at_m / 300) / NORTH_M)
        )

    known_m = np.append(np.arange(0, 300, 40.0), [700, 740])
    found = Route(known_m, on_the_curve(known_m)).at(np.array([100, 500, 800.0]))
    assert abs(found[0] - on_the_curve(100)) * NORTH_M < 0.05  # A chord is 0.67 m off.
    assert np.isnan(found[1:]).all()


def test_a_log_with_an_odometer_and_fixes_gives_both(tmp_path):
    rows = [[EPOCH_S + n, 10 * n, f"{48 + 10 * n / NORTH_M:.8f}", "11"] for n in range(30)]
    rows[5][2:], rows[9][2:], rows[14][2] = ("0", "0"), ("", "?"), "48.3"
    text = "".join(f"{','.join(map(str, row))}\n" for row in rows)
    (path := tmp_path / "log.csv").write_text(f"time_s,distance_m,lat,lon\n{text}")
    log = load_position_log(path)
    assert log.rows[:, 1].tolist() == [10 * n for n in range(30)]
    assert set(range(30)) - set(log.fixes[:, 0] - EPOCH_S) == {5, 9, 14}


def test_a_failed_camera_is_started_again_while_another_works(monkeypatch):
    monkeypatch.setattr(supervising, "RETRY_S", 0)
    starts, cured = [], threading.Event()

    def flaky():
        starts.append(1)
        if len(starts) < 3:
            raise DmcepError("No signal.")
        cured.set()

    supervising.run_cameras({"a": flaky, "b": cured.wait}, threading.Event(), retry=True)
    assert len(starts) == 3


def test_the_service_ends_when_no_camera_works():
    def dead():
        raise DmcepError("No signal.")

    with pytest.raises(DmcepError, match=r"Camera .: No signal. Camera .: No signal."):
        supervising.run_cameras({"a": dead, "b": dead}, threading.Event(), retry=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras: [{name: ../a, source: a, rail: left}]", "folder's name"),
        ("cameras: [{name: a, source: a}]", "`cameras.rail` is missing"),
        ("cameras: [{name: a, source: a, rail: l}, {name: A, source: b, rail: r}]", "same `name`"),
        ("cameras: [{name: a, source: a, rail: l, across_m: 750}]", "`across_m` is 750"),
        ("date: 31/01/2027", "Write it as 2027-01-31"),
        ("priority: {classes: {tool: 0}}", "priority of 'tool'"),
    ],
)
def test_bad_settings_are_refused(tmp_path, text, message):
    (path := tmp_path / "run.yaml").write_text(text)
    with pytest.raises(DmcepError, match=message):
        load_run_settings(path)


@pytest.fixture(scope="module")
def rails(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rails") / "line"
    rendering.write_line(folder, 10, 0, 640, trip=rendering.Trip(both_rails=True, gnss=True))
    with (folder / "run.yaml").open("a") as file:
        file.write("line: =Nord <b>\n")
    return folder


@pytest.fixture(scope="module")
def both(lean_bundle, rails):
    run_service(lean_bundle, None, rails.with_name("run"), load_run_settings(rails / "run.yaml"))
    return rails.with_name("run")


def test_each_defect_is_listed_once_on_its_rail_and_on_the_map(cli, rails, both, tmp_path):
    files = {kind: tmp_path / f"found.{kind}" for kind in ("csv", "geojson", "json")}
    for _ in range(2):
        assert cli("report", both, *(x for k, v in files.items() for x in (f"--{k}", v)))[0] == 0
    features = json.loads(files["geojson"].read_text())["features"]
    truth = csv.DictReader((rails / "truth.csv").read_text().splitlines())
    defects = [
        x for x in truth if x["class"] != "fastener" and 12_001 < float(x["chainage_m"]) < 12_007
    ]
    assert {row["rail"] for row in defects} == {"left", "right"}
    for row in defects:
        (found,) = (
            x
            for x in features
            if all(x["properties"][key] == row[key] for key in ("class", "rail", "rail_side"))
            and abs(x["properties"]["chainage_m"] - float(row["chainage_m"])) < 0.3
        )
        east, north = np.subtract(
            found["geometry"]["coordinates"], [float(row["longitude"]), float(row["latitude"])]
        )
        assert math.hypot(east * EAST_M, north * NORTH_M) < 0.5
    rows = [*csv.DictReader(files["csv"].read_text("utf-8-sig").splitlines())]
    assert [row["id"] for row in rows] == [x["id"] for x in features]
    assert len({row["id"] for row in rows}) == len(rows)
    assert {(row["line"], row["date"]) for row in rows} == {("'=Nord <b>", "2027-01-03")}
    assert {cv2.imread(str(both / row["picture"])).shape for row in rows} == {(320, 320, 3)}
    assert [x["frames"]["inspected"] for x in json.loads(files["json"].read_text())["cameras"]] == [
        10,
        10,
    ]


def test_ids_and_verdicts_outlast_a_resumed_run_and_a_later_log(lean_bundle, rails, both, tmp_path):
    source, run = shutil.copytree(rails / "left", tmp_path / "left"), tmp_path / "run"
    for path in source.glob("*/*"):
        if int(path.stem) % 1000 >= 200:
            path.unlink()
    placed = load_run_settings(rails / "run.yaml")
    unplaced = replace(placed, cameras=(), position=type(placed.position)())
    run_service(lean_bundle, str(source), run, unplaced)
    early = {each.id: each.name for each in summarize(run).findings}
    shutil.copytree(rails / "left", source, dirs_exist_ok=True)
    run_service(lean_bundle, str(source), run, unplaced)
    apart = {each.id: each.name for each in summarize(run).findings}
    assert early and early.items() < apart.items()
    merged = summarize(run, Corrections(placed.position, placed.cameras[:1])).findings
    assert {key: each.name for each in merged for key in each.ids} == apart
    twice = next(each for each in merged if each.sightings > 1)
    assert (twice.rail, twice.latitude > 47) == ("left", True)
    save_verdicts(run, {twice.ids[1]: Verdict("rejected")})
    assert [x.id for x in summarize(run, Corrections(placed.position)).findings if x.rejected] == [
        twice.id
    ]


def test_a_run_goes_on_only_with_its_own_cameras(cli, lean_bundle, rails, both, tmp_path):
    source, settings = stored_inputs(both)
    assert (source, settings) == (None, load_run_settings(rails / "run.yaml"))
    moved = replace(
        settings, cameras=(replace(settings.cameras[0], along_m=1), settings.cameras[1])
    )
    for source, other in (None, moved), (str(rails / "left"), replace(settings, cameras=())):
        with pytest.raises(DmcepError, match="other `cameras`"):
            run_service(lean_bundle, source, both, other)
    # The systemd unit passes an empty source.
    assert (
        cli("run", lean_bundle, "--source", "", "--out", both, "--config", rails / "run.yaml")[0]
        == 0
    )
    assert "Give either --source" in cli("run", lean_bundle, "--out", tmp_path)[2]
    assert "one camera of a run" in cli("report", both / "cameras/right")[2]
    assert "Camera right, rail right: 10 inspected" in cli("status", both)[1]


def test_a_camera_that_does_not_start_leaves_the_other_at_work(lean_bundle, rails, tmp_path):
    (tmp_path / "dead.py").write_text(
        "class Camera:\n    def __init__(self):\n        raise OSError"
    )
    settings = load_run_settings(rails / "run.yaml")
    cameras = settings.cameras[0], replace(settings.cameras[1], source=f"{tmp_path}/dead.py:Camera")
    with pytest.raises(DmcepError, match=r"Camera right: .* does not start"):
        run_service(lean_bundle, None, tmp_path / "run", replace(settings, cameras=cameras))
    summary = summarize(tmp_path / "run")
    assert (summary.inspected, [x.kind for x in summary.alarms]) == (10, ["stopped", "no frames"])
    assert [(gap.rail, gap.length_m > 8) for gap in summary.gaps] == [("right", True)]
    assert [stroke.inspected for stroke in route_map(summary).strokes] == [True, True, False]


def test_the_page_draws_the_route_and_shows_changes_and_verdicts(cli, both, browse, tmp_path):
    old, new = (shutil.copytree(both, tmp_path / name) for name in ("old", "new"))
    found = summarize(new).findings
    save_verdicts(new, {found[0].id: Verdict("rejected", note="<i>A leaf")})
    assert cli("report", new, "--against", old, "--json", tmp_path / "r.json")[0] == 0
    content = json.loads((tmp_path / "r.json").read_text())
    assert {x["change"] for x in content["findings"]} == {"persisting"}
    assert (content["gone"], content["not_seen_again"]) == ([], [])
    page = browse(new / "report.html")
    assert page.locator("#map .rail").count() == 2
    page.select_option("#verdict", "rejected")
    assert "<i>A leaf" in page.inner_text("figcaption")
    assert (page.locator("#map circle").count(), page.locator("b, i").count()) == (1, 0)
    page.select_option("#verdict", index=0)
    page.locator("#map circle").last.click()
    assert 0 < page.locator("figure").count() < len(found)

    assert cli("report", new, old, "--json", tmp_path / "r.json")[0] == 0
    runs = [x["run"] for x in json.loads((tmp_path / "r.json").read_text())["findings"]]
    assert sorted(runs) == [str(new)] * len(found) + [str(old)] * len(found)
