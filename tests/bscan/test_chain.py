import csv
import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from dmcep import Detector
from dmcep.compress.costs import COST_MODELS
from dmcep.compress.passes.channels import with_fewer_channels
from dmcep.data.dataset import open_dataset
from dmcep.data.frames import FrameSet
from dmcep.data.synth import bscan, reflectors
from dmcep.data.synth.line import write_strip
from dmcep.data.synth.write import write_bscan_set
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.counting import gflops
from dmcep.runtime.pipeline import Pipeline
from dmcep.service.settings import PositionSettings, RunSettings
from dmcep.service.summary import summarize
from dmcep.train.recipe import Schedule
from dmcep.workflows.demo import BSCAN_CHECKPOINT
from dmcep.workflows.evaluation import evaluate_split
from dmcep.workflows.running import run_service


def strip_with(instrument, reflector, x, width, uncoupled=slice(0)):
    probes, rng = np.zeros((instrument.height, width), np.uint8), np.random.default_rng(0)
    bscan._draw_bottom_echo(probes, rng)
    bscan._draw(probes, reflector, x, rng)
    probes[:, uncoupled] = 0
    return bscan._picture(probes, instrument)


def recorded(folder, pieces):
    (folder / "images").mkdir(parents=True)
    for number, piece in enumerate(pieces):
        cv2.imwrite(str(folder / f"images/{number}.png"), piece)
    return str(folder)


def test_the_int8_bundle_reaches_the_papers_figures(bscan_bundle, scans):
    scores = evaluate_split(Detector(bscan_bundle), scans, "test").overall
    assert (scores.map50 > 0.96, scores.precision > 0.933, scores.recall > 0.916) == (True,) * 3


@pytest.mark.parametrize(
    ("make", "zone"),
    [
        (reflectors.head_crack, "head"),
        (reflectors.cracked_hole, "web"),
        (reflectors.base_crack, "base"),
    ],
)
def test_a_defect_is_reported_once_wherever_it_lies_on_a_seam(bscan_bundle, instrument, make, zone):
    detector, defect = Detector(bscan_bundle), make(np.random.default_rng(2))
    middle = bscan._box(defect)[::2].mean()
    for x in range(980, 1400, 15):  # Two tiles share the columns from 1055 to 1325.
        found = detector(strip_with(instrument, defect, x, 2380))
        assert [detector.names[kind] for kind in found.classes] == [defect.defect]
        assert found.boxes[0, ::2].mean() == pytest.approx(x + middle, abs=8)
        assert found.notes(0) == {"zone": zone, "side": defect.side}


def test_work_grows_with_a_strips_length_and_a_short_one_is_not_stretched(
    bscan_bundle, instrument, monkeypatch
):
    detector, calls, detect = Detector(bscan_bundle), [], Pipeline.detect_prepared
    monkeypatch.setattr(Pipeline, "detect_prepared", lambda *x: calls.append(1) or detect(*x))
    defect = reflectors.web_crack(np.random.default_rng(1))
    for width, tiles in (400, 1), (1325, 1), (4505, 4), (42665, 40):
        calls.clear()
        (box,) = detector(strip_with(instrument, defect, width - 200, width)).boxes
        np.testing.assert_allclose(box, bscan._box(defect) + (width - 200, 0) * 2, atol=8)
        assert len(calls) == tiles


def test_a_recording_lists_each_defect_once_at_its_chainage(cli, bscan_bundle, tmp_path, browse):
    run = tmp_path / "run"
    write_strip(source := tmp_path / "strip", 40, seed=5)
    (config := tmp_path / "run.yaml").write_text("position: {start_m: 500, direction: decreasing}")
    assert (
        cli(
            "run",
            bscan_bundle,
            "--source",
            source,
            "--out",
            run,
            "--config",
            config,
        )[0]
        == 0
    )
    assert cli("report", run, "--csv", tmp_path / "found.csv")[0] == 0
    found, truth = (
        list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        for path in (tmp_path / "found.csv", source / "truth.csv")
    )
    hits = [
        [
            x
            for x in found
            if x["class"] == each["class"]
            and abs(500 - float(x["chainage_m"]) - float(each["chainage_m"])) < 0.02
        ]
        for each in truth
    ]
    assert [len(each) for each in hits] == [1] * len(truth)
    assert len(found) <= len(truth) + 2
    assert [x["side"] for (x,) in hits] == [each["side"] for each in truth]
    assert {x["zone"] for x in found if x["class"] == "bolt_hole"} == {"web"}
    page = browse(run / "report.html")
    assert page.locator("figure img").count() == len(found)
    assert page.locator("figcaption", has_text=" crack").count() == sum(
        bool(x["side"]) for x in found
    )


def test_a_defect_and_lost_coupling_between_two_files_count_once(
    bscan_bundle, instrument, tmp_path
):
    defect = reflectors.cracked_hole(np.random.default_rng(2))
    image = strip_with(instrument, defect, 1325, 6000, uncoupled=slice(2900, 3300))
    source = recorded(tmp_path / "source", np.split(image, [1325, 3000], 1))
    run_service(
        bscan_bundle, source, tmp_path / "run", RunSettings(position=PositionSettings(start_m=10))
    )
    figures = summarize(tmp_path / "run").to_json()
    ((finding,), (gap,)) = figures["findings"], figures["gaps"]
    assert (finding["name"], finding["side"]) == ("bolt_hole", defect.side)
    assert finding["chainage_m"] == pytest.approx(12.65, abs=0.06)
    assert (gap["from_m"], gap["to_m"]) == pytest.approx((15.8, 16.6), abs=0.03)
    assert (figures["position"]["from_m"], figures["position"]["to_m"]) == (10, 22)


@pytest.mark.parametrize(
    ("cuts", "chainage_m"), [([1000, 2000, 3000], 7.0), ([900, 2000, 3000], None)]
)
def test_chainage_goes_on_past_a_broken_file_only_if_its_length_is_sure(
    bscan_bundle, instrument, tmp_path, cuts, chainage_m
):
    image = strip_with(instrument, reflectors.base_crack(np.random.default_rng(2)), 3500, 3800)
    pieces = np.split(image, cuts, 1)
    source = recorded(tmp_path / "source", [*pieces[:2], 255 - pieces[2], pieces[3]])
    run_service(bscan_bundle, source, tmp_path / "run", RunSettings())
    figures = summarize(tmp_path / "run").to_json()
    assert figures["frames"]["fates"] == {"inspected": 3, "unreadable": 1}
    assert figures["findings"][0]["chainage_m"] == pytest.approx(chainage_m, abs=0.05)
    assert ("position" in [each["kind"] for each in figures["alarms"]]) == (chainage_m is None)


def test_a_pruned_c2f_network_reloads_and_still_detects(scans, tmp_path):
    model = load_checkpoint(BSCAN_CHECKPOINT)
    frames = FrameSet(scans, "train", model.spec.input)
    thin = with_fewer_channels(
        model, 0.85, COST_MODELS["cpu"], frames, replace(Schedule(), batch=8)
    )
    save_checkpoint(thin, tmp_path / "thin.safetensors")
    assert gflops(thin) < 0.9 * gflops(model)
    assert evaluate_split(Detector(tmp_path / "thin.safetensors"), scans, "val").overall.map50 > 0.9


def test_transfer_compress_gate_and_bench_in_a_row(cli, tmp_path):
    write_bscan_set(tmp_path / "data", {"train": 16, "val": 12, "test": 12}, seed=404)
    scans = open_dataset(tmp_path / "data")
    (recipe := tmp_path / "r.yaml").write_text(
        "schedule: {steps_per_epoch: 2, batch: 2, learning_rate: 1e-5}"
    )
    data, run, small = ("--data", scans.source), tmp_path / "run", tmp_path / "small"
    assert cli("check", scans.source)[0] == 0
    assert (
        cli(
            "train",
            *data,
            "--out",
            run,
            "--init",
            BSCAN_CHECKPOINT,
            "--recipe",
            recipe,
            "--epochs",
            1,
        )[0]
        == 0
    )
    recipe.write_text(
        "{rounds: 0, free_channels: false, calibration_frames: 16, degraded_frames: 4, target: cpu,"
        " qat: {epochs: 1, steps_per_epoch: 2, batch: 2}}"
    )
    assert (
        cli(
            "compress",
            run / "best.safetensors",
            *data,
            "--out",
            small,
            "--recipe",
            recipe,
            "--max-drop",
            8,
        )[0]
        == 0
    )
    result = json.loads((small / "ladder.json").read_bytes())["result"]
    assert (result["compressed"]["map50"] > 0.9, [*result["degraded"]]) == (
        True,
        ["weak_echoes", "clutter"],
    )
    gate = "gate", small / "bundle", *data, "--baseline", tmp_path / "baseline.json", "--no-speed"
    assert [cli(*gate, "--update")[0], cli(*gate)[0]] == [0, 0]
    assert cli("bench", small / "bundle", *data, "--seconds", 0.01, "--batch", 1)[0] == 0
