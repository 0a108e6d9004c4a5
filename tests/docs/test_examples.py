"""Runs the docs' commands and examples, on the output of a much shortened `dmcep demo`."""

import re
import shlex
import shutil
from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import typer

from dmcep import api
from dmcep.cli.main import app, main
from dmcep.compress.measure import Measurer
from dmcep.compress.passes import channels
from dmcep.core.config import parse, read_yaml
from dmcep.data.dataset import open_dataset
from dmcep.importing.spec import ImportSpec
from dmcep.service.settings import load_run_settings
from dmcep.train import loop
from dmcep.train.batches import batches, device_batches
from dmcep.workflows import demo

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STAND_INS = {
    "DATA": "runs/demo/data",
    "BUNDLE": "runs/demo/bundle",
    "CHECKPOINT": str(ROOT / "tests/formats/2/checkpoint.safetensors"),
}
# These need a GPU, or a model or runs of the reader's own, or `demos` has run them. Only parsed.
ONLY_PARSED = r"torchrun|dmcep build|theirs|dmcep demo|dmcep review|dmcep reprocess"
SHORTENED = {
    "synth": ["--count", "6"],
    "bench": ["--seconds", "0.01", "--batch", "1"],
    "gate": ["--no-speed"],
    "train": ["--epochs", "1", "--batch", "2"],
    "compress": ["--minutes", "0", "--max-drop", "100"],
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def _shortened():
    """The examples are the subject here, and not the models that they give."""
    start, cuts = Measurer.__post_init__, channels.thinner_models

    def with_one_degraded_frame(measurer):
        measurer.degraded_frames = 1
        start(measurer)

    def one_small_batch(frames, schedule, epoch):
        return islice(batches(frames, replace(schedule, batch=2), epoch), 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Measurer, "__post_init__", with_one_degraded_frame)
        patch.setattr(loop, "device_batches", lambda *x: islice(device_batches(*x), 1))
        patch.setattr(channels, "batches", one_small_batch)
        patch.setattr(channels, "thinner_models", lambda *arguments: islice(cuts(*arguments), 1))
        yield


@pytest.fixture(scope="module")
def demos(thin_file, _shortened, tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(demo, "FRAMES", {"train": 8, "val": 8, "test": 4})
        patch.setattr(demo, "MINUTES", 0)
        patch.setattr(demo, "CHECKPOINT", thin_file)  # tests/compress runs the packaged one.
        for task, name in ("track", "demo"), ("bscan", "bscan-demo"):
            with pytest.raises(SystemExit) as stop:
                main(["demo", "--task", task, "--out", str(runs / name)])
            assert stop.value.code in (0, 1)  # So few frames may break the budget by chance.
            assert (runs / name / "report.html").exists()
            assert len(list((runs / name / "detections").glob("*.jpg"))) == 4
    return runs


@pytest.fixture
def checkout(demos, tmp_path, monkeypatch):
    shutil.copytree(demos, tmp_path / "runs", ignore=shutil.ignore_patterns("steps"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_work(page, checkout, cli, request):
    if page.name == "compression.md":  # `demos` has compressed with it.
        request.getfixturevalue("without_openvino")
    for folder in "train", "compress", "src":
        (checkout / folder).symlink_to(ROOT / folder)
    for line in "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = [STAND_INS.get(word, word) for word in shlex.split(line, comments=True)]
        for word in words:
            if re.match(r"(train|compress|export|runtime|benchmarks|src)/", word):
                assert list(ROOT.glob(word)), line
        if words[:1] == ["make"]:
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        if "dmcep" not in words:
            continue
        name, *arguments = words[words.index("dmcep") + 1 :]
        if re.search(ONLY_PARSED, line) or page.name == "benchmarks.md":
            typer.main.get_command(app).commands[name].make_context(name, arguments)
        else:
            if name == "merge":  # The other machine's file.
                shutil.copy(*arguments[:2])
            if name == "train":  # Each line is an alternative to the one before.
                shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
                arguments += ["--imgsz", "96"] * (STAND_INS["DATA"] in arguments)
            arguments += SHORTENED.get(name, [])
            if (name, arguments[0]) == ("synth", "bscan"):  # Each split must have a defect.
                arguments += ["--count", "30"]
            arguments += ["--min-fps", "0.1"] * ("--min-fps" in arguments)  # On any machine.
            status, _, error = cli(name, *arguments)
            assert status == 0, (line, error)


@pytest.mark.parametrize("name", ["reference.md", "bscan.md"])
def test_the_python_examples_run(name, checkout, capsys):
    for kind, suffix in ("images", "jpg"), ("depth", "png"):
        shutil.copy(min(checkout.glob(f"runs/demo/data/{kind}/test/*")), f"x.{suffix}")
    shutil.copy(max(checkout.glob("runs/bscan-demo/data/images/val/*")), "scan.png")
    (example,) = blocks(ROOT / "docs" / name, "python")
    exec(example, {})
    assert capsys.readouterr().out


def test_the_api_examples_run(checkout, without_openvino, capsys, monkeypatch):
    train, compress = api.train, api.compress
    tiny = {"init": STAND_INS["CHECKPOINT"], "imgsz": 64, "epochs": 1, "batch": 2}
    brief = {"minutes": 0, "max_drop": 100}
    monkeypatch.setattr(api, "train", lambda *x, **options: train(*x, **options | tiny))
    monkeypatch.setattr(api, "compress", lambda *x, **options: compress(*x, **options | brief))
    monkeypatch.setattr("logging.basicConfig", lambda level: None)
    for example in blocks(ROOT / "docs/api.md", "python"):
        exec(example, {})
    printed = capsys.readouterr().out
    assert re.search(r"Epoch 1 scored .*x as fast.*fastener: recall.*map50_95=", printed, re.DOTALL)


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")])
def test_the_settings_load(text, tmp_path):
    (path := tmp_path / "data.yaml").write_text(text)
    content = read_yaml(path)
    if "train" in content:
        assert list(open_dataset(path).names) == content["names"]
    elif "position" in content:
        assert load_run_settings(path).position.start_m == content["position"]["start_m"]
    else:
        assert list(parse(ImportSpec, content, path).names) == content["names"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "jetson/README.md"], ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
