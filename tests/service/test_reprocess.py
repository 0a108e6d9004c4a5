import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from dmcep.service.settings import CameraSettings, PositionSettings, RunSettings
from dmcep.service.store import FILE
from dmcep.service.summary import summarize
from dmcep.vision.images import encode, read_pixels
from dmcep.workflows.running import run_service


def findings(run):
    return [each.to_json() for each in summarize(run).listed]


@pytest.fixture
def trip(lean_bundle, source, placed, tmp_path):
    run_service(lean_bundle, str(source), tmp_path / "may/trip", placed)
    return tmp_path / "may/trip"


def test_a_trip_keeps_its_cameras_date_and_log_though_the_file_is_replaced(
    cli, lean_bundle, source, tmp_path
):
    (log := tmp_path / "log.csv").write_text(
        "frame,chainage_m\n" + "".join(f"{n},{500 + 0.8 * n}\n" for n in range(8))
    )
    other = shutil.copytree(source, tmp_path / "other")
    settings = RunSettings(
        position=PositionSettings(log=str(log), frame_length_m=1.1),
        cameras=(
            CameraSettings("a", str(source), "left"),
            CameraSettings("b", str(other), "right"),
        ),
    )
    run_service(lean_bundle, None, run := tmp_path / "trip", settings)
    for path in run.glob(f"cameras/*/{FILE}"):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE sessions SET started_s = 1600000000")
    log.write_text("frame,chainage_m\n0,9000\n7,9007\n")
    assert cli("reprocess", lean_bundle, run, "--out", tmp_path / "new")[0] == 0
    found = findings(tmp_path / "new/trip")
    assert found == findings(run)
    assert {(x["rail"], x["date"], x["chainage_m"] // 100) for x in found} == {
        ("left", "2020-09-13", 5),
        ("right", "2020-09-13", 5),
    }


def test_a_run_whose_frames_are_gone_is_refused_by_name(
    cli, lean_bundle, trip, unbroken, source, tmp_path
):
    first, out = source / "images/000000.jpg", tmp_path / "new"

    def refusal(*runs):
        status, _, error = cli("reprocess", lean_bundle, *runs, "--out", out)
        assert status == 2 and f"{runs[0]}: " in error
        return error

    original = first.read_bytes()
    shutil.copy(source / "images/000005.jpg", first)
    assert "1 of its 8 frames are gone" in refusal(trip)
    first.unlink()
    assert "such as 000000" in refusal(trip)
    assert not out.exists()

    first.write_bytes(original)
    first.with_suffix(".png").write_bytes(encode(read_pixels(first), ".png"))  # The same picture.
    first.unlink()
    gone = shutil.copytree(trip, tmp_path / "june/trip")
    with closing(sqlite3.connect(gone / FILE)) as db, db:
        db.execute("UPDATE sessions SET source = ?", (str(tmp_path / "nowhere"),))
    assert "1 of 2 trips" in refusal(gone, trip)
    assert [path.name for path in out.iterdir()] == ["may-trip"]
    assert [x["id"] for x in findings(out / "may-trip")] == [x["id"] for x in findings(trip)]


def test_it_never_mixes_two_bundles_or_writes_into_the_old_run(cli, lean_bundle, trip, tmp_path):
    for out in trip.parent, trip:
        status, _, error = cli("reprocess", lean_bundle, trip, "--out", out)
        assert status == 2 and "would be written into the run" in error
    with closing(sqlite3.connect(shutil.copytree(trip, tmp_path / "new/trip") / FILE)) as db, db:
        db.execute("UPDATE sessions SET bundle = 'another'")
    status, _, error = cli("reprocess", lean_bundle, trip, "--out", tmp_path / "new")
    assert status == 2 and "another bundle" in error


def test_a_trip_that_no_local_worker_could_take_is_refused(cli, lean_bundle, unbroken, tmp_path):
    options = "--out", tmp_path, "--ray", "local", "--threads", 10_000
    status, _, error = cli("reprocess", lean_bundle, unbroken, *options)
    assert status == 2 and "Lower --threads" in error


def test_ray_stays_on_loopback_and_a_killed_worker_changes_no_finding(
    lean_bundle, unbroken, trip, tmp_path
):
    pytest.importorskip("ray")
    import psutil  # Ray brings its own.

    out, lock = tmp_path / "new", tmp_path / "new/unbroken/.lock"
    arguments = "reprocess", lean_bundle, unbroken, trip, "--out", out, "--ray", "local"
    with subprocess.Popen([sys.executable, "-m", "dmcep", *arguments]) as command:
        try:
            while not any(out.glob("unbroken/frames/*")):
                assert command.poll() is None
                time.sleep(0.005)
            driver = psutil.Process(command.pid)
            family = [driver, *driver.children(recursive=True)]
            (worker,) = (x for x in family if str(lock) in (file.path for file in x.open_files()))
            worker.suspend()
            assert not summarize(out / "unbroken").sessions[0]["ended_s"]
            sockets = [each for process in family for each in process.net_connections()]
            commands = " ".join(word for process in family for word in process.cmdline())
            worker.kill()
            assert command.wait(300) == 0
        finally:
            command.kill()
    hosts = {end.ip for each in sockets for end in (each.laddr, each.raddr) if end}
    assert hosts and hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "gcs_server" in commands and "dashboard.py" not in commands
    assert len(summarize(out / "unbroken").sessions) == 2
    for run in unbroken, trip:
        assert findings(out / run.name) == findings(run)
