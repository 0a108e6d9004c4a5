"""Files that versions 0.1.0 (1/), 0.2.0 (2/) and 0.4.0 (3/) wrote must open for ever.

Never write them again. The model is a barely trained one of synthetic frames. The run's only edit
is its source's path.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from dmcep import Detector, DmcepError
from dmcep.gate.baseline import Reference, read_baseline
from dmcep.model.checkpoint import load_checkpoint, read_tensors, write_tensors
from dmcep.runtime.bundle import Bundle
from dmcep.runtime.loading import cpu_backends
from dmcep.service.frames import Outcome, Sighting, SourceFrame
from dmcep.service.ledger import Ledger
from dmcep.service.store import Store
from dmcep.service.summary import summarize
from dmcep.service.verdicts import read_verdicts


@pytest.fixture(params=["1", "2", "3"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / request.param, tmp_path / request.param)


@pytest.mark.parametrize("backend", [*cpu_backends(), "tensorrt-simulated", "torch"])
def test_the_checkpoint_and_its_bundle_find_the_stored_boxes(stored, backend):
    bundle = Bundle(stored / "bundle")
    detector = Detector(
        stored / ("checkpoint.safetensors" if backend == "torch" else "bundle"), backend
    )
    (found,) = detector.detect_prepared(bundle.selftest_frames()[:1], floor=0.01)
    if backend == "torch":  # As every version computed them.
        assert found.scores[:3] == pytest.approx([0.022657, 0.018028, 0.017596], rel=1e-3)
        assert found.boxes[0] == pytest.approx([46.36, 43.97, 57.0, 54.17], abs=0.02)
    else:
        best = bundle.manifest.graphs[detector.backend.graph_key].expected[0][0]
        assert found.scores[0] == pytest.approx(best.score, rel=0.4)
    assert (len(detector.names), detector.spec.depth.kind) == (13, "uint16")
    other_unit = np.random.default_rng(0).uniform(1, 1.1, (64, 64)).astype(np.float32)
    with pytest.raises(DmcepError, match="units"):
        detector(np.zeros((64, 64), np.uint8), other_unit)


def test_the_baseline_keeps_its_records_and_their_reference(stored):
    old = json.loads((stored / "baseline.json").read_bytes())
    baseline = read_baseline(stored / "baseline.json")
    graph = "reference" if stored.name == "1" else "reference-int8"
    assert baseline.records[0].reference == Reference(graph, "onnxruntime")
    baseline.with_record(baseline.records[1]).write(stored / "baseline.json")
    new = json.loads((stored / "baseline.json").read_bytes())
    for now, then in zip(new["records"], old["records"], strict=True):
        assert now.keys() - then.keys() <= {"reference"}
        assert now.items() >= then.items()


def as_then(now, then):
    """Without the keys that later versions added."""
    if isinstance(then, list):
        return [as_then(*pair) for pair in zip(now, then, strict=True)]
    return {key: as_then(now[key], then[key]) for key in then} if isinstance(then, dict) else now


def test_the_run_is_reported_unchanged_and_can_go_on(stored, cli):
    run, before = stored / "run", (stored / "run/run.sqlite").read_bytes()
    assert cli("report", run, "--json", stored / "now.json")[0] == 0
    now, then = (json.loads((stored / name).read_bytes()) for name in ("now.json", "report.json"))
    assert (as_then(now, then), (run / "run.sqlite").read_bytes()) == (then, before)
    pictures = (run / "report.html").read_text().count("data:image/jpeg")
    assert pictures == 2 * len([*then["findings"], *then.get("unrecognised", [])]) > 0

    with closing((store := Store(run)).db):
        sighting = Sighting("tool", 0.9, (0.1, 0.4, 0.2, 0.5), None)
        ledger = Ledger(store, live=False)
        entry = ledger.admit(SourceFrame("000004", None, None, lambda: ("new", "new"), None))
        ledger.record(
            entry,
            Outcome("000004", None, "inspected", "", "new", width_px=640, sightings=(sighting,)),
        )
        store.commit()
    assert summarize(run).to_json()["findings"][-1]["chainage_m"] == pytest.approx(12_003.145)
    assert as_then(summarize(run).to_json()["findings"][:-1], then["findings"]) == then["findings"]
    assert [each.id for each in summarize(run).findings[:-1]] == [x["id"] for x in now["findings"]]
    assert summarize(run).to_json()["findings"][-1]["name"] == "tool"


def test_format_3_keeps_its_variants_its_calibrations_and_what_is_normal():
    home = Path(__file__).parent / "3"
    manifest = Bundle(home / "bundle").manifest
    assert list(manifest.variants) == ["int8-fp16", "int8-fp32", "fp16"]
    assert (manifest.normal.frames, manifest.normal.fasteners.regular) == (24, "fastener")
    assert load_checkpoint(home / "checkpoint.safetensors").int8.keys() == {"cpu", "tensorrt"}
    assert json.loads((home / "report.json").read_bytes())["fasteners"]["unrecognised"] == 1


def test_format_3_keeps_a_network_of_merged_streams_and_fewer_layers():
    home = Path(__file__).parent / "3"
    frames = Bundle(home / "bundle").selftest_frames()[:1]
    (found,) = Detector(home / "reshaped.safetensors", "torch").detect_prepared(frames, floor=0.001)
    assert found.scores[:3] == pytest.approx([0.021009, 0.017911, 0.017232], rel=1e-3)
    assert found.boxes[0] == pytest.approx([46.34, 43.87, 57.0, 54.03], abs=0.02)


def test_format_3_keeps_a_findings_id_and_its_verdict(tmp_path):
    home = Path(__file__).parent / "3"
    shutil.copy(home / "verdicts.sqlite", run := shutil.copytree(home / "run", tmp_path / "run"))
    first = summarize(run).findings[0]
    assert (first.id, read_verdicts(run)[first.id].name) == ("F-VBZKCLDBT2", "tool")


def test_an_old_calibration_serves_both_targets_with_tensorrts_first_layers_in_float(tmp_path):
    tensors, header = read_tensors(Path(__file__).parent / "2/checkpoint.safetensors")
    ranges = {"activations": {"neck.lateral3:in": 4.5}, "float_layers": ["head.sides.0.2"]}
    write_tensors(path := tmp_path / "m.safetensors", tensors, header | {"int8": ranges})
    cpu, tensorrt = (load_checkpoint(path).int8[target] for target in ("cpu", "tensorrt"))
    assert cpu.activations == tensorrt.activations == ranges["activations"]
    assert cpu.float_layers == ("head.sides.0.2",)
    first = {"backbones.image.stem.0", "backbones.depth.stem.0"}
    assert set(tensorrt.float_layers) == {"head.sides.0.2", *first}


def test_a_newer_format_is_refused_by_name(stored):
    tensors, header = read_tensors(checkpoint := stored / "checkpoint.safetensors")
    write_tensors(stored / "newer.safetensors", tensors, header | {"format": 4})
    (stored / "newer.safetensors").replace(checkpoint)
    for path in stored / "bundle/manifest.json", stored / "baseline.json":
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format": 4, "new": 1}))
    with closing(sqlite3.connect(stored / "run/run.sqlite")) as db:
        db.execute("PRAGMA user_version = 4")
    for name, opens in {
        "checkpoint.safetensors": Detector,
        "bundle": Detector,
        "baseline.json": read_baseline,
        "run": summarize,
    }.items():
        with pytest.raises(DmcepError, match=f"{name}.* has format 4, .* up to format 3"):
            opens(stored / name)
