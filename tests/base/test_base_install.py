import json
import math
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BUNDLE, DATA = ROOT / "runs/gate-bundle", ROOT / "benchmarks/frames"
STEMS, SIDE_PX = ("000000", "000001", "000002"), 320
IMPORT_ALL = """
import importlib, importlib.util, pathlib, dmcep
assert not importlib.util.find_spec("torch") and not importlib.util.find_spec("onnx")
home = pathlib.Path(dmcep.__file__).parent
workstation = {"compress", "export", "importing", "model", "train"}
for path in sorted(home.rglob("*.py")):
    parts = path.relative_to(home).with_suffix("").parts
    # The review page's server is the `review` extra's.
    if parts[0] not in {"__main__", *workstation} and parts != ("review", "server"):
        try:
            importlib.import_module(".".join(["dmcep", *parts]).removesuffix(".__init__"))
            print(".".join(parts))
        # Some workflows are the workstation's, and stop at its libraries or its newer syntax.
        except ModuleNotFoundError as error:
            assert parts[0] == "workflows" and error.name in ("torch", "onnx", "safetensors"), path
        except SyntaxError as error:
            assert parts[0] == "workflows", path
            assert pathlib.Path(error.filename).relative_to(home).parts[0] in workstation, path
"""


def read(path):
    return json.loads(path.read_text())


def labels(stem):
    """Each object's class and centre, in fractions of the frame."""
    rows = map(str.split, (DATA / f"labels/val/{stem}.txt").read_text().splitlines())
    return [(int(kind), (float(x), float(y))) for kind, x, y, *_ in rows]


def is_near(box, centre, side=1):
    return math.dist(((box[0] + box[2]) / 2 / side, (box[1] + box[3]) / 2 / side), centre) < 0.02


@pytest.fixture
def camera(tmp_path):
    for kind, suffix in ("images", "jpg"), ("depth", "png"):
        (tmp_path / "camera" / kind).mkdir(parents=True)
        for stem in STEMS:
            shutil.copy(DATA / kind / "val" / f"{stem}.{suffix}", tmp_path / "camera" / kind)
    return tmp_path / "camera"


@pytest.mark.on_the_car
def test_doctor_sees_jetpack_6s_versions_and_passes_the_self_test(call, tmp_path):
    call("dmcep", "doctor", BUNDLE, "--json", "doctor.json")
    checks = {check["name"]: check for check in read(tmp_path / "doctor.json")}
    assert "Python 3.10" in checks["dmcep"]["detail"]
    assert checks["OpenCV"]["detail"].startswith("4.8")
    assert "self-test passed" in checks["onnxruntime"]["detail"]
    assert "needs Python 3.12" in checks["torch"]["detail"]
    assert call("python", "-c", "import numpy; print(numpy.__version__)").startswith("1.26")


@pytest.mark.on_the_car
def test_detect_finds_the_labelled_objects(call, camera, tmp_path):
    call("dmcep", "detect", BUNDLE, camera / "images", "--json", "found.json", "--draw", "drawn")
    frames = read(tmp_path / "found.json")["frames"]
    hits = [
        any(x["class"] == kind and is_near(x["box"], centre, SIDE_PX) for x in frame["detections"])
        for stem, frame in zip(STEMS, frames, strict=True)
        for kind, centre in labels(stem)
    ]
    assert sum(hits) >= 0.8 * len(hits)
    assert sum(len(frame["detections"]) for frame in frames) <= 1.5 * len(hits)
    assert len(list(tmp_path.glob("drawn/*.jpg"))) == len(STEMS)


@pytest.mark.on_the_car
def test_a_run_reports_the_defects_at_their_chainage(call, camera, tmp_path):
    (tmp_path / "car.yaml").write_text(
        "position: {start_m: 100, metres_per_frame: 1.1, frame_length_m: 1.1, ahead: bottom}"
    )
    call("dmcep", "run", BUNDLE, "--source", camera, "--out", "run", "--config", "car.yaml")
    call("dmcep", "report", "run", "--json", "report.json", "--csv", "report.csv")
    report = read(tmp_path / "report.json")
    assert (report["frames"]["inspected"], report["frames"]["missed"]) == (len(STEMS), 0)
    defects = [(stem, centre) for stem in STEMS for kind, centre in labels(stem) if kind]
    hits = [
        any(
            is_near(found["box"], (x, y))
            and found["chainage_m"] == pytest.approx(100 + 1.1 * (int(stem) + y - 0.5), abs=0.05)
            for found in report["findings"]
        )
        for stem, (x, y) in defects
    ]
    assert sum(hits) >= 0.8 * len(hits)
    assert report["findings"][0]["name"] in (tmp_path / "report.csv").read_text()
    assert "data:image/jpeg" in (tmp_path / "run/report.html").read_text()
    assert call("dmcep", "status", "run").startswith("Ended.")


def test_eval_and_the_gate_judge_the_bundle(call, tmp_path):
    call("dmcep", "eval", BUNDLE, "--data", DATA, "--json", "eval.json")
    assert read(tmp_path / "eval.json")["map50"] > 0.8
    gate = "dmcep", "gate", BUNDLE, "--data", DATA, "--baseline", "baseline.json", "--no-speed"
    call(*gate, "--update")
    call(*gate, "--json", "gate.json")
    assert read(tmp_path / "gate.json")["passed"]


def test_every_base_module_imports(call):
    assert {"api", "cli.main", "workflows.running"} < set(call("python", "-c", IMPORT_ALL).split())


@pytest.mark.parametrize("command", [["train"], ["compress", "model.safetensors"]])
def test_a_workstation_command_says_which_python_it_needs(call, command):
    assert "Python 3.12" in call("dmcep", *command, "--data", DATA, "--out", "out", status=2)


@pytest.mark.parametrize("stage", ["train", "compress", "export"])
def test_the_wheel_has_the_recipes(call, stage):
    name = {"train": "ablations/1-gray", "compress": "thorough", "export": "orin-nano"}[stage]
    program = f"from dmcep.core.recipes import find_recipe; print(find_recipe{stage, name})"
    path = Path(call("python", "-c", program).strip())
    assert "site-packages" in path.parts
    assert path.read_text() == (ROOT / stage / f"{name}.yaml").read_text()
