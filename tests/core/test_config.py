from pathlib import Path

import pytest

from dmcep.compress.recipe import CompressRecipe
from dmcep.core.config import load_settings, parse, read_yaml
from dmcep.core.errors import DmcepError
from dmcep.importing.spec import ImportSpec
from dmcep.runtime.backends.tensorrt.build import BuildSettings
from dmcep.service.settings import RunSettings
from dmcep.tasks.bscan.task import BscanTask
from dmcep.train.recipe import Recipe, default_recipe

ROOT = Path(__file__).parents[2]
KINDS = {
    "train": Recipe,
    "compress": CompressRecipe,
    "export": BuildSettings,
    "runtime": RunSettings,
}


@pytest.mark.parametrize(
    "path",
    sorted(path for folder in KINDS for path in (ROOT / folder).rglob("*.yaml")),
    ids=lambda path: path.stem,
)
def test_every_shipped_file_loads_and_changes_something(path):
    kind = KINDS[path.relative_to(ROOT).parts[0]]
    if path.stem == "import-example":
        assert parse(ImportSpec, read_yaml(path), path).depth.scale == 1 / 20000
    else:
        defaults = default_recipe(BscanTask) if "bscan" in path.stem else kind()
        assert load_settings(kind, path, defaults) != defaults


def test_a_section_keeps_the_defaults_that_it_does_not_state(tmp_path):
    (path := tmp_path / "r.yaml").write_text("recovery: {learning_rate: 1e-4, augment: {scale: 0}}")
    recovery = load_settings(CompressRecipe, path).recovery
    assert (recovery.learning_rate, recovery.augment.scale) == (0.0001, 0)
    assert (recovery.steps_per_epoch, recovery.augment.degraded) == (25, 0.08)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("schedule: {epoch: 3}", "`schedule.epoch` is not a setting. Did you mean `epochs`"),
        ("schedule: {epochs: many}", "a whole number"),
        ("schedule: {epochs: 0}", "at least 1"),
        ("schedule: {learning_rate: .nan}", "at least 0"),
        ("model: {fusion: sum}", "dwmff, concat"),
        ("size: [1", "not valid YAML"),
        ("- 1", "holds no settings"),
        ("size: 64\nsize: 96", "line 2: `size` is a duplicate key"),
        ("panes:\n- {x: 0, y: 0}\n- {x: 0, x: 9}", "line 3: `x` is a duplicate key"),
    ],
)
def test_a_mistake_names_the_file_and_the_remedy(tmp_path, text, message):
    (path := tmp_path / "r.yaml").write_text(text)
    with pytest.raises(DmcepError, match=rf"r\.yaml.*{message}"):
        load_settings(Recipe, path)
