import json
from pathlib import Path

import pytest

import dmcep
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.config import load_settings
from dmcep.core.recipes import find_recipe, packaged_recipes
from dmcep.model.checkpoint import load_checkpoint, read_tensors
from dmcep.train.recipe import Recipe

ROOT = Path(__file__).parents[2]


def test_options_override_a_recipe_that_is_found_by_name(dataset, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    options = "--imgsz", 64, "--batch", 2, "--epochs", 1, "--minutes", 1e-6, "--json", "run.json"
    data = "--data", dataset.source, "--init", ROOT / "tests/formats/2/checkpoint.safetensors"
    assert cli("train", *data, "--out", "run", "--recipe", "few-frames", *options)[0] == 0
    assert load_checkpoint(Path("run/best.safetensors")).spec.input.width == 64
    identity = read_tensors(Path("run/resume.safetensors"))[1]["identity"]
    schedule = json.loads(identity["recipe or --epochs"])["schedule"]
    assert (schedule["batch"], schedule["epochs"], schedule["augment"]["light"]) == (2, 1, 0.4)
    assert json.loads(Path("run.json").read_text())["best"]["epoch"] == 1


def test_a_file_wins_over_a_name_and_a_folder_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("thorough").mkdir()
    Path("cpu").touch()
    assert find_recipe("compress", "thorough") == ROOT / "compress/thorough.yaml"
    assert find_recipe("compress", "cpu") == Path("cpu")
    assert find_recipe("train", "ablations/1-gray") == ROOT / "train/ablations/1-gray.yaml"
    for missing in "thorough.yaml", "thorogh", "paper":
        with pytest.raises(dmcep.DmcepError, match=f"{missing} is not .* one of: cpu, .*thorough"):
            find_recipe("compress", missing)


@pytest.mark.parametrize(("stage", "kind"), [("train", Recipe), ("compress", CompressRecipe)])
def test_every_packaged_recipe_loads_and_differs_from_the_defaults(stage, kind):
    recipes = [load_settings(kind, path) for path in packaged_recipes(stage).values()]
    assert sum(each != kind() for each in recipes) >= len(recipes) - 1 > 0  # One ablation is it.


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"imgsz": 10}, "`size` is 10"),
        ({"batch": 0}, "`batch` is 0"),
        ({"epochs": "three"}, "whole number"),
        ({"minutes": 0}, "time limit is 0"),
        ({"minutes": float("nan")}, "time limit is nan"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(dataset, tmp_path, options, cause):
    with pytest.raises(dmcep.DmcepError, match=cause):
        dmcep.api.train(dataset.source, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_evaluate_gives_the_commands_figures(lean_bundle, dataset, tmp_path, cli):
    options = "--data", dataset.source, "--split", "test", "--json", tmp_path / "eval.json"
    assert cli("eval", lean_bundle, *options)[0] == 0
    scores = dmcep.api.evaluate(str(lean_bundle), str(dataset.source), "test").overall
    assert 0.3 < scores.map50_95 == json.loads((tmp_path / "eval.json").read_text())["map50_95"]
