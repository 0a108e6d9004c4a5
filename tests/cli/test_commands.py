import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

from dmcep import Detector
from dmcep.workflows.demo import CHECKPOINT


def test_synth_check_train_export_and_eval_in_a_row(cli, tmp_path):
    data, run, recipe = tmp_path / "my track 轨道", tmp_path / "run", tmp_path / "r.yaml"
    recipe.write_text("{model: {width: 0.04}, size: 64, schedule: {batch: 4}}")
    assert cli("synth", "track", "--out", data, "--count", 10, "--seed", 1, "--size", 96)[0] == 0
    assert cli("check", data, "--json", tmp_path / "check.json")[0] == 0
    assert cli("train", "--data", data, "--out", run, "--recipe", recipe, "--epochs", 1)[0] == 0
    assert (
        cli("export", run / "best.safetensors", "--out", run / "b", "--precision", "fp16")[0] == 0
    )
    assert cli("eval", run / "b", "--data", data, "--json", tmp_path / "eval.json")[0] == 0
    checked, figures = (json.loads((tmp_path / f"{x}.json").read_text()) for x in ("check", "eval"))
    assert [split["images"] for split in checked.values()] == [8, 1, 1]
    assert figures.keys() >= {"map50", "map50_95", "precision", "recall", "images", "classes"}
    assert (figures["images"], len(figures["classes"])) == (1, 13)


def test_detect_writes_what_the_api_finds(cli, lean_bundle, dataset, tmp_path):
    outputs = "--json", tmp_path / "found.json", "--draw", tmp_path / "drawn"
    assert cli("detect", lean_bundle, dataset.source.parent / "images/test", *outputs)[0] == 0
    frames, sample = (
        json.loads((tmp_path / "found.json").read_text())["frames"],
        dataset.samples("test")[2],
    )
    found = Detector(lean_bundle)(*sample.read(with_depth=True))
    assert len(found)
    np.testing.assert_allclose(
        [each["box"] for each in frames[2]["detections"]], found.boxes, atol=0.01
    )
    assert len(frames) == len(list((tmp_path / "drawn").glob("*.jpg"))) == 8

    script = Path(__file__).parents[2] / "runtime/embed.py"
    lines = subprocess.check_output(
        [sys.executable, script, lean_bundle, sample.image, sample.depth]
    )
    assert len(lines.splitlines()) == len(found)


def test_bench_gives_both_rates_beside_accuracy(
    cli, lean_fp32_bundle, lean_bundle, dataset, tmp_path
):
    options = (
        "--data",
        dataset.source,
        "--split",
        "test",
        "--seconds",
        0.01,
        "--json",
        tmp_path / "b.json",
    )
    assert cli("bench", lean_fp32_bundle, lean_bundle, *options)[0] == 0
    for model in json.loads((tmp_path / "b.json").read_text())["models"]:
        assert model["map50"] > 0.8
        assert model["run_fps"] > 0
        assert model["network_fps"] == 1000 / model["stages"]["network"]["p50_ms"]
        assert model["end_to_end_fps"] == 1000 / model["stages"]["end_to_end"]["p50_ms"]


def test_doctor_self_tests_a_bundle_and_gives_remedies(cli, lean_bundle, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    status, printed, _ = cli("doctor", lean_bundle)
    lines = {line.split()[0]: line for line in printed.splitlines()}
    assert status == 0
    assert "self-test passed" in lines["onnxruntime"]
    assert 'pip install ".[openvino]"' in lines["openvino"]


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


DAMAGE = {
    "images/val/000020.jpg": truncate,
    "images/val/000021.jpg": lambda path: path.write_bytes(b""),
    "depth/val/000020.png": Path.unlink,
    "depth/val/000021.png": truncate,
    "depth/val/000022.png": lambda path: cv2.imwrite(str(path), np.ones((400, 400), np.uint8)),
    "labels/val/000020.txt": lambda path: path.write_text("13 0.5 0.5 0.1 0.1"),
}


@pytest.mark.parametrize("command", ["check", "train", "compress", "export", "eval", "detect"])
@pytest.mark.parametrize("name", DAMAGE)
def test_a_bad_file_gets_one_line_and_no_output(
    cli, lean_bundle, small_dataset, tmp_path, name, command
):
    data_copy = shutil.copytree(small_dataset.source.parent, tmp_path / "data")
    DAMAGE[name](data_copy / name)
    out, data = tmp_path / "out", ("--data", data_copy)
    status, _, error = cli(
        command,
        *{
            "check": (data_copy,),
            "train": (*data, "--out", out),
            "compress": (CHECKPOINT, *data, "--out", out),
            "export": (CHECKPOINT, *data, "--out", out),
            "eval": (lean_bundle, *data, "--json", out),
            "detect": (lean_bundle, data_copy / "images/val", "--draw", out),
        }[command],
    )
    if command == "detect" and name.startswith("labels"):
        assert status == 0
        return
    assert (status, len(error.splitlines())) == (2, 1)
    assert name in error
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("kind", ["truncated", "pickle", "absent"])
def test_a_bad_checkpoint_gets_one_line(cli, tmp_path, kind):
    path = tmp_path / "model.safetensors"
    if kind == "truncated":
        path.write_bytes(CHECKPOINT.read_bytes()[:5_000_000])
    elif kind == "pickle":
        torch.save({"weight": torch.ones(3)}, path)
    status, _, error = cli("export", path, "--out", tmp_path / "out")
    assert (status, len(error.splitlines())) == (2, 1)
    assert str(path) in error
    assert not (tmp_path / "out").exists()


def test_classes_in_another_order_are_an_error_not_a_low_score(cli, lean_bundle, data_copy):
    description = data_copy / "data.yaml"
    description.write_text(
        description.read_text().replace("- fastener\n- washer_miss", "- washer_miss\n- fastener")
    )
    status, _, error = cli("eval", lean_bundle, "--data", data_copy)
    assert status == 2
    assert "lists the classes" in error


def test_int8_is_never_calibrated_on_made_up_frames(cli, tmp_path):
    status, _, error = cli("export", CHECKPOINT, "--out", tmp_path / "b", "--precision", "int8")
    assert status == 2
    assert "--data" in error
