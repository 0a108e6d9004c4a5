import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest

from dmcep.core.errors import DmcepError
from dmcep.data.dataset import open_dataset
from dmcep.data.synth.debris import KINDS
from dmcep.review import export, snapshot
from dmcep.review.server import create_app, listen
from dmcep.service.kept_frames import FOLDER, KeptFrames
from dmcep.service.store import FILE
from dmcep.service.summary import summarize
from dmcep.service.verdicts import Verdict, read_verdicts, save_verdicts
from dmcep.tasks import task_of
from dmcep.vision.boxes import pairwise_iou
from dmcep.vision.images import encode, read_pixels
from dmcep.vision.reduced import training_copy
from dmcep.vision.spec import DepthSpec, InputSpec, PreprocessingConfig, Sensor
from dmcep.workflows.running import run_service

HOSTILE = '</span><b onclick="x">钉'


@pytest.fixture
def run(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "reviewed")


@contextmanager
def serving(run, port=0):
    command = sys.executable, "-m", "dmcep", "review", run, "--port", str(port)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[1]
        finally:
            server.send_signal(signal.SIGKILL)


@pytest.fixture
def page(browse, tmp_path):
    """A tab of its own, since this page does ask for other files."""
    (blank := tmp_path / "blank.html").touch()
    tab, errors = browse(blank).context.browser.new_page(), []
    tab.on("pageerror", errors.append)
    yield tab
    assert errors == []


def test_verdicts_are_given_by_keyboard_and_outlast_the_server(run, page, cli):
    from playwright.sync_api import expect

    with sqlite3.connect(run / FILE) as db:
        renamed = HOSTILE, summarize(run).findings[0].name
        db.execute("UPDATE sightings SET name = ? WHERE name = ?", renamed)
    ids = [each.id for each in summarize(run).listed]
    with serving(run) as address:
        page.goto(address)
        expect(page.locator("#name")).to_have_text(HOSTILE)
        page.wait_for_function("() => [...document.images].filter(x => x.naturalWidth).length == 3")
        page.keyboard.press("n")
        page.keyboard.type(HOSTILE)  # Its c and l are no commands here.
        for key in "Enter", "Control+c", "c", "r", "l", *"too", "Enter", "c", "u":
            page.keyboard.press(key)
        for _ in range(3):
            page.keyboard.down("r")  # Held down, it rejects only one.
        page.keyboard.up("r")
        expect(page.locator("#progress")).to_have_text(f"4 of {len(ids)} reviewed.")
        expect(page.locator("#saving")).to_be_empty()
    page.keyboard.press("c")
    expect(page.locator("#error")).to_contain_text(f"Not saved: {ids[4]}")
    expect(page.locator("#progress")).to_have_text(f"4 of {len(ids)} reviewed.")

    assert cli("report", run, "--json", run / "report.json")[0] == 0
    reported = json.loads((run / "report.json").read_text())["findings"]
    assert [x["verdict"]["verdict"] for x in reported if "verdict" in x] == [
        *("confirmed", "rejected", "relabelled", "rejected")
    ]
    with serving(run) as address:
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(address)
        expect(page.locator("#facts")).to_contain_text(ids[4])  # The first that is still open.
        badges = page.locator("#list .badge").all_inner_texts()
        assert badges[: badges.index("open")][-3:] == ["rejected", "now tool", "rejected"]
        page.keyboard.press("Home")
        expect(page.locator("#note")).to_have_value(HOSTILE)
        expect(page.locator("#verdict")).to_have_text("confirmed")
        page.select_option("#show", "rejected")
        expect(page.locator("#list li")).to_have_count(2)
        assert page.locator("b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_listens_on_loopback_and_names_a_port_that_is_taken(run, cli):
    server = listen(run, 0)
    try:
        assert server.socket.getsockname()[0] == "127.0.0.1"
        status, _, error = cli("review", run, "--port", server.effective_port)
        assert status == 2 and "--port" in error
    finally:
        server.close()


def test_other_sites_and_bad_verdicts_are_refused(run):
    client, key = create_app(run).test_client(), summarize(run).findings[0].id
    path, good = f"/verdicts/{key}", {"verdict": "rejected"}
    for headers in (
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        assert client.put(path, json=good, headers=headers).status_code in (400, 403)
        for other in "/", "/findings", f"/findings/{key}/gray.jpg", "/latest":
            assert client.get(other, headers=headers).status_code in (400, 403)
    for bad in (
        [],
        {"verdict": "fine"},
        {"verdict": "relabelled"},
        {"verdict": "relabelled", "name": "no such class"},
        good | {"name": "tool"},
        good | {"note": "x" * 2001},
    ):
        assert client.put(path, json=bad).status_code == 400
    assert client.put(path, data=json.dumps(good), content_type="text/plain").status_code == 415
    assert client.put("/verdicts/F-NONE", json=good).status_code == 404
    assert read_verdicts(run) == {}
    own = {"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}
    assert client.put(path, json=good, headers=own).status_code == 200
    assert read_verdicts(run)[key].verdict == "rejected"


def test_a_live_run_shows_its_frame_alarms_and_new_findings(
    lean_bundle, source, placed, tmp_path, monkeypatch
):
    monkeypatch.setattr(snapshot, "_EVERY_S", 0)
    late, out, stop = tmp_path / "late", tmp_path / "live", threading.Event()
    shutil.copytree(source, late)
    for path in source.glob("*/*"):
        path.unlink()
    settings = replace(placed, source=replace(placed.source, stall_s=0.1))
    arguments = lean_bundle, str(source), out, settings, True
    service = threading.Thread(target=run_service, args=arguments, kwargs={"stop": stop})

    def wait_for(condition):
        assert any(condition() or time.sleep(0.05) for _ in range(2000))

    def has_begun():
        with suppress(DmcepError):
            return summarize(out).sessions

    service.start()
    try:
        wait_for(has_begun)
        client = create_app(out).test_client()
        wait_for(lambda: "stalled" in str(client.get("/status").json["alarms"]))
        before = client.get("/status").json
        assert before["running"] and client.get("/findings").json["findings"] == []
        shutil.copytree(late, source, dirs_exist_ok=True)
        wait_for(lambda: client.get("/status") and client.get("/findings").json["findings"])
        assert client.get("/status").json["version"] != before["version"]
        with client.get("/latest") as picture:
            assert picture.data.startswith(b"\xff\xd8")
    finally:
        stop.set()
        service.join()
    wait_for(lambda: not client.get("/status").json["running"])
    assert client.get("/status").json["fps"] is not None


def exported(cli, run, out):
    """Each exported frame's labels, by the frame's name."""
    assert cli("review", run, "--export", out)[0] == 0
    data = open_dataset(out)
    samples = [x for listing in data.splits.values() for x in listing()]
    return {x.image.stem.split("-")[-1]: data.labels(x) for x in samples}, data.names


def frames_of(run, finding):
    query = "SELECT name FROM frames WHERE id = ?"
    with sqlite3.connect(run / FILE) as db:
        return {db.execute(query, (x.frame_row,)).fetchone()[0]: x.box for x in finding.seen}


def test_the_export_has_the_verdicts_in_every_frame_that_shows_them(cli, run, tmp_path):
    out, found = tmp_path / "set", summarize(run).findings
    status, _, error = cli("review", run, "--export", out)
    assert status == 2 and "Give verdicts first" in error and not out.exists()
    save_verdicts(run, {each.id: Verdict("confirmed") for each in found})
    confirmed, names = exported(cli, run, out)
    assert confirmed.keys() == {name for each in found for name in frames_of(run, each)}
    assert cli("check", out)[0] == 0

    def named(labels, box, least_iou=0.99):
        near = pairwise_iou(np.array([box]), labels.boxes)[0] > least_iou
        return [names[kind] for kind in labels.classes[near]]

    for each in found:
        for frame, box in frames_of(run, each).items():
            assert each.name in named(confirmed[frame], box)

    save_verdicts(run, {each.id: Verdict("relabelled", "tool") for each in found})
    relabelled, _ = exported(cli, run, out)
    for each in found:
        for frame, box in frames_of(run, each).items():
            assert named(relabelled[frame], box, 0.6).count("tool") == 1
            assert {names[kind] for kind in relabelled[frame].classes} <= {"tool", "fastener"}

    save_verdicts(run, {each.id: Verdict("rejected") for each in found})
    rejected, _ = exported(cli, run, out)
    assert {names[kind] for labels in rejected.values() for kind in labels.classes} == {"fastener"}
    # A fastener that was wrongly called faulty is still there, and now has a sound label.
    for each in (x for x in found if x.name not in KINDS):
        for frame, box in frames_of(run, each).items():
            assert named(rejected[frame], box, 0.01) == ["fastener"]


def test_a_larger_export_holds_out_its_last_stretch(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_LEAST_FRAMES_TO_SPLIT", 4)
    save_verdicts(run, {each.id: Verdict("confirmed") for each in summarize(run).findings})
    frames, _ = exported(cli, run, tmp_path / "set")
    train, val = (open_dataset(tmp_path / "set").samples(split) for split in ("train", "val"))
    assert (len(val), len(train) + len(val)) == (round(len(frames) / 4), len(frames))
    assert max(x.image.name for x in train) < min(x.image.name for x in val)
    assert all(x.depth and x.label for x in val)


def test_frames_whose_labels_are_not_all_known_are_left_out(cli, run, tmp_path):
    found = summarize(run).findings
    shown = [set(frames_of(run, each)) for each in found]
    shared = next(i for i, own in enumerate(shown) if any(own & x for x in shown[i + 1 :]))
    save_verdicts(run, {each.id: Verdict("confirmed") for each in found})
    save_verdicts(run, {found[shared].id: Verdict(None, note="Ask the crew")})
    hidden, *rest = sorted(set().union(*shown) - shown[shared])
    with sqlite3.connect(run / FILE) as db:
        query = "INSERT INTO unrecognised SELECT id, 0, 0, 1, 1, NULL FROM frames WHERE name = ?"
        db.execute(query, (hidden,))
    assert sorted(exported(cli, run, tmp_path / "set")[0]) == rest

    for path in (run / FOLDER).iterdir():  # As a power cut may leave them.
        path.write_bytes(path.read_bytes()[:5000])
    status, _, error = cli("review", run, "--export", tmp_path / "set")
    assert status == 2 and f"{len(rest)}, because the run has no copy" in error
    assert len(list((tmp_path / "set/images/train").iterdir())) == len(rest)


def test_kept_frames_stay_within_their_room_across_restarts(tmp_path):
    pair = np.zeros((100, 100), np.uint8), np.zeros((100, 100), np.uint16)
    for start in range(3):
        kept = KeptFrames(tmp_path, 0.1, 0)
        for name in "0", "0", f"{start + 1}":
            kept.keep(name, 7, lambda: pair)
    assert len(list((tmp_path / FOLDER).iterdir())) == 3  # Of 30.5 kB each.
    assert kept.give_up_some() and not kept.give_up_some()
    for limit_mb, floor_mb in (0, 0), (1, 10**12):
        KeptFrames(tmp_path, limit_mb, floor_mb).keep("5", 7, lambda: pair)
    assert not list((tmp_path / FOLDER).iterdir())


@pytest.mark.parametrize("long_side", [None, 128])
@pytest.mark.parametrize(
    ("dtype", "level", "hole", "sensor"),
    [
        ("u2", 9000, 0, Sensor()),
        ("u2", 9000, 65535, Sensor(depth_holes=(65535,))),
        ("i2", 0, -32768, Sensor(depth_holes=(), depth_signed=True)),
        ("f4", 9000, np.nan, Sensor()),
    ],
)
def test_a_kept_frame_is_prepared_as_its_original_is(
    dtype, level, hole, sensor, long_side, tmp_path
):
    rng, kind = np.random.default_rng(0), "float" if dtype == "f4" else "uint16"
    image = rng.integers(256, size=(256, 256), dtype=np.uint8)
    depth = (level + rng.normal(0, 300, (256, 256))).astype(dtype)
    depth[:64, :64] = hole
    spec = InputSpec(64, 64, depth=DepthSpec(kind, 1000), sensor=sensor)
    task = task_of(spec)
    frame = task.fit(*(decoded := task.decode(image, depth)))
    small, heights = training_copy(spec, frame, depth, decoded, long_side)
    (path := tmp_path / "depth.tif").write_bytes(encode(heights, ".tif"))
    again = task.prepare(small, read_pixels(path, "depth"))
    assert len(small) == (long_side or 64)
    assert np.abs(again.image.astype(int) - frame.image).max() <= 1
    np.testing.assert_allclose(again.depth, frame.depth, atol=0.002)


def test_a_letterboxed_frame_is_kept_without_its_border():
    spec = InputSpec(64, 64, conventions=PreprocessingConfig("letterbox"))
    decoded = task_of(spec).decode(np.full((100, 200), 9, np.uint8), None)
    small, depth = training_copy(spec, task_of(spec).fit(*decoded), None, decoded, None)
    assert (small.shape[:2], small.max(), depth) == ((32, 64), 9, None)
