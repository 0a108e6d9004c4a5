"""GNSS logs in NMEA 0183 and GPX."""

import math
import re
from datetime import date, timezone
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dmcep.core.config import decoded_text
from dmcep.core.errors import DmcepError
from dmcep.service.position.logs.text import FIXES, POOREST_HDOP, Fault, Readings, parse_in_blocks

SENTENCE = re.compile(r"\$[A-OQ-Z][A-Z](?:RMC|GGA|GLL|GNS|ZDA),[^$*\r\n]*(?:\*[0-9A-Fa-f]{2})?")
_POINT = re.compile(r"<trkpt\b[^<>]*/>|<trkpt\b(?:[^<]|<(?!/?trkpt\b))*</trkpt\s*>")
_EXTENSIONS = re.compile(r"<extensions\b[^<>]*/>|<extensions\b.*?</extensions>", re.DOTALL)
_DAY_S = 86_400


def read_nmea(content: bytes, path: Path, growing: bool) -> Readings:
    # NMEA is ASCII. Line noise and a receiver's binary messages may lie between its sentences.
    text = content.decode("latin-1")
    checked = any("*" in each for each in SENTENCE.findall(text[:20_000]))
    blocks = parse_in_blocks(text, "\n", partial(_sentences, checked=checked), ("nmea", checked))
    clock_s, day_s, longitudes, latitudes, faults = np.concatenate(blocks).T
    dated = np.flatnonzero(np.isfinite(day_s))
    if len(dated):
        last = dated[(np.searchsorted(dated, np.arange(len(day_s)), "right") - 1).clip(0)]
        since_s = (clock_s - clock_s[last] + _DAY_S / 2) % _DAY_S - _DAY_S / 2  # Over midnight too.
        times_s = np.round(day_s[last] + clock_s[last] + since_s, 3)
    elif np.count_nonzero(faults == Fault.NONE) > (100 if growing else 0):
        raise DmcepError(
            f"{path} gives times of day but no date. Set the receiver to send RMC or ZDA sentences."
        )
    else:
        times_s, faults = day_s, np.where(faults == Fault.NONE, Fault.EMPTY, faults)
    rows = np.flatnonzero(faults >= 0)
    # Several sentences tell of one fix, and it is as bad as the worst of them says.
    firsts = np.flatnonzero(np.diff(clock_s[rows], prepend=np.nan) != 0)
    worst = np.maximum.reduceat(faults[rows], firsts) if len(rows) else faults[rows]
    rows = rows[firsts]
    return Readings(True, FIXES, times_s[rows], (longitudes + 1j * latitudes)[rows], worst)


def _sentences(block: str, checked: bool) -> np.ndarray:
    import pynmea2

    rows = []
    for text in SENTENCE.findall(block):
        try:
            rows.append(_sentence(pynmea2.parse(text.strip(), check=checked)))
        except (ValueError, TypeError, AttributeError):  # pynmea2 leaves a bad field as text.
            rows.append((math.nan, math.nan, 0, 0, Fault.UNREADABLE))
    return np.array(rows, float).reshape(-1, 5)


def _sentence(sentence: Any) -> tuple[float, ...]:
    """Seconds of the day, the day's start, longitude, latitude, and a fault, or -1 for a date."""
    kind, at = sentence.sentence_type, sentence.timestamp
    if at is None:
        return math.nan, math.nan, 0, 0, -1 if kind == "ZDA" else Fault.NO_FIX
    clock_s = at.hour * 3600 + at.minute * 60 + at.second + at.microsecond / 1e6
    fault = -1 if kind == "ZDA" else _fault(sentence)
    day_s = math.nan
    if kind in ("RMC", "ZDA") and fault <= 0:  # Without a fix, a receiver's date may be 1980.
        day_s = (sentence.datestamp - date(1970, 1, 1)).days * _DAY_S
    place = (0, 0) if fault else (sentence.longitude, sentence.latitude)
    return clock_s, day_s, *place, fault


def _fault(sentence: Any) -> Fault:
    # Not `is_valid`: that refuses the navigational status V, which many receivers always send.
    if sentence.sentence_type == "GGA":
        fixed = sentence.gps_qual in (1, 2, 3, 4, 5, 9)
    elif sentence.sentence_type == "GNS":
        fixed = bool({*sentence.mode_indicator} & {*"ADFPR"})
    else:
        mode = sentence.mode_indicator if sentence.sentence_type == "RMC" else sentence.faa_mode
        fixed = sentence.status == "A" and mode not in ("E", "M", "N")
    if not (fixed and sentence.lat and sentence.lon and sentence.lat_dir and sentence.lon_dir):
        return Fault.NO_FIX
    poor = sentence.sentence_type == "GGA" and float(sentence.horizontal_dil or 0) > POOREST_HDOP
    return Fault.POOR_FIX if poor else Fault.NONE


def read_gpx(content: bytes, path: Path, growing: bool) -> Readings:
    """The whole track points, so that a file still open, or cut by a power failure, is read."""
    declared = re.match(rb"<\?xml[^>]*encoding=[\"']([\w-]+)", content)
    whole = content[: content.rfind(b">") + 1]
    try:
        text = decoded_text(whole, path, declared[1].decode() if declared else "UTF-8", zeros=True)
    except (LookupError, UnicodeError) as error:
        raise DmcepError(f"{path}, line 1: the text is not UTF-8. Save it as UTF-8.") from error
    text = re.sub(r"(?s)<!--.*?-->", "", text)
    blocks = parse_in_blocks(text, "</trkpt>", _points, "gpx")
    times_s, longitudes, latitudes, faults = np.concatenate(blocks).T
    if not np.isfinite(times_s).any() and (len(times_s) > 1 or not growing):
        raise DmcepError(
            f"{path} has no track points with a `<time>`. Export the recorded track, not a route."
        )
    return Readings(True, FIXES, times_s, longitudes + 1j * latitudes, faults)


def _points(block: str) -> np.ndarray:
    return np.array(_parsed_points(_POINT.findall(_EXTENSIONS.sub("", block)))).reshape(-1, 4)


def _parsed_points(points: list[str]) -> list[tuple[float, ...]]:
    import gpxpy
    from gpxpy.gpx import GPXException

    try:
        gpx = gpxpy.parse(f"<gpx><trk><trkseg>{''.join(points)}</trkseg></trk></gpx>")
    except (GPXException, ValueError):
        if len(points) == 1:
            return [(math.nan, 0, 0, Fault.UNREADABLE)]
        return [row for point in points for row in _parsed_points([point])]
    rows: list[tuple[float, ...]] = []
    for point in gpx.walk(only_points=True):
        at = point.time
        time_s = at.replace(tzinfo=at.tzinfo or timezone.utc).timestamp() if at else math.nan
        poor = point.source == "network" or (point.horizontal_dilution or 0) > POOREST_HDOP
        fault = Fault.NO_FIX if point.type_of_gpx_fix == "none" else Fault.POOR_FIX * poor
        rows.append((time_s, point.longitude, point.latitude, fault))
    return rows
