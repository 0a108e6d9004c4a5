"""The findings as files for other programs: CSV and GeoJSON."""

import csv
import io
import json
import os
from pathlib import Path
from typing import Any

from dmcep.service.dates import frame_date
from dmcep.service.evidence import picture_files
from dmcep.service.results import Finding, Summary

_COLUMNS = (
    "chainage_m,class,score,frame,sightings,x1,y1,x2,y2,evidence,{}id,priority,in_a_row,line,date,"
    "camera,rail,rail_side,latitude,longitude,picture,run,change,previous_id,verdict,"
    "reviewed_class,reviewed_on,note"
)
_NOT_FLAT = "name", "box", "frame_inspected", "other_ids"
_FOR_THE_CREW = "field_check", "remedy"


def findings_csv(summary: Summary, run: Path) -> bytes:
    """The findings, the unrecognised fasteners, and an earlier trip's. Paths count from `run`."""
    file, listed = io.StringIO(), [*summary.listed, *(summary.earlier or ())]
    columns = _COLUMNS.format("zone,side," * any(x.zone for x in listed)).split(",")
    writer = csv.DictWriter(file, [*columns, *_FOR_THE_CREW], extrasaction="ignore")
    writer.writeheader()
    for each in listed:
        writer.writerow({key: _inert(value) for key, value in _record(each, run).items()})
    return file.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def findings_geojson(summary: Summary, run: Path) -> bytes:
    """As RFC 7946 has it. A finding whose place is unknown has no geometry, and is still listed."""
    features = [
        {
            "type": "Feature",
            "id": each.id,
            "geometry": None
            if each.latitude is None
            else {"type": "Point", "coordinates": [each.longitude, each.latitude]},
            "properties": _record(each, run),
        }
        for each in (*summary.listed, *(summary.earlier or ()))
    ]
    content = {"type": "FeatureCollection", "generator": "dmcep", "features": features}
    return json.dumps(content).encode()


def path_from(run: Path, finding: Finding, path: Path | str) -> str:
    """`path` counts from the finding's own run, which may be another."""
    return Path(path if finding.run == run else os.path.relpath(finding.run / path, run)).as_posix()


def _record(each: Finding, run: Path) -> dict[str, Any]:
    """Flat, as a table needs it."""
    stated, verdict = each.to_json(), each.verdict
    close_up = next(iter(picture_files(each.run, each.evidence)), None)
    return {
        "id": each.id,
        "class": each.name,
        "score": each.score,
        **{k: v for k, v in stated.items() if k not in _NOT_FLAT},
        **dict(zip(("x1", "y1", "x2", "y2"), each.box, strict=True)),
        "evidence": close_up and path_from(run, each, close_up),
        "picture": each.picture and path_from(run, each, each.picture),
        "run": str(each.run),
        "verdict": verdict and verdict.verdict,
        "reviewed_class": verdict and verdict.name,
        "reviewed_on": verdict and frame_date(verdict.time_s),
        "note": verdict and verdict.note,
    }


def _inert(value: object) -> object:
    """A spreadsheet would run such text as a formula."""
    formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if formula else value
