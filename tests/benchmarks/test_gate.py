import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from dmcep.benchmarks import relative
from dmcep.benchmarks.baseline import Speed
from dmcep.benchmarks.verdicts import Verdict, junit_xml, markdown, verdict_table
from dmcep.runtime.backends.onnxruntime import OnnxRuntimeBackend
from dmcep.runtime.loading import cpu_backends
from dmcep.runtime.pipeline import Pipeline
from dmcep.workflows import gate as workflow

USUAL = Speed(2.0, 3.0, 4.0)


@pytest.fixture
def gate(cli, lean_bundle, dataset, tmp_path, monkeypatch):
    """Runs the gate against a fresh baseline, and returns its status and its failed checks."""

    def run(*options, bundle=lean_bundle, data=dataset.source, speeds=(USUAL,) * 3):
        timings = iter(speeds)
        monkeypatch.setattr(workflow, "relative_speed", lambda *_: next(timings))
        (junit := tmp_path / "gate.xml").unlink(missing_ok=True)
        files = "--data", data, "--baseline", tmp_path / "baseline.json", "--junit", junit
        status, _, error = cli("gate", bundle, *files, "--backend", "onnxruntime", *options)
        if not junit.exists():
            return status, error
        return status, [x.get("name") for x in ElementTree.parse(junit).findall(".//failure/..")]

    assert run("--update")[0] == 0
    return run


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def test_speed_fails_when_it_stays_slow_and_not_on_one_bad_timing(gate):
    slow = Speed(2.3, 3.1, 9)
    assert gate(speeds=[USUAL]) == gate(speeds=[slow, USUAL, USUAL]) == (0, [])
    assert (
        gate(speeds=[Speed(2.12, 3, 4), slow, slow])[0] == 1
    )  # Nor does it pass on one lucky one.
    failed = ["network time / reference", "p99 time / reference"]
    assert gate(speeds=[slow, USUAL, slow]) == (1, failed)
    assert gate("--min-fps", 1e9, "--max-p99-ms", 0, "--seconds", 0.01) == (1, ["FPS", "p99 in ms"])


def test_boxes_that_slip_fail_on_map(gate, monkeypatch):
    detect = Pipeline.detect_prepared

    def slipping(*arguments):
        return [replace(each, boxes=each.boxes + 0.3) for each in detect(*arguments)]

    monkeypatch.setattr(Pipeline, "detect_prepared", slipping)
    status, failed = gate()
    assert status == 1
    assert "mAP50-95" in failed


def test_one_class_that_loses_its_recall_fails_while_the_mean_holds(gate, lean_bundle, tmp_path):
    bundle = shutil.copytree(lean_bundle, tmp_path / "bundle")
    edit(bundle / "manifest.json", lambda x: x["graphs"]["cpu"]["thresholds"].__setitem__(5, 1))
    assert gate(bundle=bundle) == (1, ["recall of nut_loose"])
    edit(bundle / "manifest.json", lambda x: x["names"].__setitem__(5, "other"))
    assert gate(bundle=bundle) == (1, ["class nut_loose"])


def test_nan_fails_wherever_it_stands(gate, tmp_path, monkeypatch):
    baseline = tmp_path / "baseline.json"
    edit(baseline, lambda x: x["records"][0]["overall"].update(map50=float("nan")))
    edit(baseline, lambda x: x["records"][0]["classes"].pop("nut_miss"))
    assert gate() == (1, ["mAP50", "AP of nut_miss", "recall of nut_miss"])
    nothing = np.full((1, 512, 4), np.nan), np.full((1, 512, 13), np.nan)
    monkeypatch.setattr(OnnxRuntimeBackend, "__call__", lambda *_: nothing)
    assert gate() == (1, ["output"])


def test_other_data_or_another_device_is_an_error(gate, data_copy, tmp_path, monkeypatch):
    (data_copy / "labels/val/000020.txt").write_text("")
    status, error = gate(data=data_copy)
    assert (status, "other frames or labels" in error) == (2, True)
    monkeypatch.setattr(workflow, "device_of", lambda _: "another machine")
    status, error = gate()
    assert (status, "no record for onnxruntime on another machine" in error) == (2, True)
    edit(baseline := tmp_path / "baseline.json", lambda x: x["limits"].update(cost=1))
    gate("--update")
    content = json.loads(baseline.read_text())
    assert (len(content["records"]), content["limits"]["cost"]) == (2, 1)


def test_counted_cost_needs_no_clock(gate, int8_bundle):
    gate("--no-speed", "--update", speeds=[])
    status, failed = gate("--no-speed", bundle=int8_bundle, speeds=[])
    assert (status, failed[-2:]) == (1, ["GFLOP", "graph size in MB"])


def test_a_slowdown_of_the_whole_machine_cancels_out_and_our_own_does_not(monkeypatch):
    now = [0.0]

    def taking(seconds):
        def job():
            now[0] += seconds * (
                1 + int(now[0]) % 2
            )  # The machine halves its speed every other second.

        return job

    monkeypatch.setattr(relative, "_own_clock", lambda: now[0])
    monkeypatch.setattr(relative, "_reference", lambda _: taking(0.01))
    jobs = {"network": taking(0.02), "end_to_end": taking(0.035)}
    monkeypatch.setattr(relative, "stage_jobs", lambda *_: jobs)
    speed = relative.relative_speed(None, [], 0.001, None)
    assert (speed.network, speed.end_to_end) == pytest.approx((2, 3.5))


@pytest.mark.parametrize("backend", cpu_backends())
@pytest.mark.parametrize(("precision", "side"), [("fp32", 48), ("int8", 10)])
def test_the_packaged_reference_graphs_run(backend, precision, side):
    reference = relative.reference_like(backend, precision)
    assert reference.runtime == backend
    assert relative._reference(reference)()[0].shape == (1, 32, side, side)


def test_names_stay_text():
    verdicts = [Verdict("a|<b>&\x01\n", False, "x")]
    assert ElementTree.fromstring(junit_xml("t", verdicts))[0][0].get("name") == "a|<b>&  "
    assert r"| a\|\<b\>\&   | x |" in markdown(verdict_table("t", verdicts))
