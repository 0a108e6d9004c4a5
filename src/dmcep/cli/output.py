"""Printing. Results go to standard output, and progress to standard error."""

import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmcep.core.errors import DmcepError
from dmcep.core.files import write_json

if TYPE_CHECKING:
    from dmcep.core.table import Table

_LOG_WIDTH = 150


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
    """Refuse, before the work, an output that would replace a file of another kind."""
    if path and path.exists() and (path.is_dir() or path.suffix.lower() != suffix):
        raise DmcepError(f"{path} exists and is not a {suffix} file. Choose another name.")


def save_json(path: Path | None, figures: Any) -> None:
    if path:
        write_json(path, figures)
