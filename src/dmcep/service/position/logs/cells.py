"""Numbers and times, as loggers and spreadsheets write them. What is unclear is a ValueError."""

import math
import re
from collections.abc import Iterable
from datetime import datetime

_NOTHING = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "nil"}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"[T _]*(?P<hour>\d\d?):?(?P<minute>\d\d):?(?P<second>\d\d(?:[.,]\d+)?) ?(?P<half>[AP]M)? ?"
    r"(?:Z|UTC|GMT)? ?(?:(?P<sign>[+-])(?P<zone_h>\d\d?):?(?P<zone_min>\d\d)?)?"
)
_MOMENTS = [
    re.compile(day + _CLOCK, re.IGNORECASE)
    for day in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?!\d)",
        r"(?P<year>20\d\d)(?P<month>\d\d)(?P<day>\d\d)(?=[T _]?\d\d:?\d\d:?\d\d)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4}),?",
        rf"(?P<day>\d\d?)[- ](?P<month>{'|'.join(_MONTHS)})[a-z]*[- ](?P<year>\d{{4}}),?",
    )
]


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that some cell of a column proves, or "" if each could as well group thousands."""
    for cell in cells:
        found = re.fullmatch(r"\D*?(\d[\d.,' \xa0\u202f]*)([.,])(\d+)\D*", cell)
        grouping = found and len(found[3]) == 3 and re.fullmatch(r"[1-9]\d{0,2}", found[1])
        if found and not grouping and found[2] not in found[1]:
            return found[2]
    return ""


def number(cell: str, mark: str) -> float:
    """NaN for a cell that is empty or says so.

    `mark` is the column's decimal mark. Where none is proven it is "", or ";" in a file of
    semicolons, in which a comma is decimal and a point may group thousands.
    """
    if mark in (".", ""):
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.strip().lstrip("'").replace("\u2212", "-")
    if cell.lower() in _NOTHING:
        return math.nan
    mark = decimal_mark([cell]) or mark
    if mark in ("", ";"):
        if cell.count("." if mark else ",") == 1:
            raise ValueError("its separator may mark decimals or thousands")
        mark = "," if mark and cell.count(",") < 2 else "."
    # A plus sign parts kilometres from metres, as in 12+345.6.
    group = r"[' \xa0\u202f\u2019+" + ("." if mark == "," else ",") + "]"
    if re.fullmatch(rf"[+-]?\d{{1,4}}({group}\d{{3}})+([{mark}]\d*)?", cell):
        cell = re.sub(group, "", cell)
    return float(cell.replace(mark, "."))


def degrees(cell: str) -> float:
    """Decimal degrees or degrees, minutes and seconds, with a sign or a hemisphere's letter."""
    try:
        return float(cell)
    except ValueError:
        if cell.strip().lower() in _NOTHING:
            return math.nan
    sign = -1 if re.search("[-\u2212SW]", cell.upper()) else 1
    parts = re.split(
        "[\u00b0'\"\u2032\u2033 ]+", cell.upper().strip("NSEW+-\u2212\u00b0'\"\u2032\u2033 \xa0")
    )
    if len(parts) > 3:
        raise ValueError("it is no angle")
    return sign * sum(float(x.replace(",", ".")) / 60.0**i for i, x in enumerate(parts))


def seconds(cell: str, mark: str, unit_s: float | None = None) -> float:
    """Since 1970, UTC unless the cell states a zone. A number's size shows a unit not stated."""
    cell = cell.strip()
    if found := next(filter(None, (each.fullmatch(cell) for each in _MOMENTS)), None):
        hour = int(found["hour"])
        if found["half"]:
            hour = hour % 12 + 12 * (found["half"].upper() == "PM")
        month = found["month"].lower()
        month = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
        day = int(found["year"]), month, int(found["day"])
        since = datetime(*day, hour, int(found["minute"])) - datetime(1970, 1, 1)
        zone_s = int(found["zone_h"] or 0) * 3600 + int(found["zone_min"] or 0) * 60
        local_s = since.total_seconds() + float(found["second"].replace(",", "."))
        return local_s + (zone_s if found["sign"] == "-" else -zone_s)
    if re.fullmatch(r"\d[.,]\d{0,8}[eE]\+?(09|9|1\d)", cell):
        raise ValueError("a spreadsheet has rounded the time")
    if ":" in cell:
        raise ValueError("a time needs its date with the year first, and its seconds")
    value = number(cell, mark)
    if unit_s:
        return value / round(1 / unit_s)
    return value / (1e9 if value > 1e17 else 1e6 if value > 1e14 else 1e3 if value > 1e11 else 1)
