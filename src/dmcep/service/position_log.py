"""Odometer and GNSS logs in CSV."""

import csv
import math
import re
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from dmcep.core.errors import DmcepError
from dmcep.core.files import read_limited

CHAINAGE, DISTANCE = "chainage_m", "distance_m"
_LARGEST_MB = 500
_KEYS = ("frame", "time_s", "time")
_EARTH_RADIUS_M = 6_371_008.8
_LEAST_MOVE_M = 2.0
"""Fixes wander while the car stands, and that must not add up to a distance."""


@dataclass(frozen=True)
class PositionLog:
    kind: str
    """What the rows hold, such as `frame chainage_m`."""
    rows: np.ndarray
    """Key and metres, N x 2, by rising key. Metres are NaN where the place is in doubt."""
    set_aside: dict[str, int] = field(default_factory=dict)
    """How many rows were not believed, by cause."""
    doubts: list[str] = field(default_factory=list)
    """Why places are absent, in sentences for alarms."""


def load_position_log(path: Path, growing: bool = False) -> PositionLog:
    """Read a log. Of one that is `growing`, the last line counts only once it has ended."""
    kind, rows = read_position_log(path)
    if growing and not path.read_bytes().endswith((b"\n", b"\r")):
        rows = rows[:-1]
    return PositionLog(kind, np.array(rows, float).reshape(-1, 2))


def read_position_log(path: Path) -> tuple[str, list[tuple[float, float]]]:
    """What the log holds, such as `frame chainage_m`, and its rows of key and metres."""
    lines = read_limited(path, _LARGEST_MB).decode("utf-8-sig", "replace").splitlines()
    start, delimiter, columns = _header(lines, path)
    key = next(name for name in _KEYS if name in columns)
    wanted = next(([x] for x in (CHAINAGE, DISTANCE) if x in columns), ["latitude", "longitude"])
    rows: list[list[float]] = []
    for number, cells in enumerate(csv.reader(lines[start + 1 :], delimiter=delimiter), start + 2):
        if any(cell.strip() for cell in cells):
            rows.append(_row(cells, columns, [key, *wanted], f"{path}, line {number}"))
            if len(rows) > 1 and rows[-1][0] <= rows[-2][0]:
                if rows[-1] != rows[-2]:
                    raise DmcepError(
                        f"{path}, line {number}: `{key}` does not rise. Sort the rows."
                    )
                rows.pop()
    kind = f"{'frame' if key == 'frame' else 'time'} {CHAINAGE if CHAINAGE in wanted else DISTANCE}"
    return kind, _travelled(rows) if len(wanted) == 2 else [(key, x) for key, x in rows]


def _header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    for index, line in enumerate(lines[:10]):
        for delimiter in ";\t,":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            columns = ["_".join(re.findall(r"[a-z]+", cell.lower())) for cell in cells]
            placed = {CHAINAGE, DISTANCE} & {*columns} or {"latitude", "longitude"} <= {*columns}
            if placed and {*_KEYS} & {*columns}:
                return index, delimiter, columns
    raise DmcepError(
        f"{path} has no header that dmcep knows. Name one column `frame`, `time_s` or `time`, and "
        f"another `{CHAINAGE}` or `{DISTANCE}`, or two `latitude` and `longitude`."
    )


def _row(cells: list[str], columns: list[str], names: list[str], where: str) -> list[float]:
    try:
        if len([*cells, *[""] * len(columns)][len(columns)].strip()):
            raise ValueError("more cells than the header")
        values = [_number(cells[columns.index(name)].strip(), name) for name in names]
        if all(map(math.isfinite, values)):
            return values
    except (ValueError, IndexError):
        pass
    raise DmcepError(
        f"{where}: {' '.join(cells)[:60]!r} does not give {', '.join(names)}. "
        "Write plain numbers, with no units or separators, and times as 2027-01-31T14:05:00."
    )


def _number(cell: str, column: str) -> float:
    if column == "time" and ":" in cell:
        moment = datetime.fromisoformat(cell.replace("Z", "+00:00"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
    return float(cell.replace(",", "."))


def _travelled(fixes: list[list[float]]) -> list[tuple[float, float]]:
    rows, total_m, anchor = [], 0.0, fixes[:1]
    for fix in fixes:
        (_, *before), (key, *here) = anchor[0], fix
        north, east = (math.radians(b - a) for a, b in zip(before, here, strict=True))
        moved_m = _EARTH_RADIUS_M * math.hypot(north, east * math.cos(math.radians(here[0])))
        rows.append((key, total_m + moved_m))
        if moved_m >= _LEAST_MOVE_M:
            total_m, anchor = total_m + moved_m, [fix]
    return rows
