"""Finds a recipe by its path, or by the name of one that ships with dmcep."""

from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Literal

from dmcep.core.errors import DmcepError

Stage = Literal["train", "compress", "export"]
_PACKAGE = Path(__file__).parents[1]


def packaged_recipes(stage: Stage) -> dict[str, Path]:
    """A wheel carries a copy of the recipe folders that a checkout has at its top."""
    home = _PACKAGE / "recipes" if (_PACKAGE / "recipes").is_dir() else _PACKAGE.parents[1]
    return {
        path.relative_to(home / stage).with_suffix("").as_posix(): path
        for path in sorted((home / stage).rglob("*.yaml"))
        if path.stem != "import-example"
    }


def find_recipe(stage: Stage, given: str | PathLike[str] | None) -> Path | None:
    """An existing file wins over a packaged recipe of that name. A folder does not."""
    if given is None:
        return None
    path, packaged = Path(given), packaged_recipes(stage)
    with suppress(PermissionError):  # The service's user may be started in someone else's home.
        if path.exists() and not path.is_dir():
            return path
    if path.as_posix() not in packaged:
        raise DmcepError(
            f"{path} is not a readable file, nor a recipe of dmcep. Give a YAML file, or one of: "
            f"{', '.join(packaged)}."
        )
    return packaged[path.as_posix()]
