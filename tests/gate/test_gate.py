import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from dmcep.core.errors import DmcepError
from dmcep.core.files import sha256
from dmcep.data.dataset import open_dataset
from dmcep.eval.worse import Check
from dmcep.gate import relative_speed as relative
from dmcep.gate.baseline import Speed
from dmcep.gate.verdicts import GateResult
from dmcep.runtime.backends.onnxruntime import OnnxRuntimeBackend, Simulated
from dmcep.runtime.loading import cpu_backends
from dmcep.runtime.pipeline import Pipeline
from dmcep.workflows import gate as workflow
from dmcep.workflows.gate import Gate, GateSettings

USUAL = Speed(2.0, 3.0, 4.0)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.fixture(scope="module")
def few(dataset, tmp_path_factory):
    """Its `test` has four frames, too few to show every class or to prove any loss."""
    root = shutil.copytree(dataset.source.parent, tmp_path_factory.mktemp("few") / "data")
    for kind in "images", "depth", "labels":
        for path in sorted(root.glob(f"{kind}/test/*"))[4:]:
            path.unlink()
    return open_dataset(root)


@pytest.fixture(scope="module")
def recorded(lean_bundle, few, tmp_path_factory):
    """A baseline of every graph."""
    path = tmp_path_factory.mktemp("recorded") / "baseline.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workflow, "relative_speed", lambda *_: USUAL)
        Gate(lean_bundle, few, path, GateSettings("test", "onnxruntime")).update()
    return path


@pytest.fixture
def baseline(recorded, tmp_path):
    return shutil.copy(recorded, tmp_path / "baseline.json")


def keep_graphs(baseline, *keys):
    """Graphs that a baseline lacks are not computed, which keeps a test quick."""
    (record,) = json.loads(baseline.read_text())["records"]
    kept = {key: record["other_graphs"][key] for key in keys}
    edit(baseline, lambda x: x["records"][0].update(other_graphs=kept))


@pytest.fixture
def bundle(lean_bundle, tmp_path):
    return shutil.copytree(lean_bundle, tmp_path / "bundle")


@pytest.fixture
def whole_gate(cli, bundle, baseline, few, tmp_path, monkeypatch):
    """Runs the gate on `bundle`, and returns its status and its failed checks."""

    def run(*options, data=few.source, speeds=(USUAL,) * 3):
        timings = iter(speeds)
        monkeypatch.setattr(workflow, "relative_speed", lambda *_: next(timings))
        (junit := tmp_path / "gate.xml").unlink(missing_ok=True)
        files = "--data", data, "--split", "test", "--baseline", baseline, "--junit", junit
        status, run.output, error = cli(
            "gate", bundle, *files, "--backend", "onnxruntime", *options
        )
        if not junit.exists():
            return status, error
        return status, [x.get("name") for x in ElementTree.parse(junit).findall(".//failure/..")]

    return run


@pytest.fixture
def gate(whole_gate, baseline):
    keep_graphs(baseline)
    return whole_gate


def thresholds(key, value, only=slice(None)):
    def spoil(manifest, _):
        changed = np.array(manifest["graphs"][key]["thresholds"])
        changed[only] = value
        manifest["graphs"][key]["thresholds"] = changed.tolist()

    return spoil


def flatten_depth(manifest, _):
    manifest["input"]["depth"]["range"] *= 20


def rewrite_graph(key, change):
    def spoil(manifest, folder):
        model = onnx.load(path := folder / f"{key}.onnx")
        change(model.graph)
        onnx.save(model, path)
        manifest["files"][path.name] = sha256(path.read_bytes())

    return spoil


def lower_scores(graph):
    """As another model's graph would, it disagrees with the manifest."""
    next(node for node in graph.node if node.output[0] == "scores").output[0] = "true"
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.3), "share"))
    graph.node.append(onnx.helper.make_node("Mul", ["true", "share"], ["scores"]))


def add_weights(graph):
    graph.initializer.append(onnx.numpy_helper.from_array(np.ones(10**5, np.float32), "more"))


FALLBACK = "tensorrt-int8-fp32"
SPOILT = {
    "thresholds too low": (thresholds("cpu", 0.002), "false alarms"),
    "thresholds too high": (thresholds("cpu", 0.95), "mean recall"),
    "a lost class": (thresholds("cpu", 1, only=0), "recall of fastener"),
    "a renamed class": (lambda x, _: x["names"].__setitem__(5, "other"), "class nut_loose"),
    "other preprocessing": (flatten_depth, "mAP50-95"),
    "a slower network": (lambda x, _: x.update(gflops=1.1 * x["gflops"]), "GFLOP"),
    "a larger graph": (rewrite_graph("cpu", add_weights), "graph size in MB"),
    "a swapped graph": (rewrite_graph("tensorrt", lower_scores), "tensorrt graph: output"),
    "a blind TensorRT graph": (thresholds("tensorrt", 0.999), "tensorrt graph: mean recall"),
    "a flooding fallback": (thresholds(FALLBACK, 0.002), f"{FALLBACK} graph: false alarms"),
    "a dropped fallback": (lambda x, _: x["graphs"].pop(FALLBACK), f"{FALLBACK} graph"),
}


@pytest.mark.parametrize("case", SPOILT)
def test_a_spoilt_bundle_fails(case, whole_gate, bundle, baseline):
    spoil, check = SPOILT[case]
    edit(bundle / "manifest.json", lambda manifest: spoil(manifest, bundle))
    keep_graphs(baseline, *check.split()[:1] * check.startswith("tensorrt"))
    status, failed = whole_gate()
    assert status == 1
    assert check in failed


def test_the_unspoilt_bundle_passes_and_every_output_lists_what_was_not_judged(
    whole_gate, bundle, few, tmp_path
):
    files = [tmp_path / name for name in ("gate.json", "gate.md", "gate.xml")]
    assert whole_gate("--json", files[0], "--summary", files[1]) == (0, [])
    checks = {x["name"]: x for x in json.loads(files[0].read_text())["checks"]}
    further = json.loads((bundle / "manifest.json").read_text())["graphs"].keys() - {"cpu"}
    assert len(further) > 1
    assert all(checks[f"{key} graph: false alarms"]["passed"] for key in further)

    seen = {kind for x in few.samples("test") for kind in few.labels(x).classes}
    absent = next(name for kind, name in enumerate(few.names) if kind not in seen)
    about_it = [x for name, x in checks.items() if name.endswith(f" {absent}")]
    assert {(x["status"], x["passed"]) for x in about_it} == {("not judged", None)}
    assert re.search(rf"not judged +class {absent}", whole_gate.output)
    assert f"| not judged | class {absent} |" in files[1].read_text().replace("\\", "")
    assert ElementTree.parse(files[2]).find(f".//*[@name='class {absent}']/skipped") is not None


def test_a_graph_that_cannot_be_computed_fails_only_if_the_baseline_judged_it(
    whole_gate, baseline, monkeypatch
):
    def needing_onnx(*_):
        raise DmcepError("This needs onnx.")

    monkeypatch.setattr(Simulated, "open", needing_onnx)
    keep_graphs(baseline, "tensorrt")
    assert whole_gate() == (1, ["tensorrt graph"])
    assert whole_gate("--update")[0] == 0
    assert "not judged: tensorrt graph: This needs onnx." in whole_gate.output
    assert whole_gate() == (0, [])
    assert re.search("not judged +tensorrt graph .*This needs onnx", whole_gate.output)


def test_an_old_baseline_keeps_its_checks_and_names_those_that_it_lacks(gate, bundle, baseline):
    def as_format_2(content):
        content.update(format=2, limits={"class_recall": 2})
        for key in "per_frame", "graph", "other_graphs", "not_judged":
            del content["records"][0][key]

    edit(baseline, as_format_2)
    assert gate() == (0, [])
    for name in "false alarms", "tensorrt graph":
        assert re.search(f"not judged +{name} .*?--update", gate.output, re.DOTALL)
    edit(baseline, lambda x: x["records"][0]["classes"]["fastener"].update(recall=1.03))
    assert gate() == (1, ["recall of fastener"])


def test_damaged_per_frame_results_are_an_error(gate, baseline):
    edit(baseline, lambda x: x["records"][0]["per_frame"].update(fastener="AAAA"))
    status, error = gate()
    assert (status, "baseline.json has damaged" in error) == (2, True)


def test_the_gate_starts_without_onnx_runtime():
    code = "import sys, dmcep.workflows.gate; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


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


def test_one_class_that_loses_its_recall_fails_while_map_holds(gate, bundle):
    edit(bundle / "manifest.json", lambda x: thresholds("cpu", 1, only=0)(x, bundle))
    assert gate() == (1, ["recall of fastener", "mean recall"])


def test_nan_fails_wherever_it_stands(gate, tmp_path, monkeypatch):
    baseline = tmp_path / "baseline.json"
    edit(baseline, lambda x: x["records"][0]["overall"].update(map50=float("nan")))
    edit(baseline, lambda x: x["records"][0]["classes"].pop("fastener"))
    assert gate() == (1, ["AP of fastener", "recall of fastener", "mAP50"])
    nothing = np.full((1, 512, 4), np.nan), np.full((1, 512, 13), np.nan)
    monkeypatch.setattr(OnnxRuntimeBackend, "__call__", lambda *_: nothing)
    assert gate() == (1, ["output"])


def test_other_data_or_another_device_is_an_error(gate, few, tmp_path, monkeypatch):
    data_copy = shutil.copytree(few.source.parent, tmp_path / "data")
    min(data_copy.glob("labels/test/*")).write_text("")
    status, error = gate(data=data_copy)
    assert (status, "other frames or labels" in error) == (2, True)
    monkeypatch.setattr(workflow, "device_of", lambda _: "another machine")
    status, error = gate()
    assert (status, "no record for onnxruntime on another machine" in error) == (2, True)
    edit(baseline := tmp_path / "baseline.json", lambda x: x["limits"].update(cost=1))
    gate("--update")
    content = json.loads(baseline.read_text())
    assert (len(content["records"]), content["limits"]["cost"]) == (2, 1)


def test_counted_cost_needs_no_clock(gate, bundle, baseline):
    edit(
        baseline, lambda x: x["records"][0].update(device="any", speed=None, gflops=1, size_mb=0.1)
    )
    assert gate("--no-speed", speeds=[]) == (1, ["graph size in MB", "GFLOP"])


def test_a_slowdown_of_the_whole_machine_cancels_out_and_our_own_does_not():
    now = [0.0]

    def taking(seconds):
        def job():
            now[0] += seconds * (
                1 + int(now[0]) % 2
            )  # The machine halves its speed every other second.

        return job

    jobs = taking(0.01), taking(0.02), taking(0.035)
    speed = relative.speed_ratios(jobs, 0.001, lambda: now[0])
    assert (speed.network, speed.end_to_end) == pytest.approx((2, 3.5))


@pytest.mark.parametrize("backend", cpu_backends())
@pytest.mark.parametrize(("precision", "side"), [("fp32", 48), ("int8", 10)])
def test_the_packaged_reference_graphs_run(backend, precision, side):
    reference = relative.reference_like(backend, precision)
    assert reference.runtime == backend
    assert relative.reference_job(reference)()[0].shape == (1, 32, side, side)


def test_names_stay_text():
    result = GateResult([Check("a|<b>&\x01\n", "failed", "x")], "openvino", None, "any")
    assert ElementTree.fromstring(result.junit_xml())[0][0].get("name") == "a|<b>&  "
    assert rb"| a\|\<b\>\&   | x |" in result.markdown()
