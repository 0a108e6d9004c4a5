"""Odometer and GNSS logs in CSV."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dmcep.core.config import decoded_text
from dmcep.core.errors import DmcepError
from dmcep.service.position.logs.cells import decimal_mark, degrees, number, seconds
from dmcep.service.position.logs.text import (
    CHAINAGE,
    DISTANCE,
    FIXES,
    POOREST_ACCURACY_M,
    POOREST_HDOP,
    Fault,
    Readings,
    parse_in_blocks,
)

_FILLERS = {"gps", "gnss", "wgs", "deg", "degrees", "decimal", "dd", "ddmm", "dddmm", "mmmm", "iso"}
_FILLERS |= {"utc", "unix", "epoch", "id", "no", "nr", "number", "index"}
_SYNONYMS = {
    word: meaning
    for meaning, words in {
        "time": "t timestamp time_stamp datetime date_time utc epoch unix unixtime",
        "latitude": "lat",
        "longitude": "lon lng long",
        "distance": "dist odometer odo",
        "m": "metres meters",
        "s": "sec seconds",
        "ms": "millis milliseconds",
        "fix": "quality fix_quality qual fix_type fix_valid valid has_fix",
        "status": "fix_status mode fix_mode",
        "accuracy": "accuracy_m hacc h_acc horizontal_accuracy",
        "ns": "n_s latitude_dir latitude_ns",
        "ew": "e_w longitude_dir longitude_ew",
    }.items()
    for word in words.split()
}
_KEYS = ("frame", "time_s", "time")
_UNITS_S = {"time_ms": 1e-3, "time_us": 1e-6, "time_ns": 1e-9}
_UNITS_M = {
    f"{quantity}_{unit}": metres
    for quantity in ("chainage", "distance")
    for unit, metres in (("m", 1), ("km", 1e3), ("mm", 1e-3))
}
_UNFIXED = {"v", "n", "-1", "false", "no", "none", "nofix", "no fix", "no_fix", "invalid", "void"}
_REMARK = re.compile("#|(total[es]?|sum(s|a|ma|me|mary)?)(?![a-z])", re.IGNORECASE)
_HEADER_LINES = 50


@dataclass(frozen=True)
class _Layout:
    delimiter: str
    columns: tuple[str, ...]
    wanted: tuple[str, ...]
    """The key's column, then that of the metres, or longitude and latitude."""
    marks: tuple[str, ...] = ()
    """The decimal mark of each wanted column."""

    def records(self, block: str) -> Iterator[tuple[int, list[str]]]:
        """Each row's line in `block`, from 1, and its cells."""
        reader = csv.reader(
            io.StringIO(block), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        try:
            return iter([(reader.line_num, cells) for cells in reader])
        except csv.Error:  # A quote left open must not swallow the lines after it.
            return enumerate((_cells(x, self.delimiter) for x in block.split("\n")), 1)

    def row(self, cells: list[str]) -> tuple[float, float, float, float, int] | None:
        """Key, metres, longitude, latitude and a fault. None for a line of words."""
        named = dict(zip(self.columns, cells, strict=False))
        texts = [named.get(name, "") for name in self.wanted]
        if not re.search(r"\d", "".join(texts)) or _REMARK.match(cells[0]):
            return None
        if "".join(cells[len(self.columns) :]).strip():
            raise ValueError("it has more cells than the header")
        if self.wanted[0] == "frame":
            key = number(texts[0], self.marks[0] or ".")
        else:
            dateless = "date" in named and re.match(r"\s*\d\d?:", texts[0])
            moment = f"{named['date'].strip()} {texts[0].strip()}" if dateless else texts[0]
            key = seconds(moment, self.marks[0], _UNITS_S.get(self.wanted[0]))
        if len(texts) == 2:
            unit = self.wanted[1].rpartition("_")[2]
            metres = number(texts[1].strip().removesuffix(unit), self.marks[1])
            fix = math.nan, math.nan
            if "latitude" in named and not _flagged(named):
                with suppress(ValueError):  # The odometer's reading holds without it.
                    fix = _fix(named)
            return key, metres * _UNITS_M[self.wanted[1]], *fix, Fault.NONE
        return key, 0, *_fix(named), _flagged(named) if len(named) > 3 else Fault.NONE

    def rows(self, block: str) -> np.ndarray:
        """The line before each `row`, and last a row that gives the block's lines."""
        rows: list[tuple[float, ...]] = []
        for line, cells in self.records(block):
            try:
                if row := self.row(cells):
                    rows.append((line, *row))
            except ValueError:
                rows.append((line, math.nan, 0, 0, 0, Fault.UNREADABLE))
        return np.array([*rows, (block.count("\n"), 0, 0, 0, 0, 0)])


def read_csv(content: bytes, path: Path) -> Readings:
    text = decoded_text(content, path, zeros=True)
    text = unicodedata.normalize("NFKC", text)  # Full-width digits and commas.
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if re.match("\0?([^\0]\0){4}", text):
        raise DmcepError(f"{path} is UTF-16, not UTF-8. Save it as UTF-8.")
    # A power cut leaves zero bytes where the end of a line was.
    text = text.replace("\0", "?")
    header_line, layout, body = _layout(text, path)
    blocks = parse_in_blocks(body, "\n", layout.rows, layout)
    lines, keys, metres, east, north, faults = np.concatenate([block[:-1] for block in blocks]).T
    starts = np.cumsum([header_line, *(block[-1, 0] for block in blocks[:-1])])
    lines = lines + np.repeat(starts, [len(block) - 1 for block in blocks])
    doubts = []
    if len(unreadable := lines[faults == Fault.UNREADABLE]) > min(1, len(lines) / 4):
        problem = _problem(layout, text, int(unreadable[0]), path)
        if len(unreadable) > len(lines) / 4:
            raise DmcepError(problem)
        doubts.append(f"{len(unreadable)} lines cannot be read. The first is {problem}")
    timed = layout.wanted[0] != "frame"
    days = keys[(keys > 36_526) & (keys < 73_050)]  # The years 2000 to 2100.
    if timed and len(days) > max(len(keys) / 2, 1) and np.ptp(days) < len(days) / 500:
        raise DmcepError(
            f"{path} gives times as a spreadsheet's count of days, such as {days[0]:.5f}. "
            "Format that column as 2027-01-31 14:05:00, and save it again."
        )
    if len(layout.wanted) == 2:
        quantity = CHAINAGE if layout.wanted[1].startswith("chainage") else DISTANCE
        readings = Readings(timed, quantity, keys, metres, faults, doubts)
        try:
            return replace(
                readings, fixes=_in_degrees(np.stack([east, north]), faults, lines, path)
            )
        except DmcepError as error:
            return replace(readings, doubts=[*doubts, f"Findings are not on the map. {error}"])
    fixes = _in_degrees(np.stack([east, north]), faults, lines, path)
    return Readings(timed, FIXES, keys, fixes, faults, doubts)


def _layout(text: str, path: Path) -> tuple[int, _Layout, str]:
    """The header's line number, what it says, and the text after it."""
    *head, _ = f"{text[:100_000]}\n".split("\n", _HEADER_LINES)
    for index, line in enumerate(head):
        for delimiter in ";\t,| ":
            names = [_column(cell) for cell in _cells(line, delimiter)]
            # Of two columns that mean the same, the first counts.
            columns = tuple("" if x in names[:i] else x for i, x in enumerate(names))
            key = [name for name in (*_KEYS, *_UNITS_S, "date") if name in columns][:1]
            fixes = ["longitude", "latitude"] * ({"longitude", "latitude"} <= {*columns})
            if key and (values := [name for name in _UNITS_M if name in columns][:1] or fixes):
                layout = _Layout(delimiter, columns, (*key, *values))
                body = text[sum(map(len, head[: index + 1])) + index + 1 :]
                return index + 1, replace(layout, marks=_marks(layout, body)), body
    raise DmcepError(
        f"{path} has no header that dmcep knows. Name one column `frame`, `time_s` or `time`, and "
        f"another `{CHAINAGE}` or `{DISTANCE}`, or two `latitude` and `longitude`."
    )


def _marks(layout: _Layout, body: str) -> tuple[str, ...]:
    sample = [cells for _, cells in layout.records("".join(body[:20_000].splitlines(True)[:100]))]
    columns = [
        [cells[at] for cells in sample if at < len(cells)]
        for at in map(layout.columns.index, layout.wanted)
    ]
    marks = [decimal_mark(cell for cell in column if ":" not in cell) for column in columns]
    if layout.wanted[0] == "frame" and not marks[0]:  # It is whole, so 1.005 is a thousand and 5.
        marks[0] = "," * any(re.search(r"\.(?!000)\d{3}", cell) for cell in columns[0])
    unproven = next(filter(None, marks), ";" * (layout.delimiter == ";"))
    return tuple(mark or unproven for mark in marks)


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])


def _column(cell: str) -> str:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", cell).lower())
    words = [word for word in words if word not in _FILLERS] or words[-1:]
    name = "_".join(_SYNONYMS.get(word, word) for word in words)
    return _SYNONYMS.get("_".join(words)) or _SYNONYMS.get(name, name)


def _fix(named: dict[str, str]) -> tuple[float, float]:
    east, north = degrees(named.get("longitude", "")), degrees(named.get("latitude", ""))
    return (
        -abs(east) if named.get("ew", "").strip() == "W" else east,
        -abs(north) if named.get("ns", "").strip() == "S" else north,
    )


def _flagged(named: dict[str, str]) -> Fault:
    fix, status = (named.get(name, "").strip().lower() for name in ("fix", "status"))
    # A status of 0 is a good fix in ROS, and so says nothing.
    if fix in _UNFIXED or fix in ("0", "0.0") or status in _UNFIXED:
        return Fault.NO_FIX
    for name, limit in ("hdop", POOREST_HDOP), ("accuracy", POOREST_ACCURACY_M):
        if (whole := re.match(r"\s*\d+", named.get(name, ""))) and int(whole[0]) > limit:
            return Fault.POOR_FIX
    return Fault.POOR_FIX if named.get("provider", "").strip() == "network" else Fault.NONE


def _problem(layout: _Layout, text: str, line_number: int, path: Path) -> str:
    line, cause = text.split("\n", line_number)[line_number - 1], ""
    try:
        layout.row(_cells(line, layout.delimiter))
    except ValueError as error:
        cause = f" ({error})"
    return (
        f"{path}, line {line_number}: {line[:60]!r} does not give {', '.join(layout.wanted)}"
        f"{cause[:90]}. Write plain numbers, and times as 2027-01-31T14:05:00."
    )


def _in_degrees(pairs: np.ndarray, faults: np.ndarray, lines: np.ndarray, path: Path) -> np.ndarray:
    """Longitudes over latitudes, as complex degrees, from decimal degrees or NMEA's ddmm.mmmm."""
    # 999 and the like stand for no fix.
    stated = (faults == Fault.NONE) & np.isfinite(pairs).all(0) & (pairs[0] != pairs[1])
    limits = np.array([[360], [90]])
    beyond = stated & (np.abs(pairs) > limits).any(0)
    if beyond.sum() > stated.sum() / 2:
        whole, minutes = np.divmod(np.abs(pairs), 100)
        # Within 2 degrees of 0,0 there is only sea, so such numbers are more likely swapped.
        fitting = (whole <= limits).all(0) & (minutes < 60).all(0) & (whole >= 2).any(0)
        if fitting[beyond].mean() < 0.9:
            row = np.argmax(beyond & ~fitting)
            raise DmcepError(
                f"{path}, line {lines[row]:.0f}: latitude {pairs[1, row]:.10g} and longitude "
                f"{pairs[0, row]:.10g} are neither degrees nor NMEA's ddmm.mmmm. Write decimal "
                "degrees, and check that the columns are not swapped."
            )
        pairs = np.sign(pairs) * (whole + minutes / 60)
    return np.ascontiguousarray(pairs.T).view(complex)[:, 0]
