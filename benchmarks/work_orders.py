"""Two rendered trips over both rails with a GNSS log, scored against their truth.

    python benchmarks/work_orders.py BUNDLE runs/orders

Lines that are already in the folder are used again.
"""

import csv
import math
import shutil
from collections import Counter
from pathlib import Path

import typer

from dmcep.data.synth.line import Trip, write_line
from dmcep.service.changes import compared
from dmcep.service.results import Finding, Summary
from dmcep.service.settings import load_run_settings
from dmcep.service.summary import summarize
from dmcep.workflows.running import run_service

Row = dict[str, str]
SOUND, DRIFT_M, HALF_FASTENER_M = "fastener", 3.0, 0.15


def inspected(bundle: Path, line: Path, count: int, seed: int, later: bool) -> Summary:
    if not line.exists():
        write_line(line, count, seed, 640, trip=Trip(both_rails=True, gnss=True, later=later))
    shutil.rmtree(run := line.with_name(f"{line.name}-run"), ignore_errors=True)
    run_service(bundle, None, run, load_run_settings(line / "run.yaml"))
    return summarize(run)


def truth_of(line: Path) -> list[Row]:
    return [*csv.DictReader((line / "truth.csv").read_text().splitlines())]


def fastener_at(finding: Finding, truth: list[Row], drift_m: float = 0) -> Row:
    place = finding.rail, finding.rail_side
    return min(
        (row for row in truth if (row["rail"], row["rail_side"]) == place),
        key=lambda row: abs(float(row["chainage_m"]) + drift_m - (finding.chainage_m or 0)),
    )


def apart_m(finding: Finding, row: Row) -> float:
    north, east = (getattr(finding, key) - float(row[key]) for key in ("latitude", "longitude"))
    return 111_195 * math.hypot(north, east * math.cos(math.radians(float(row["latitude"]))))


def shown(row: Row, trip: Summary, drift_m: float = 0) -> tuple[bool, bool]:
    """Whether the trip's frames show all of a fastener, and whether they show any of it."""
    at_m, camera = float(row["chainage_m"]) + drift_m, trip.cameras[row["rail"]]
    ends = [
        (camera.position.from_m or 0) < end_m < (camera.position.to_m or 0)
        and not any((gap.from_m or 0) < end_m < (gap.to_m or 0) for gap in camera.gaps)
        for end_m in (at_m - HALF_FASTENER_M, at_m + HALF_FASTENER_M)
    ]
    return all(ends), any(ends)


def score_places(trip: Summary, truth: list[Row]) -> None:
    pairs = [(each, fastener_at(each, truth)) for each in trip.findings or ()]
    right = [(each, row) for each, row in pairs if each.name == row["class"]]
    listings = Counter(id(row) for _, row in right)
    defects = [row for row in truth if row["class"] != SOUND and shown(row, trip)[0]]
    counts = Counter(min(listings[id(row)], 2) for row in defects)
    print(
        f"{len(defects)} defects: {counts[1]} listed once on their rail and side, {counts[2]} more "
        f"often, {counts[0]} not at all. Other findings: {len(pairs) - len(right)}. The farthest "
        f"lies {max(apart_m(*pair) for pair in right):.2f} m from its fastener on the map."
    )


def score_changes(now: Summary, old: Summary, truth: list[Row]) -> None:
    """The detector's mistakes count too. Where a frame's edge cuts a fastener, two answers hold."""
    tally, gone_unseen, false_alarms = Counter[tuple[str | None, bool]](), 0, 0
    for each in now.findings or ():
        row = fastener_at(each, truth, DRIFT_M)
        there = "persisting" if row["before"] == each.name else "new"
        allowed = {there if seen else "new" for seen in shown(row, old)}
        tally[each.change, each.name == row["class"] and each.change in allowed] += 1
        false_alarms += each.name != row["class"]
    for each in now.earlier or ():
        row = fastener_at(each, truth)
        views = shown(row, now, DRIFT_M)
        there = "persisting" if row["class"] == each.name else "gone"
        allowed = {there if seen else "not_seen_again" for seen in views}
        tally[each.change, each.name == row["before"] and each.change in allowed] += 1
        false_alarms += each.name != row["before"]
        gone_unseen += each.change == "gone" and not views[1]
    right = sum(count for (_, correct), count in tally.items() if correct)
    print(
        f"{right} of {tally.total()} findings have the right change ({right / tally.total():.1%})."
    )
    for change in "new", "persisting", "gone", "not_seen_again":
        print(f"  {change}: {tally[change, True]} right, {tally[change, False]} wrong")
    print(f"False alarms of the detector, which all count as wrong: {false_alarms}")
    print(f"Called gone on track that was not inspected: {gone_unseen}")


def main(bundle: Path, out: Path, count: int = 250, seed: int = 0) -> None:
    first = inspected(bundle, out / "first", count, seed, later=False)
    later = inspected(bundle, out / "later", count, seed, later=True)
    score_places(first, truth_of(out / "first"))
    score_changes(compared(later, first), first, truth_of(out / "later"))


if __name__ == "__main__":
    typer.run(main)
