"""Bundles with a camera graph, on the stand-ins for TensorRT and CUDA."""

import gc
import json
import shutil
import sqlite3
from dataclasses import replace

import cv2
import numpy as np
import pytest
from onnx import numpy_helper

from dmcep import Detector, DmcepError, Sensor
from dmcep.runtime.backends.tensorrt.pinned import MOST_BUFFERS, PinnedPool
from dmcep.runtime.bundle import Bundle
from dmcep.service.frames import MissedError
from dmcep.service.settings import SourceSettings
from dmcep.service.sources.folder import FolderSource
from dmcep.tasks.track.task import TrackTask
from dmcep.workflows.camera_export import export_with_camera

SIZE = 448, 400
CAMERA = """
import numpy as np
from dmcep import Shot

def Camera(folder):
    for number in range(3):
        for stream, name, kind in ("image", "images", "u1"), ("depth", "depth", "<u2"):
            pixels = np.fromfile(f"{folder}/{name}/{number}.raw", kind).reshape(400, 448)
            yield Shot(stream, pixels, id=number)
            pixels.fill(0)
"""


@pytest.fixture(scope="module")
def bundle(lean_bundle, tmp_path_factory):
    export_with_camera(lean_bundle, "448x400", out := tmp_path_factory.mktemp("camera") / "bundle")
    return out


@pytest.fixture(scope="module")
def pairs(dataset):
    pairs = (sample.read(with_depth=True) for sample in dataset.samples("val")[:3])
    return [[cv2.resize(x, SIZE, interpolation=cv2.INTER_NEAREST) for x in each] for each in pairs]


def forbid_resizing(monkeypatch, after=0):
    """The self-test resizes one frame on the host."""
    fit, calls = TrackTask.fit, []

    def counted(*arguments):
        calls.append(None)
        assert len(calls) <= after
        return fit(*arguments)

    monkeypatch.setattr(TrackTask, "fit", counted)


def assert_same(found, expected):
    assert len(expected)
    assert found.classes.tolist() == expected.classes.tolist()
    assert found.boxes == pytest.approx(expected.boxes, abs=0.01)


def test_it_finds_the_same_with_no_resizing(stand_in, bundle, lean_bundle, pairs, monkeypatch):
    image, depth = pairs[0]
    holed = depth.copy()
    holed[:40, :90] = 65535
    given = [*pairs, (image, holed), (image[:, ::-1], depth[:, ::-1])]
    expected, detector = list(Detector(lean_bundle).stream(given)), Detector(bundle)
    forbid_resizing(monkeypatch)
    for each in zip(detector.stream(given), expected, strict=True):
        assert_same(*each)
    with pytest.raises(DmcepError, match="units or its bit depth"):
        detector(image, depth // 16)
    del detector
    gc.collect()
    assert not stand_in.cuda.memory


def test_other_frames_are_resized_on_the_host(stand_in, bundle, lean_bundle, pairs, caplog):
    image, depth = pairs[0]
    detector, plain = Detector(bundle), Detector(lean_bundle)
    detector.camera.backend = None
    others = [
        (image[:, :400], depth[:, :400]),
        (np.dstack([image] * 3), depth),
        (image, depth[::2, ::2]),
        (image, depth.astype(np.float32)),
    ]
    for pair in others:
        assert_same(detector(*pair), plain(*pair))
    sensor = Sensor(depth_holes=(0, int(np.median(depth))))
    detector.spec = plain.spec = replace(plain.spec, sensor=sensor)
    assert_same(detector(image, depth), plain(image, depth))
    assert caplog.text.count("camera graph takes images of 448x400 in gray") == 1


@pytest.mark.parametrize(("live", "shift"), [(False, 0), (True, 0), (False, 2)])
def test_a_run_reads_into_pinned_memory_and_records_the_same(
    stand_in, cli, bundle, lean_bundle, pairs, tmp_path, monkeypatch, live, shift
):
    for index, name in enumerate(("images", "depth")):
        (tmp_path / name).mkdir()
        for number, pair in enumerate(pairs):
            pair[index].tofile(tmp_path / name / f"{number}.raw")
    (tmp_path / "camera.py").write_text(CAMERA)
    source = f"{tmp_path}/camera.py:Camera" if live else tmp_path
    settings = {
        "raw_size": SIZE,
        "options": {"folder": str(tmp_path)},
        "depth_shift_px": [shift, 0],
    }
    (config := tmp_path / "run.yaml").write_text(json.dumps({"source": settings}))

    def records(model, out):
        assert cli("run", model, "--source", source, "--config", config, "--out", out)[0] == 0
        (path,) = out.glob("*.sqlite*")
        db = sqlite3.connect(path)
        frames = db.execute("SELECT fate, health FROM frames").fetchall()
        return frames, db.execute("SELECT COUNT(*) FROM sightings").fetchall()

    expected, holds, pinned = records(lean_bundle, tmp_path / "plain"), PinnedPool.holds, []
    monkeypatch.setattr(PinnedPool, "holds", lambda *x: pinned.append(holds(*x)) or holds(*x))
    forbid_resizing(monkeypatch, after=1)
    assert records(bundle, tmp_path / "fast") == expected
    assert [json.loads(health).keys() >= {"places"} for _, health in expected[0]] == [True] * 3
    assert pinned.count(True) == (3 if shift else 6)


@pytest.mark.parametrize("length", [0, 11, 13])
def test_a_raw_file_of_another_length_is_unreadable(tmp_path, length):
    (tmp_path / "images").mkdir()
    (tmp_path / "images/0.raw").write_bytes(bytes(length))
    source = FolderSource(tmp_path, False, False, SourceSettings(raw_size=(4, 3)))
    source.allocate = np.empty
    with pytest.raises(MissedError, match="is not 4x3 uint8"):
        next(source.listed()).load()


def test_a_buffer_is_used_again_only_when_nothing_refers_to_it(stand_in):
    pool = PinnedPool([32])
    first = pool.empty((4, 4), np.uint16)
    address, corner = first.ctypes.data, first[:2, :2]
    del first
    held = [pool.empty((32,), np.uint8) for _ in range(MOST_BUFFERS)]
    assert address not in [each.ctypes.data for each in held]
    assert [pool.holds(each) for each in held] == [True] * (MOST_BUFFERS - 1) + [False]
    assert not pool.holds(corner)
    assert not pool.holds(pool.empty((31,), np.uint8))
    del corner
    last = pool.empty((32,), np.uint8)
    assert last.ctypes.data == address
    del pool, held
    assert address in stand_in.cuda.memory
    del last
    assert not stand_in.cuda.memory


def test_a_wrongly_built_camera_graph_fails_its_self_test(stand_in, bundle):
    def misjoin_bytes(model):
        for tensor in model.graph.initializer:
            if tensor.name.startswith("raw/") and numpy_helper.to_array(tensor).tolist() == 256:
                tensor.CopyFrom(numpy_helper.from_array(np.float32(250), tensor.name))

    stand_in.miscompile = misjoin_bytes
    with pytest.raises(DmcepError, match=r"camera graph .* levels depth wrongly"):
        Detector(bundle, variant="fp16")


def test_a_variant_whose_camera_graph_does_not_build_is_passed_over(stand_in, bundle):
    stand_in.refused = [Bundle(bundle).camera_graph("tensorrt")]
    backend = Detector(bundle).backend
    assert backend.variant == "int8-fp32"
    assert backend.camera.backend.plan.read_bytes() == Bundle(bundle).camera_graph(
        backend.graph_key
    )


def test_camera_graphs_are_copied_and_checked_with_the_bundle(stand_in, bundle, tmp_path):
    assert Bundle(bundle).contents().keys() == {x.name for x in bundle.glob("[!.]*")}
    damaged = shutil.copytree(bundle, tmp_path / "damaged")
    (damaged / "tensorrt-camera.onnx").write_bytes(b"")
    with pytest.raises(DmcepError, match=r"tensorrt-camera\.onnx is missing, truncated"):
        Detector(damaged)
