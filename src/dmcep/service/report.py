"""A run's summary in sentences and tables, for the terminal and the page."""

from collections import Counter

from dmcep.core.table import Table
from dmcep.service.results import Alarm, Gap, Summary


def summary_lines(summary: Summary) -> list[str]:
    gaps, missed = summary.gaps, (x for x in summary.statuses.items() if x[0] != "inspected")
    statuses = ", ".join(f"{n} {status}" for status, n in missed)
    bare_m = sum(gap.length_m or 0 for gap in gaps)
    of_rail = " of rail" * bool(summary.cameras)
    placed = summary.position.from_m is not None
    return [
        f"Frames: {summary.inspected} inspected, {summary.missed} missed"
        + (f" ({statuses})." if statuses else "."),
        *_camera_lines(summary),
        f"Gaps: {len(gaps)}"
        + (f", leaving {bare_m:.1f} m{of_rail} not inspected." if placed else "."),
        *_finding_lines(summary),
        *([_fasteners_line(summary.fasteners)] if summary.fasteners else []),
        *(f"Check off ({check}): {message}" for check, message in summary.checks_off.items()),
    ]


def _fasteners_line(counts: dict[str, int]) -> str:
    line = "{due} due, of which {sound} sound, {faulty} faulty, {unrecognised} unrecognised"
    if counts["unjudged"]:
        line += ", and {unjudged} seen only in frames that were not inspected"
    return f"Fasteners: {line.format(**counts)}."


def _camera_lines(summary: Summary) -> list[str]:
    return [
        ("" if summary.several_runs else "Camera ")
        + name
        + (f", rail {rail}" if (rail := each.coverage[0].rail) else "")
        + f": {each.inspected} inspected, {each.missed} missed, gaps: {len(each.gaps)}."
        for name, each in summary.cameras.items()
    ]


def _finding_lines(summary: Summary) -> list[str]:
    if summary.findings is None:
        return []
    sound = "".join(f" Counted as sound: {n} {x}." for x, n in summary.sound.items())
    lines = [f"Findings: {len(summary.findings)}.{sound}"]
    if priorities := Counter(x.priority for x in summary.findings if x.priority):
        counts = ", ".join(f"{n} of priority {x}" for x, n in sorted(priorities.items()))
        examples = " These are example rules: state your railway's under `priority`."
        lines.append(f"By urgency: {counts}.{examples * summary.example_priorities}")
    if verdicts := Counter(x.verdict.verdict for x in summary.listed if x.verdict):
        counts = ", ".join(f"{n} {verdict}" for verdict, n in verdicts.items() if verdict)
        lines += [f"Reviewed: {counts}."] * bool(counts)
    if summary.earlier is not None:
        changes = Counter(x.change for x in (*summary.findings, *summary.earlier))
        lines.append(
            f"Since the earlier trip: {changes['new']} new, {changes['persisting']} persisting, "
            f"{changes['gone']} gone, {changes['not_seen_again']} not seen again."
        )
    return lines


def alarm_lines(summary: Summary) -> list[str]:
    return [
        f"Alarm ({', '.join(filter(None, (_origin(each), each.kind)))}): {each.message}"
        for each in summary.alarms
    ]


def gap_table(gaps: list[Gap], most: int) -> Table:
    longest = sorted(gaps, key=lambda gap: (gap.length_m or 0, gap.frames))[-most:]
    named = any(_origin(gap) for gap in gaps)
    rows = [
        (
            *[_origin(gap) + (f", rail {gap.rail}" if gap.rail else "")] * named,
            f"{gap.first_frame} to {gap.last_frame}" if gap.first_frame else "-",
            *("-" if x is None else f"{x:.2f}" for x in (gap.from_m, gap.to_m, gap.length_m)),
            ", ".join(f"{cause} ({n})" if n else cause for cause, n in gap.causes.items()),
        )
        for gap in sorted(longest, key=lambda gap: (_origin(gap), gap.first_number))
    ]
    title = "Not inspected" + f": the longest {most} gaps of {len(gaps)}" * (len(gaps) > most)
    header = *["camera"] * named, "frames", "from, m", "to, m", "length, m", "why"
    return Table(title, header, rows, (0, 1, 5) if named else (0, 4))


def _origin(each: Gap | Alarm) -> str:
    return " ".join(filter(None, (each.run, each.camera)))
