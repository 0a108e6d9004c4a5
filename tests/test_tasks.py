"""The task is chosen once, and only `tasks` knows what tells a B-scan from a camera frame."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import dmcep

SOURCE = Path(dmcep.__file__).parent


def questions(code):
    """The places that test some `.instrument` for truth, or compare it with anything."""
    tested = []
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.If() | ast.IfExp() | ast.While() | ast.Assert():
                tested.append(node.test)
            case ast.BoolOp():
                tested += node.values
            case ast.UnaryOp(op=ast.Not()):
                tested.append(node.operand)
            case ast.Compare():
                tested += [node.left, *node.comparators]
            case ast.comprehension():
                tested += node.ifs
            case ast.Call(func=ast.Name(id="bool" | "isinstance")):
                tested += node.args
    values = (x.value if isinstance(x, ast.NamedExpr) else x for x in tested)
    return [x for x in values if isinstance(x, ast.Attribute) and x.attr == "instrument"]


@pytest.mark.parametrize(
    "code",
    [
        "if spec.instrument: pass",
        "if own := dataset.instrument: pass",
        "planes = 10 if spec.instrument else 1",
        "scan = detector.spec.instrument is not None",
        "camera = not spec.instrument",
        "wrong = spec.instrument and advances",
        "scans = [x for x in specs if x.instrument]",
        "scan = bool(spec.instrument)",
    ],
)
def test_each_way_to_ask_for_an_instrument_is_found(code):
    assert len(questions(code)) == 1


def test_no_code_outside_tasks_asks_whether_it_has_a_bscan():
    asked = [
        f"{path.relative_to(SOURCE)}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        if not path.is_relative_to(SOURCE / "tasks")
        for node in questions(path.read_text())
        # The user's own option, which is a file's name.
        if ast.unparse(node) != "settings.instrument"
    ]
    assert asked == []


def test_detecting_in_camera_frames_imports_no_bscan_module(lean_fp32_bundle, dataset):
    script = (
        "import atexit, sys; from dmcep.cli.main import main; "
        "atexit.register(lambda: print(*sys.modules)); main()"
    )
    command = [
        sys.executable,
        "-c",
        script,
        "detect",
        lean_fp32_bundle,
        dataset.samples("val")[0].image,
    ]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert "dmcep.tasks.track.task" in modules
    assert [name for name in modules if name.startswith("dmcep.tasks.bscan")] == []
