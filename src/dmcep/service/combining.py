"""One summary from those of several cameras or runs."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dmcep.service.results import Extent, Finding, Summary

_SAME_PLACE_M = 0.15


def combined(parts: Sequence[Summary], cameras: Mapping[str, Summary]) -> Summary:
    sessions: list[dict[str, Any]] = []
    inspected_with = []
    for part in parts:  # Each database counts its sessions from 1.
        before = max((each["id"] for each in sessions), default=0)
        sessions += [each | {"id": before + each["id"]} for each in part.sessions]
        inspected_with += [before + each for each in part.inspected_with]
    extents = [part.position for part in parts]
    rates = [part.telemetry for part in parts if part.telemetry]
    latest = max(rates, key=lambda each: each["time_s"], default=None)
    wanted = parts[0].findings is not None
    return Summary(
        statuses=_total(part.statuses for part in parts),
        position=Extent(
            " ".join(dict.fromkeys(each.method for each in extents)),
            min((each.from_m for each in extents if each.from_m is not None), default=None),
            max((each.to_m for each in extents if each.to_m is not None), default=None),
            max(each.last_number for each in extents),
        ),
        findings=_in_order(x for part in parts for x in part.findings or ()) if wanted else None,
        sound=_total(part.sound for part in parts),
        fasteners=_total(part.fasteners or {} for part in parts) or None,
        unrecognised=_in_order(each for part in parts for each in part.unrecognised),
        gaps=[each for part in parts for each in part.gaps],
        alarms=[each for part in parts for each in part.alarms],
        checks_off={k: v for part in parts for k, v in part.checks_off.items()},
        offset_px=None,
        telemetry=latest and latest | {"fps": sum(each["fps"] for each in rates)},
        sessions=sessions,
        inspected_with=inspected_with,
        coverage=[each for part in parts for each in part.coverage],
        cameras=dict(cameras),
        example_priorities=any(part.example_priorities for part in parts),
    )


def combined_runs(runs: Mapping[str, Summary]) -> Summary:
    """Each run's findings stay its own, also where two runs cover the same track."""
    if len(runs) == 1:
        return next(iter(runs.values()))
    parts = [
        replace(
            summary,
            gaps=[replace(each, run=run) for each in summary.gaps],
            alarms=[replace(each, run=run) for each in summary.alarms],
        )
        for run, summary in runs.items()
    ]
    cameras = {
        f"{run} {name}".strip(): camera
        for run, summary in runs.items()
        for name, camera in (summary.cameras or {"": summary}).items()
    }
    return combined(parts, cameras)


def listed_once(findings: Sequence[Finding]) -> list[Finding]:
    """Joins what two cameras saw of one object. `findings` are one run's, in order of chainage."""
    kept: list[Finding] = []
    for each in findings:
        for index in range(len(kept) - 1, -1, -1):
            other = kept[index]
            if each.chainage_m is None or each.chainage_m - (other.chainage_m or 0) > _SAME_PLACE_M:
                kept.append(each)
                break
            if _same_object(each, other):
                best, rest = sorted((other, each), key=lambda x: -(x.score or 0))
                first, second = sorted((other, each), key=lambda x: str(x.camera))
                kept[index] = replace(best, ids=first.ids + second.ids, seen=best.seen + rest.seen)
                break
        else:
            kept.append(each)
    return kept


def _same_object(one: Finding, other: Finding) -> bool:
    return (
        (one.name, one.rail, one.zone) == (other.name, other.rail, other.zone)
        and all(one.folder != seen.folder for seen in other.seen)
        and abs(one.right_of_track_m - other.right_of_track_m) < _SAME_PLACE_M
    )


def _in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda x: (x.line or "", x.chainage_m is None, x.chainage_m or 0))


def _total(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total = Counter[str]()
    for each in counts:
        total.update(each)
    return dict(total)
