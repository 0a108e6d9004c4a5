"""A run's summary for the crew: one HTML page, and a CSV of the findings."""

import base64
import csv
import io
from pathlib import Path

from dmcep.core.table import Table
from dmcep.reports.chart import COLOURS, RED, Axis, Chart
from dmcep.reports.page import render
from dmcep.service.evidence import FOLDER, picture_files
from dmcep.service.results import Gap, Summary

MOST_EMBEDDED, _MOST_UNRECOGNISED_EMBEDDED = 1500, 300
_MOST_GAPS, _STRIP_BINS = 200, 200
_COLUMNS = "chainage_m,class,score,frame,sightings,x1,y1,x2,y2,evidence"


def summary_lines(summary: Summary) -> list[str]:
    gaps, missed = summary.gaps, (x for x in summary.statuses.items() if x[0] != "inspected")
    statuses = ", ".join(f"{n} {status}" for status, n in missed)
    sound = "".join(f" Counted as sound: {n} {x}." for x, n in summary.sound.items())
    bare_m = sum(gap.length_m or 0 for gap in gaps)
    placed = summary.position.from_m is not None
    return [
        f"Frames: {summary.inspected} inspected, {summary.missed} missed"
        + (f" ({statuses})." if statuses else "."),
        f"Gaps: {len(gaps)}" + (f", leaving {bare_m:.1f} m not inspected." if placed else "."),
        *([f"Findings: {len(summary.findings)}.{sound}"] if summary.findings is not None else []),
        *([_fasteners_line(summary.fasteners)] if summary.fasteners else []),
        *(f"Check off ({check}): {message}" for check, message in summary.checks_off.items()),
    ]


def _fasteners_line(counts: dict[str, int]) -> str:
    line = "{due} due, of which {sound} sound, {faulty} faulty, {unrecognised} unrecognised"
    if counts["unjudged"]:
        line += ", and {unjudged} seen only in frames that were not inspected"
    return f"Fasteners: {line.format(**counts)}."


def alarm_lines(summary: Summary) -> list[str]:
    return [f"Alarm ({each.kind}): {each.message}" for each in summary.alarms]


def run_html(run: Path, summary: Summary) -> str:
    sessions = (x for x in summary.sessions if x["id"] in summary.inspected_with)
    models = {(x["bundle"][:12], x["backend"], x["device"]) for x in sessions}
    cards, embedded = _cards(run, summary)
    return render(
        "run.html",
        name=run.resolve().name,
        summary=[*summary_lines(summary), summary.position.method],
        alarms=alarm_lines(summary),
        chart=_strip_chart(summary),
        gaps=gap_table(summary.gaps, _MOST_GAPS),
        unrecognised=summary.unrecognised,
        cards=cards,
        embedded=embedded,
        folder=FOLDER,
        models=sorted(models),
    )


def gap_table(gaps: list[Gap], most: int) -> Table:
    longest = sorted(gaps, key=lambda gap: (gap.length_m or 0, gap.frames))[-most:]
    rows = [
        (
            f"{gap.first_frame} to {gap.last_frame}",
            *("-" if x is None else f"{x:.2f}" for x in (gap.from_m, gap.to_m, gap.length_m)),
            ", ".join(f"{cause} ({n})" if n else cause for cause, n in gap.causes.items()),
        )
        for gap in sorted(longest, key=lambda gap: gap.first_number)
    ]
    title = "Not inspected" + f": the longest {most} gaps of {len(gaps)}" * (len(gaps) > most)
    return Table(title, ("frames", "from, m", "to, m", "length, m", "why"), rows, (0, 4))


def findings_csv(summary: Summary, run: Path) -> bytes:
    """The findings, and then the unrecognised fasteners. `evidence` is relative to `run`."""
    file = io.StringIO()
    writer = csv.writer(file)
    notes = ["zone", "side"] * any(x.zone for x in summary.listed)
    writer.writerow([*_COLUMNS.split(","), *notes])
    for x in summary.listed:
        picture = next((path.as_posix() for path in picture_files(run, x.evidence)), None)
        row = x.chainage_m, _inert(x.name), x.score, _inert(x.frame), x.sightings
        writer.writerow((*row, *x.box, picture, *(getattr(x, key) for key in notes)))
    return file.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def _inert(text: str) -> str:
    """A spreadsheet would run it as a formula."""
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text


def _strip_chart(summary: Summary) -> Chart:
    """A row for each class, over the gaps in red. Marks that would overlap are drawn as one."""
    position, found, gaps = summary.position, summary.listed, summary.gaps
    placed = position.from_m is not None
    if position.from_m is not None and position.to_m is not None:
        axis = Axis("chainage, m", position.from_m, position.to_m)
        spans = [(x.from_m, x.to_m) for x in gaps if x.from_m is not None and x.to_m is not None]
    else:
        axis = Axis("frame", 0, position.last_number + 1)
        spans = [(x.first_number, x.first_number + x.frames) for x in gaps]
    names, step = sorted({x.name for x in found}), (axis.high - axis.low) / _STRIP_BINS
    chart = Chart("The line", axis, Axis("", 0, len(names) + 0.3), 1080, 114 + 34 * len(names))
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


def _cards(run: Path, summary: Summary) -> tuple[list[tuple[str, str, list[str]]], int]:
    """Each one's class, caption and pictures, and how many of them carry their pictures."""
    found, listed = summary.findings or [], summary.listed
    confident = sorted(range(len(found)), key=lambda index: -(found[index].score or 0))
    # A crew must look at those in inspected frames: no gap covers them.
    hidden = sorted(range(len(found), len(listed)), key=lambda i: not listed[i].frame_inspected)
    embedded, rows = {*confident[:MOST_EMBEDDED], *hidden[:_MOST_UNRECOGNISED_EMBEDDED]}, []
    for index, each in enumerate(listed):
        at = "" if each.chainage_m is None else f"{each.chainage_m:.2f} m, "
        pictures = _pictures(run, each.evidence, index in embedded)
        lost = ", no picture kept" * (not pictures)
        at += f"in the {each.zone}, " if each.zone else ""
        at += f"{each.side} crack, " if each.side else ""
        score = "a fastener is due here" if each.score is None else f"score {each.score:.2f}"
        rows.append((each.name, f"{at}frame {each.frame}, {score}{lost}", pictures))
    return rows, len(embedded)


def _pictures(run: Path, stem: str | None, embed: bool) -> list[str]:
    paths = picture_files(run, stem)
    if not embed:
        return [path.as_posix() for path in paths]
    contents = ((run / path).read_bytes() for path in paths)
    return [
        f"data:image/jpeg;base64,{base64.b64encode(each).decode()}" for each in contents if each
    ]
