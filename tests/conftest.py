import fcntl
import gc
import os
import shutil
from pathlib import Path

import pytest
import torch

from dmcep.cli.main import main
from dmcep.compress import measure
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.compress.passes.fusion_weights import with_constant_weights
from dmcep.compress.passes.levels import without_deepest_level
from dmcep.compress.passes.smcfa import BranchPruner, Cut
from dmcep.core.machine import keep_freed_memory
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.data.synth.write import write_track_set
from dmcep.export import exported
from dmcep.export.graphs import lower
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.perf import timing
from dmcep.runtime.backends import BACKENDS, onnxruntime, openvino
from dmcep.train.recipe import Schedule
from dmcep.workflows import exporting
from dmcep.workflows.demo import CHECKPOINT
from dmcep.workflows.exporting import export_bundle
from tests.reuse import _reused_work, fresh_runtimes  # noqa: F401


def pytest_configure():
    """Each worker keeps to its own cores, since the runtimes' threads spin while they wait."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        cores = sorted(os.sched_getaffinity(0))
        own = cores[int(worker[2:]) :: int(os.environ["PYTEST_XDIST_WORKER_COUNT"])] or cores
        os.sched_setaffinity(0, own)
        torch.set_num_threads(len(own))
    keep_freed_memory()


def pytest_collection_finish():
    """Or every full garbage collection would walk through all of torch."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_brief_timings(tmp_path_factory):
    """No test depends on a timing, so none need be steady."""
    os.environ["DMCEP_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    measure.TIMING_S = exported.CHOOSING_S = 0.005
    timing._LEAST_ROUNDS, timing._WARM_UP_S = 1, 0
    onnxruntime.PROFILED_RUNS = openvino.PROFILED_RUNS = 2


@pytest.fixture(scope="session")
def built_once(tmp_path_factory):
    """Builds a folder once for all workers. $DMCEP_TEST_FIXTURES keeps them between runs."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    home = Path(os.environ.get("DMCEP_TEST_FIXTURES") or shared / "fixtures")
    home.mkdir(exist_ok=True)

    def built(name, build):
        with (home / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (home / name).exists():
                build(home / name)
        return home / name

    return built


@pytest.fixture(scope="session")
def dataset(built_once):
    """Rendered with a seed that the demo checkpoint has never seen."""
    counts = {"train": 16, "val": 24, "test": 8}
    return open_dataset(built_once("track", lambda out: write_track_set(out, counts, 404, 400)))


@pytest.fixture(scope="session")
def tiny_dataset(built_once):
    """For tests that run a whole search and look at no score."""
    counts = {"train": 4, "val": 4}
    return open_dataset(built_once("tiny", lambda out: write_track_set(out, counts, 405, 400)))


@pytest.fixture(scope="session")
def small_dataset(dataset, built_once):
    """`dataset` with a third of its `val`."""

    def build(out):
        later = [f"{sample.image.stem}.*" for sample in dataset.samples("val")[8:]]
        shutil.copytree(dataset.source.parent, out, ignore=shutil.ignore_patterns(*later))

    return open_dataset(built_once("small", build))


@pytest.fixture(scope="session")
def tiny_file():
    """A barely trained checkpoint for 64 pixels, for tests that look at no score."""
    return Path(__file__).parent / "formats/2/checkpoint.safetensors"


@pytest.fixture
def data_copy(dataset, tmp_path):
    return shutil.copytree(dataset.source.parent, tmp_path / "data")


@pytest.fixture(scope="session")
def model():
    return load_checkpoint(CHECKPOINT)


@pytest.fixture(scope="session")
def train_frames(dataset, model):
    return FrameSet(dataset, "train", model.spec.input)


@pytest.fixture(scope="session")
def val_frames(dataset, model):
    return FrameSet(dataset, "val", model.spec.input)


@pytest.fixture(scope="session")
def fp32_bundle(built_once):
    return built_once("fp32", lambda out: export_bundle(CHECKPOINT, out, "fp32", None))


@pytest.fixture(scope="session")
def export_int8():
    """Without TensorRT's two spare graphs, which are slow to measure. `lean_bundle` has them."""

    def export(checkpoint, out, dataset):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(exporting, "variants", lambda *arguments: [lower(*arguments)])
            export_bundle(checkpoint, out, "int8", dataset)

    return export


@pytest.fixture(scope="session")
def int8_bundle(dataset, built_once, export_int8):
    return built_once("int8", lambda out: export_int8(CHECKPOINT, out, dataset))


@pytest.fixture(scope="session")
def pruner(model, train_frames):
    frames = train_frames.balanced(8)
    return BranchPruner(with_constant_weights(model, frames), frames)


@pytest.fixture(scope="session")
def lean(pruner):
    return pruner.apply([Cut(0, ("k3", "k5", "k7", "side")), Cut(1, ()), Cut(2, ())])


@pytest.fixture(scope="session")
def thin_file(train_frames, built_once, request):
    def build(out):
        probe, model = Schedule(batch=8), request.getfixturevalue("lean")
        for _ in range(2):
            model = without_deepest_level(model, train_frames, probe)
        model = with_fewer_channels(model, 0.85, COST_MODELS["cpu"], train_frames, probe)
        save_checkpoint(model, out)

    return built_once("thin.safetensors", build)


@pytest.fixture(scope="session")
def thin(thin_file):
    return load_checkpoint(thin_file)


@pytest.fixture(scope="session")
def lean_bundle(thin_file, dataset, built_once):
    """Quick to run, and still accurate."""
    return built_once("lean", lambda out: export_bundle(thin_file, out, "int8", dataset))


@pytest.fixture(scope="session")
def lean_fp32_bundle(thin_file, built_once):
    return built_once("lean-fp32", lambda out: export_bundle(thin_file, out, "fp32", None))


@pytest.fixture
def without_openvino(monkeypatch):
    """For tests of many INT8 graphs, each of which it would take a second to compile."""
    monkeypatch.delitem(BACKENDS, "openvino")


@pytest.fixture
def browse():
    """Opens a page in Chromium. It must raise no error, and ask for no other file."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    troubles = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()

        def open_page(path):
            address = Path(path).as_uri()
            page.on("pageerror", troubles.append)
            page.on("request", lambda x: x.url.startswith((address, "data:")) or troubles.append(x))
            page.goto(address)
            return page

        yield open_page
    assert troubles == []


@pytest.fixture
def cli(capfd):
    """Runs a command, and returns its exit status, output and error output."""

    def run(*arguments):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return stop.value.code, *capfd.readouterr()

    return run
