import gc
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest

from dmcep import DmcepError, Shot
from dmcep.service import recorder
from dmcep.service.frames import MissedError
from dmcep.service.layout import stored_inputs
from dmcep.service.settings import RunSettings, SourceSettings
from dmcep.service.sources.camera import CameraSource
from dmcep.service.sources.latency import aligned
from dmcep.service.sources.opening import open_source
from dmcep.service.summary import summarize
from dmcep.service.systemd import extending_start

CAMERA = f"{Path(__file__).parents[2] / 'runtime/camera.py'}:Camera"


def wait_for(run, condition):
    for _ in range(1200):
        if condition(figures := summarize(run).to_json()):
            return figures
        time.sleep(0.05)
    pytest.fail(f"It never came to that: {figures}")


def test_following_waits_for_files_and_partners_and_reports_a_stall(
    lean_bundle, line, tmp_path, cli, monkeypatch
):
    source, run = tmp_path / "camera", tmp_path / "run"
    for folder in "images", "depth":
        (source / folder).mkdir(parents=True)
    (config := tmp_path / "run.yaml").write_text("source: {patience_s: 1, stall_s: 0.5}")
    monkeypatch.chdir(tmp_path)
    systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    systemd.bind("notify")
    systemd.settimeout(120)
    options = "--source", source, "--out", run, "--config", config, "--follow"
    command = [sys.executable, "-m", "dmcep", "run", lean_bundle, *options]
    service = subprocess.Popen(command, env=os.environ | {"NOTIFY_SOCKET": "notify"})
    try:
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        systemd.close()  # A service manager that has gone away must not stop the inspection.
        for name in "images/000000.jpg", "images/000001.jpg", "depth/000001.png":
            shutil.copy(line / name, source / name)
        whole = (line / "depth/000002.png").read_bytes()
        (source / "images/000002.jpg").symlink_to(line / "images/000002.jpg")
        (source / "depth/000002.png").write_bytes(whole[:9000])
        time.sleep(0.5)
        (source / "depth/000002.png").write_bytes(whole)
        wait_for(run, lambda x: x["frames"]["fates"] == {"unpaired": 1, "inspected": 2})
        shutil.copy(line / "depth/000000.png", source / "depth")
        figures = wait_for(run, lambda x: x["frames"]["fates"] == {"inspected": 3})
        assert [alarm["kind"] for alarm in figures["alarms"]] == ["stalled"]
        assert cli("status", run)[1].startswith("Running.")
    finally:
        service.terminate()
    assert service.wait() == 0
    assert cli("status", run)[1].startswith("Ended.")


def outcomes(source):
    for frame in filter(None, source):
        try:
            image, depth = frame.load()
            yield int(image[0]), int(depth[0])
        except MissedError as error:
            yield error.status


@pytest.mark.parametrize("by", ["id", "time_s"])
def test_cameras_at_unequal_rates_never_drift(by):
    def feed(stream, numbers):
        return [Shot(stream, np.array([n]), **{"time_s": n, by: n}) for n in numbers]

    feeds = feed("image", range(60)), feed("depth", (n for n in range(60) if n % 6))
    paired = list(outcomes(CameraSource(feeds, True, False, SourceSettings())))
    assert paired == [(n, n) if n % 6 else "unpaired" for n in range(60)]


def test_a_camera_that_outruns_us_has_each_dropped_frame_recorded():
    done = threading.Event()

    def camera():
        buffer = np.zeros(1)
        for buffer[0] in range(100):
            yield from (Shot(stream, buffer, int(buffer[0])) for stream in ("image", "depth"))
        done.set()

    results = outcomes(CameraSource([camera()], True, True, SourceSettings(queue=8)))
    first = next(results)
    done.wait()
    results = [first, *results]
    assert all(each in ((n, n), "dropped") for n, each in enumerate(results))
    assert len(results) == 100
    assert first == (0, 0)
    assert results.count("dropped") >= 90


def test_a_camera_that_counts_anew_after_a_restart_is_not_skipped(inspect):
    settings = RunSettings(SourceSettings(options={"frames": 3}))
    assert [inspect(CAMERA, settings)["frames"]["inspected"] for _ in range(2)] == [3, 6]


def test_a_camera_that_fails_stops_the_run_with_its_frames_kept(inspect, tmp_path):
    (file := tmp_path / "sdk.py").write_text(
        "import dmcep\ndef Camera():\n yield dmcep.Shot('image', None, 1)\n raise OSError('cable')"
    )
    with pytest.raises(DmcepError, match="cable"):
        inspect(f"{file}:Camera")
    assert summarize(tmp_path / "run").to_json()["frames"]["fates"] == {"unpaired": 1}


def pipeline(monkeypatch, frames):
    """A stand-in for OpenCV's GStreamer capture. `frames` maps a pipeline to its pictures."""

    class Capture:
        def __init__(self, name, *_):
            self.frames, self.isOpened, self.get = iter(frames[name]), lambda: True, lambda _: 0

        def grab(self):
            self.frame = next(self.frames, "end")
            return not isinstance(self.frame, str)

        def retrieve(self):
            return self.frame is not None, self.frame

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)


def test_a_pipeline_that_times_out_invents_no_frames(monkeypatch):
    pipeline(monkeypatch, {"camera": [np.zeros(1), None, None]})
    frames = filter(None, open_source("gst:camera", False, False, SourceSettings()))
    assert next(frames).load()[0].size == 1
    with pytest.raises(DmcepError, match="stopped giving frames"):
        next(frames)


def test_one_dead_pipeline_stops_the_run(monkeypatch):
    pipeline(monkeypatch, {"gray": [np.zeros(1)] * 20, "range": []})
    settings = SourceSettings(depth_video="gst:range", stall_s=0)
    with pytest.raises(DmcepError, match="only the image pipeline"):
        list(open_source("gst:gray", True, False, settings))


@pytest.mark.parametrize("delay_s", [0.015, 0.095, -0.055])
def test_pipelines_of_unequal_latency_pair_the_same_exposure(line, delay_s):
    jitter_s = np.random.default_rng(0).uniform(0, 0.004, (2, 16))
    shots = [
        Shot(stream, cv2.imread(str(path), -1), n, 0.04 * n + late_s + jitter_s[index, n])
        for index, (stream, folder, late_s) in enumerate(
            [("image", "images", 0), ("depth", "depth", delay_s)]
        )
        for n, path in enumerate(sorted((line / folder).iterdir())[:16])
    ]
    arrivals = ((x, x.time_s) for x in sorted(shots, key=lambda x: x.time_s))
    times_s = {(x.stream, x.id): x.time_s for x, _ in aligned(arrivals, 5)}
    assert all(abs(times_s["image", n] - times_s["depth", n]) < 0.01 for n in range(16))


def test_a_long_start_is_announced_to_systemd(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(60)
        with extending_start(every_s=0.01):
            assert {systemd.recv(99) for _ in range(2)} == {b"EXTEND_TIMEOUT_USEC=120000000"}


def test_videos_keep_16_bit_depth(inspect, source, tmp_path, monkeypatch):
    for folder, bits in ("images", cv2.CV_8U), ("depth", cv2.CV_16U):
        options = [cv2.VIDEOWRITER_PROP_DEPTH, bits, cv2.VIDEOWRITER_PROP_IS_COLOR, 0]
        codec = cv2.VideoWriter.fourcc(*"FFV1")
        video = cv2.VideoWriter(
            f"{source / folder}.mkv", cv2.CAP_FFMPEG, codec, 10, (640, 640), options
        )
        for path in sorted((source / folder).iterdir()):
            video.write(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))
        video.release()
    monkeypatch.chdir(source)
    settings = RunSettings(SourceSettings(depth_video="depth.mkv"))
    filmed, filed = inspect(source / "images.mkv", settings), inspect(source, out="files")
    assert filmed["frames"] == filed["frames"] == inspect(source / "images.mkv", settings)["frames"]
    assert [x["box"] for x in filmed["findings"]] == [x["box"] for x in filed["findings"]]
    assert stored_inputs(tmp_path / "run")[1].source.depth_video == str(source / "depth.mkv")


def test_nothing_grows_as_frames_go_by(inspect, line, tmp_path, monkeypatch):
    (file := tmp_path / "sdk.py").write_text(
        "import cv2, time, dmcep\n"
        "def Camera(line):\n"
        " for n in range(400):\n"
        "  for stream, name in ('image', 'images/%06d.jpg'), ('depth', 'depth/%06d.png'):\n"
        "   yield dmcep.Shot(stream, cv2.imread(f'{line}/{name % (n % 24)}', -1)[::4, ::4], n)\n"
    )
    held, record = [], recorder.Recorder.record

    def measuring(self, entry, outcome):
        record(self, entry, outcome)
        if outcome.name in ("100", "399"):
            self.evidence.sync()
            self.store.commit()
            # Python's cache of attribute names has a fixed size, and takes long to fill.
            (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
            gc.collect()
            ours = tracemalloc.Filter(True, "*/dmcep/*")
            held.append(len(tracemalloc.take_snapshot().filter_traces([ours]).traces))

    monkeypatch.setattr(recorder.Recorder, "record", measuring)
    tracemalloc.start()
    try:
        figures = inspect(
            f"{file}:Camera", RunSettings(SourceSettings(options={"line": str(line)}))
        )
    finally:
        tracemalloc.stop()
    assert figures["frames"]["offered"] == 400
    assert held[1] - held[0] < 150
