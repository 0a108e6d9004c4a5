"""Printing. Results go to standard output, and progress to standard error."""

import logging
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmcep.core.errors import DmcepError
from dmcep.core.files import write_json

if TYPE_CHECKING:
    from dmcep.core.table import Table

_LOG_WIDTH = 150
# How each kind of result begins. Baselines, manifests and users' own files begin otherwise.
_BEGINNINGS = {
    ".json": rb'\{\n  "(map50|backend|best|passed|doubts|device)": |\[\n  \{\n    "name": .*"works"'
    rb'|\{\n  "(train|frames)": \{\n    "(images|offered)": \d'
    rb'|\{\n  "format": \d+,\n  "(target|hardware|device)": ',
    ".html": rb'<!doctype html><html lang="en"><meta charset="utf-8">.*href="data:,"',
    ".xml": rb'.*<testsuite name="The gate ',
    ".md": rb"## The gate ",
    ".csv": rb"(\xef\xbb\xbf)?chainage_m,class,score,frame,",
}


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar swaps the stream to keep lines above itself.
        print(self.format(record), file=sys.stderr, flush=True)


def show_log(level: int) -> None:
    logger = logging.getLogger("dmcep")
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(level)


def print_table(table: "Table") -> None:
    import rich.box
    import rich.console
    import rich.table

    drawn = rich.table.Table(title=table.title, title_justify="left", box=rich.box.SIMPLE_HEAD)
    for index, name in enumerate(table.header):
        text = index in table.text_columns
        drawn.add_column(
            name, justify="left" if text else "right", no_wrap=not text, overflow="fold"
        )
    for row in table.rows:
        drawn.add_row(*row)
    width = None if sys.stdout.isatty() else _LOG_WIDTH
    rich.console.Console(markup=False, emoji=False, highlight=False, width=width).print(drawn)


def check_target(path: Path | None, suffix: str = ".json") -> None:
    """Refuse, before the work, an output that would replace a file that no command wrote so."""
    if not path or not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_dir() or path.suffix.lower() != suffix:
        raise DmcepError(f"{path} exists and is not a {suffix} file. Choose another name.")
    with path.open("rb") as file:
        if not re.match(_BEGINNINGS[suffix], file.read(1000), re.DOTALL):
            raise DmcepError(
                f"{path} is not such a result of dmcep, and stays as it is. Remove it, or choose "
                "another name."
            )


def save_json(path: Path | None, figures: Any) -> None:
    if path:
        write_json(path, figures)
