import shutil

import pytest

from dmcep.data.synth.line import write_line
from dmcep.service.settings import RunSettings, load_run_settings
from dmcep.service.summary import summarize
from dmcep.workflows.running import run_service


@pytest.fixture(scope="session")
def line(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lines") / "line"
    write_line(folder, 24, seed=3, size=640)
    return folder


@pytest.fixture
def source(line, tmp_path):
    """The line's first eight frames, to be damaged."""
    folder = shutil.copytree(line, tmp_path / "source")
    for path in folder.glob("*/*"):
        if int(path.stem) >= 8:
            path.unlink()
    return folder


@pytest.fixture(scope="session")
def placed(line):
    return load_run_settings(line / "run.yaml")


@pytest.fixture(scope="session")
def unbroken(lean_bundle, line, placed, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "unbroken"
    run_service(lean_bundle, str(line), out, placed)
    return out


@pytest.fixture
def inspect(lean_bundle, tmp_path):
    def run(source, settings=RunSettings(), out="run", **options):  # noqa: B008
        run_service(lean_bundle, str(source), tmp_path / out, settings, **options)
        return summarize(tmp_path / out).to_json()

    return run
