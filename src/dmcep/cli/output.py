"""Printing. Results go to standard output, and progress to standard error."""

import json
import logging
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited, write_json
from dmcep.core.table import Table

_LOG_WIDTH = 150
_LARGEST_RESULT_MB = 1000
_RESULT_KEYS = (
    "backend frames",  # detect
    "map50 map50_95 images classes",  # eval
    "doubts",  # import
    "best epochs",  # train
    "format target steps result",  # compress
    "format hardware models",  # bench
    "format device modules_ms",  # profile
    "passed checks",  # gate
    "device backend overall classes",  # gate --update
    "frames gaps alarms",  # report and status
    "name works detail",  # each entry of doctor's
    "images paired hole_share",  # each split of check's
)
"""Keys that a JSON result always has. A baseline, a manifest or a label file has no such set."""
_PAGE_MARKS = '<meta name="generator" content="dmcep">', 'width"><link rel="icon" href="data:,">'


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar swaps the stream to keep lines above itself.
        print(self.format(record), file=sys.stderr, flush=True)


def show_log(level: int) -> None:
    logger = logging.getLogger("dmcep")
    logger.handlers, logger.propagate = [_StandardError()], False
    logger.setLevel(level)


def print_table(table: Table) -> None:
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
    """Refuse, before the work, an output that would replace anything but an earlier result."""
    if not path or not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_dir() or path.suffix.lower() != suffix:
        raise DmcepError(f"{path} exists and is not a {suffix} file. Choose another name.")
    with suppress(ValueError, TypeError, AttributeError, SyntaxError, RecursionError):
        if _is_result(read_limited(path, _LARGEST_RESULT_MB).decode("utf-8-sig"), suffix):
            return
    raise DmcepError(
        f"{path} is not such a result of dmcep, and stays as it is. Remove it, or choose "
        "another name."
    )


def _is_result(text: str, suffix: str) -> bool:
    if suffix == ".json":
        content = json.loads(text)
        entries = content if isinstance(content, list) else [*content.values()]
        return any(
            group and all(isinstance(x, dict) and x.keys() >= {*keys.split()} for x in group)
            for keys in _RESULT_KEYS
            for group in ([content], entries)
        )
    if suffix == ".geojson":
        return bool(json.loads(text).get("generator") == "dmcep")
    if suffix == ".xml":
        from xml.etree import ElementTree

        cases = ElementTree.fromstring(text).iter("testcase")
        return {case.get("classname") for case in cases} == {"dmcep.gate"}
    first, *rest = text.splitlines()
    if suffix == ".md":
        return first.startswith("## The gate ") and all(x[:1] in ("", "|") for x in rest)
    if suffix == ".csv":
        return {*first.split(",")} >= {"chainage_m", "class", "score", "frame", "evidence"}
    return any(mark in text for mark in _PAGE_MARKS)


def save_json(path: Path | None, figures: Any) -> None:
    if path:
        write_json(path, figures)
