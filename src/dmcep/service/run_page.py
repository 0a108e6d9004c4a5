"""A run's summary for the crew, as one HTML page."""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dmcep.reports.chart import COLOURS, RED, Axis, Chart
from dmcep.reports.page import render
from dmcep.service.evidence import STREAMS, picture_files
from dmcep.service.exports import path_from
from dmcep.service.report import alarm_lines, gap_table, summary_lines
from dmcep.service.results import Finding, Summary
from dmcep.service.route_map import route_map

MOST_EMBEDDED, _MOST_UNRECOGNISED_EMBEDDED, _MOST_WIDE_EMBEDDED = 1500, 300, 400
_MOST_GAPS, _STRIP_BINS = 200, 200


def run_html(folder: Path, summary: Summary) -> str:
    """`folder` is where the page will lie."""
    sessions = (x for x in summary.sessions if x["id"] in summary.inspected_with)
    models = {(x["bundle"][:12], x["backend"], x["device"]) for x in sessions}
    listed, drawing = [*summary.listed, *(summary.earlier or ())], route_map(summary)
    close, wide = _embedded(listed)
    points = drawing.points(listed) if drawing else [None] * len(listed)
    cards = [
        _card(each) | {"at": at, "pictures": _pictures(folder, each, i in close, i in wide)}
        for i, (each, at) in enumerate(zip(listed, points, strict=True))
    ]
    return render(
        "run.html",
        name=", ".join(dict.fromkeys(each.run.resolve().name for each in summary.coverage)),
        summary=[_limits(summary), *summary_lines(summary), summary.position.method],
        alarms=alarm_lines(summary),
        route=drawing and {"strokes": drawing.strokes, "labels": drawing.labels},
        charts=[*_strip_charts(summary)],
        gaps=gap_table(summary.gaps, _MOST_GAPS),
        unrecognised=summary.unrecognised,
        cards=cards,
        all_embedded=len(wide) == len(listed),
        models=sorted(models),
    )


def _limits(summary: Summary) -> str:
    dates, position = summary.dates, summary.position
    parts = [f"Line {', '.join(summary.lines)}."] * bool(summary.lines)
    if position.from_m is not None:
        parts.append(f"From {position.from_m:.1f} m to {position.to_m:.1f} m.")
    if dates:
        parts.append(f"Inspected on {' to '.join(dict.fromkeys((dates[0], dates[-1])))}.")
    return " ".join(parts)


def _strip_charts(summary: Summary) -> Iterator[Chart]:
    """One for each camera, all on one axis."""
    position = summary.position
    for name, camera in (summary.cameras or {"": summary}).items():
        own = camera.coverage[0]
        found = [x for x in summary.listed if (x.run, x.camera) == (own.run, own.camera)]
        axis = Axis("frame", 0, camera.position.last_number + 1)
        placed = camera.position.from_m is not None
        if placed and position.from_m is not None and position.to_m is not None:
            axis = Axis("chainage, m", position.from_m, position.to_m)
        title = ", ".join(filter(None, (name, own.rail and f"rail {own.rail}"))) or "The line"
        yield _strip_chart(title, axis, placed, found, camera)


def _strip_chart(
    title: str, axis: Axis, placed: bool, found: Sequence[Finding], camera: Summary
) -> Chart:
    """A row for each class, over the gaps in red. Marks that would overlap are drawn as one."""
    gaps = camera.gaps
    if placed:
        spans = [(x.from_m, x.to_m) for x in gaps if x.from_m is not None and x.to_m is not None]
    else:
        spans = [(x.first_number, x.first_number + x.frames) for x in gaps]
    names, step = sorted({x.name for x in found}), (axis.high - axis.low) / _STRIP_BINS
    chart = Chart(title, axis, Axis("", 0, len(names) + 0.3), 1080, 114 + 34 * len(names))
    chart.legend("not inspected", RED)
    for start, end in {(a // (step / 4), b // (step / 4)): (a, b) for a, b in spans}.values():
        chart.span(start, end, RED)
    marks: dict[tuple[str, float], list[float]] = {}
    for each in found:
        if (at := each.chainage_m if placed else each.frame_number + 0.5) is not None:
            marks.setdefault((each.name, at // step), []).append(at)
    for row, name in enumerate(reversed(names)):
        colour = COLOURS[row % len(COLOURS)]
        chart.label((axis.low, row + 0.4), name, colour)
        for spots in (spots for (kind, _), spots in marks.items() if kind == name):
            chart.dot((spots[0], row + 0.4), colour, f"{len(spots)} {name} from {spots[0]:.2f}")
    return chart


def _embedded(listed: Sequence[Finding]) -> tuple[set[int], set[int]]:
    """Those whose close-ups go into the page, and those whose wide picture does too."""

    def urgency(index: int) -> tuple[bool, bool, int, float]:
        each = listed[index]
        # No gap covers an unrecognised fastener in an inspected frame, so a crew must see it.
        return (
            each.change == "gone",
            not each.frame_inspected,
            each.priority or 100,
            -(each.score or 0),
        )

    order = sorted(range(len(listed)), key=urgency)
    found = [index for index in order if listed[index].score is not None]
    hidden = [index for index in order if listed[index].score is None]
    close = {*found[:MOST_EMBEDDED], *hidden[:_MOST_UNRECOGNISED_EMBEDDED]}
    return close, close & {*order[:_MOST_WIDE_EMBEDDED]}


def _card(each: Finding) -> dict[str, Any]:
    verdict, count = each.verdict, each.in_a_row or 0
    where = (
        each.chainage_m is not None and f"{each.chainage_m:.2f} m",
        each.rail and f"rail {each.rail}",
        each.rail_side and f"{each.rail_side} side",
        each.zone and f"in the {each.zone}",
        each.side and f"{each.side} crack",
        count > 1 and f"{count} faulty sleepers in a row",
    )
    details = (
        each.latitude is not None and f"{each.latitude:.6f}, {each.longitude:.6f}",
        each.date,
        f"frame {each.frame}",
        "a fastener is due here" if each.score is None else f"score {each.score:.2f}",
        each.previous and f"was {each.previous.id}" + ", then rejected" * each.previous.rejected,
    )
    return {
        "ids": each.ids,
        "name": each.name,
        "where": ", ".join(str(x) for x in where if x),
        "details": "; ".join(str(x) for x in details if x),
        "priority": each.priority,
        "rail": each.rail,
        "change": each.change and each.change.replace("_", " "),
        "verdict": verdict and verdict.verdict,
        "relabelled": verdict and verdict.name,
        "note": verdict and verdict.note,
    }


def _pictures(folder: Path, each: Finding, close: bool, wide: bool) -> list[tuple[str, str]]:
    """The kind and the address of each. With `close` or `wide`, those are embedded."""
    paths = [Path(each.picture)] if each.picture else []
    pictures = []
    for path in *paths, *picture_files(each.run, each.evidence):
        kind = path.stem.rpartition("-")[2]
        if not (close if kind in STREAMS else wide):
            pictures.append((kind, quote(path_from(folder, each, path))))
        elif content := (each.run / path).read_bytes():
            pictures.append((kind, f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"))
    return pictures
