"""An output option replaces an earlier result, however it was formatted, and nothing else."""

import json
from pathlib import Path

import pytest

from dmcep.cli.main import main
from dmcep.cli.output import check_target
from dmcep.core.errors import DmcepError
from dmcep.eval.worse import Check
from dmcep.gate.verdicts import GateResult
from dmcep.reports.page import render

STORED = Path(__file__).parents[1] / "formats/2"
GATE = GateResult([Check("mAP50", "passed", "same")], "openvino", None, "any")
RESULTS = {
    "gate.json": json.dumps(GATE.to_json(), sort_keys=True).encode(),
    "gate.xml": GATE.junit_xml(),
    "gate.md": GATE.markdown(),
    "page.html": render("page.html").encode(),
    "report of 0.2.0.json": (STORED / "report.json").read_bytes(),
    "page of 0.3.0.html": b'<!doctype html><html lang="en"><meta charset="utf-8"><meta '
    b'name="viewport" content="width=device-width"><link rel="icon" href="data:,"><title>',
    "findings.csv": b"\xef\xbb\xbfchainage_m,class,score,frame,sightings,x1,y1,x2,y2,evidence\r\n",
}
OTHERS = {
    "baseline.json": (STORED / "baseline.json").read_bytes(),
    "manifest.json": (STORED / "bundle/manifest.json").read_bytes(),
    "settings that begin as a result does.json": b'{\n  "backend": "openvino",\n  "threads": 2\n}',
    "empty object.json": b"{}",
    "number.json": b"3",
    "not text.json": b"\xff\xfe\x00",
    "pytest.xml": b'<testsuite><testcase classname="tests.mine"/></testsuite>',
    "broken.xml": b"<a>",
    "notes under a summary.md": GATE.markdown() + b"\nWe accepted this because...\n",
    "page.html": b"<!doctype html><title>Mine</title>",
    "positions.csv": b"chainage_m,frame\n1,2\n",
    "only a mark.csv": b"\xef\xbb\xbf",
}


@pytest.mark.parametrize("name", RESULTS)
def test_an_earlier_result_may_be_replaced(name, tmp_path):
    (path := tmp_path / name).write_bytes(RESULTS[name])
    assert check_target(path, path.suffix) is None


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_file_is_refused(name, tmp_path):
    (path := tmp_path / name).write_bytes(OTHERS[name])
    with pytest.raises(DmcepError, match="stays as it is"):
        check_target(path, path.suffix)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("doctor --json", "baseline.json"),
        ("profile bundle --out", "manifest.json"),
        ("merge bench.json --out", "page.html"),
        ("gate bundle --data data --baseline b.json --junit", "pytest.xml"),
    ],
)
def test_a_command_refuses_before_it_opens_its_inputs(command, name, tmp_path, capsys):
    (path := tmp_path / name).write_bytes(OTHERS[name])
    with pytest.raises(SystemExit, match="2"):
        main([*command.split(), str(path)])
    assert "stays as it is" in capsys.readouterr().err
    assert path.read_bytes() == OTHERS[name]
