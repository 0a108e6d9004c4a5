"""What a person decided about each finding of a run.

Verdicts have a database of their own, because a running service holds the run's for writing.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Literal

from dmcep.core.errors import DmcepError

FILE = "verdicts.sqlite"
_SCHEMA = """CREATE TABLE IF NOT EXISTS verdicts (
    finding TEXT NOT NULL, verdict TEXT, name TEXT, note TEXT NOT NULL, time_s REAL NOT NULL)"""


@dataclass(frozen=True)
class Verdict:
    verdict: Literal["confirmed", "rejected", "relabelled"] | None
    """None if the finding is still open: it has only a note, or its verdict was taken back."""
    name: str | None = None
    """The class of a relabelled finding."""
    note: str = ""
    time_s: float = field(default_factory=time.time)


def read_verdicts(run: Path) -> dict[str, Verdict]:
    """The latest verdict of each finding that has one, by the finding's id."""
    if not (run / FILE).exists():
        return {}
    with _opened(run) as db:
        rows = db.execute("SELECT * FROM verdicts ORDER BY rowid")
        return {finding: Verdict(*rest) for finding, *rest in rows}


def verdict_of(verdicts: Mapping[str, Verdict], ids: Iterable[str]) -> Verdict | None:
    """The latest under any of a finding's ids. It has several once findings have been merged."""
    return max((verdicts[x] for x in ids if x in verdicts), key=lambda x: x.time_s, default=None)


def save_verdicts(run: Path, verdicts: Mapping[str, Verdict]) -> None:
    """Earlier verdicts stay in the table, as the history of the review."""
    rows = ((finding, *astuple(verdict)) for finding, verdict in verdicts.items())
    with _opened(run) as db, db:
        db.executemany("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)", rows)


@contextmanager
def _opened(run: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(run / FILE)) as db:
            db.execute(_SCHEMA)
            yield db
    except sqlite3.Error as error:
        raise DmcepError(
            f"{run / FILE} cannot be used ({error}). Check the free space and the permissions."
        ) from error
