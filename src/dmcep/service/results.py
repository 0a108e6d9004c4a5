"""What a run's summary holds. `Summary.to_json` is the only place that knows its JSON form."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from dmcep.service.verdicts import Verdict

if TYPE_CHECKING:
    from dmcep.service.position.route import Route

UNRECOGNISED = "unrecognised"
"""It stands in the place of a class, in the page and the CSV."""
_PUBLIC = (
    *("id", "name", "score", "priority", "in_a_row", "line", "date", "camera", "rail", "rail_side"),
    *("chainage_m", "latitude", "longitude", "frame", "frame_number", "box", "sightings"),
    *("evidence", "picture"),
)


class Seen(NamedTuple):
    """One sighting of a finding."""

    id: str
    folder: Path
    """That of its camera."""
    frame_row: int
    box: list[float]
    evidence: str | None
    """It counts from `folder`."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A defect, or with no `score` a place where a fastener was due and none was recognised."""

    name: str = UNRECOGNISED
    score: float | None = None
    ids: tuple[str, ...]
    """Those of its sightings, as they were recorded. Two findings that merge keep both theirs."""
    seen: tuple[Seen, ...]
    """The best first."""
    run: Path
    chainage_m: float | None
    frame: str
    frame_number: int
    evidence: str | None
    picture: str | None
    """This and `evidence` count from `run`."""
    zone: str | None = None
    side: str | None = None
    frame_inspected: bool = True
    line: str | None = None
    date: str | None = None
    camera: str | None = None
    rail: str | None = None
    rail_side: Literal["gauge", "field"] | None = None
    latitude: float | None = None
    longitude: float | None = None
    length_m: float = 0.0
    right_of_rail_m: float | None = None
    """This and the next face the way that chainage rises."""
    right_of_track_m: float = 0.0
    verdict: Verdict | None = None
    priority: int | None = None
    """None once it is rejected, or relabelled as sound."""
    in_a_row: int | None = None
    """The sleepers in its cluster. None if it is no fastener's fault, or has no chainage."""
    change: Literal["new", "persisting", "gone", "not_seen_again"] | None = None
    previous: "Finding | None" = None

    @property
    def id(self) -> str:
        return self.ids[0]

    @property
    def sightings(self) -> int:
        return len(self.seen)

    @property
    def box(self) -> list[float]:
        return self.seen[0].box

    @property
    def folder(self) -> Path:
        return self.seen[0].folder

    @property
    def frame_row(self) -> int:
        return self.seen[0].frame_row

    @property
    def rejected(self) -> bool:
        return self.verdict is not None and self.verdict.verdict == "rejected"

    @property
    def reviewed_name(self) -> str:
        """Its class after the review."""
        return (self.verdict and self.verdict.name) or self.name

    def to_json(self, with_run: bool = False) -> dict[str, Any]:
        content = {
            key: getattr(self, key) for key in (*_PUBLIC, *("zone", "side") * bool(self.zone))
        }
        if self.score is None:
            content = _without(content, "name", "score") | {"frame_inspected": self.frame_inspected}
        optional = {
            "other_ids": [*self.ids[1:]] or None,
            "run": str(self.run) if with_run else None,
            "verdict": self.verdict and asdict(self.verdict),
            "change": self.change,
            "previous_id": self.previous and self.previous.id,
        }
        return content | _stated(optional)


@dataclass(frozen=True)
class Gap:
    first_frame: str
    last_frame: str
    first_number: float
    frames: int
    from_m: float | None
    to_m: float | None
    length_m: float | None
    causes: dict[str, int]
    camera: str | None = None
    rail: str | None = None
    run: str | None = None
    """Only in a summary of several."""


@dataclass(frozen=True)
class Alarm:
    kind: str
    message: str
    first_s: float | None = None
    """Only an alarm that the running service stored has this, and the next two."""
    last_s: float | None = None
    count: int | None = None
    camera: str | None = None
    run: str | None = None


@dataclass(frozen=True)
class Extent:
    """The stretch of line that a run covers, and how its frames were placed."""

    method: str
    from_m: float | None
    to_m: float | None
    last_number: float


@dataclass(frozen=True)
class Coverage:
    """What one camera saw of its rail."""

    run: Path
    line: str | None
    camera: str | None
    rail: str | None
    dates: list[str]
    inspected_m: np.ndarray
    """Stretches from low to high, N x 2, sorted and apart."""
    seats_m: np.ndarray
    """The chainage of each sleeper whose fasteners were recognised, sorted."""
    pitch_m: float | None
    names: frozenset[str]
    """The classes that each of its models knows. Empty if the run does not say."""
    has_fasteners: bool
    route: "Route | None"
    right_of_track_m: float
    misplaced: bool = False
    """Whether its pictures contradict its position throughout."""


@dataclass(frozen=True)
class Summary:
    statuses: dict[str, int]
    """How many frames have each."""
    position: Extent
    findings: list[Finding] | None
    """None if they were not asked for. The next three are then empty."""
    sound: dict[str, int]
    fasteners: dict[str, int] | None
    unrecognised: list[Finding]
    gaps: list[Gap]
    alarms: list[Alarm]
    checks_off: dict[str, str]
    offset_px: list[float] | None
    telemetry: dict[str, Any] | None
    """The last row of its table. `sessions` has every row of its own."""
    sessions: list[dict[str, Any]]
    inspected_with: list[int]
    coverage: list[Coverage]
    cameras: "dict[str, Summary]" = field(default_factory=dict)
    """Each one's own summary, if the run has `cameras` or there are several runs."""
    example_priorities: bool = False
    earlier: list[Finding] | None = None
    """After a comparison, the old trip's findings that are gone or were not seen again."""

    @property
    def inspected(self) -> int:
        return self.statuses.get("inspected", 0)

    @property
    def missed(self) -> int:
        return sum(self.statuses.values()) - self.inspected

    @property
    def listed(self) -> list[Finding]:
        """All that a crew must look at."""
        return [*(self.findings or ()), *self.unrecognised]

    @property
    def several_runs(self) -> bool:
        return len({each.run for each in self.coverage}) > 1

    @property
    def dates(self) -> list[str]:
        return sorted({date for each in self.coverage for date in each.dates})

    @property
    def lines(self) -> list[str]:
        return sorted({each.line for each in self.coverage if each.line})

    def to_json(self) -> dict[str, Any]:
        content = self._state() | {
            "lines": self.lines,
            "dates": self.dates,
            "gaps": [_gap_json(gap) for gap in self.gaps],
            "alarms": [_stated(vars(alarm)) for alarm in self.alarms],
            "checks_off": [{"check": k, "message": v} for k, v in self.checks_off.items()],
            "sessions": self.sessions,
            "inspected_with": self.inspected_with,
        }
        if self.cameras:
            content["cameras"] = [
                {"name": name, "rail": each.coverage[0].rail, **each._state()}
                for name, each in self.cameras.items()
            ]
        if self.findings is not None:
            with_run = self.several_runs
            content |= {
                "findings": [each.to_json(with_run) for each in self.findings],
                "sound": self.sound,
                "fasteners": self.fasteners,
                "unrecognised": [each.to_json(with_run) for each in self.unrecognised],
                "example_priorities": self.example_priorities,
            }
        if self.earlier is not None:
            for change in "gone", "not_seen_again":
                content[change] = [x.to_json(True) for x in self.earlier if x.change == change]
        return content

    def _state(self) -> dict[str, Any]:
        offered = self.inspected + self.missed
        counts = {"offered": offered, "inspected": self.inspected, "missed": self.missed}
        return {
            "frames": counts | {"fates": self.statuses},
            "position": vars(self.position),
            "offset_px": self.offset_px,
            "telemetry": self.telemetry,
        }


def _gap_json(gap: Gap) -> dict[str, Any]:
    return _without(vars(gap), *(key for key in ("camera", "rail", "run") if not vars(gap)[key]))


def _stated(content: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in content.items() if value is not None}


def _without(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key not in keys}
