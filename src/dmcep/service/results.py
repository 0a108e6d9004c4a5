"""What a run's summary holds. `Summary.to_json` is the only place that knows its JSON form."""

from dataclasses import dataclass
from typing import Any

UNRECOGNISED = "unrecognised"
"""It stands in the place of a class, in the page and the CSV."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A defect, or with no `score` a place where a fastener was due and none was recognised."""

    name: str = UNRECOGNISED
    score: float | None = None
    chainage_m: float | None
    frame: str
    frame_number: int
    box: list[float]
    sightings: int
    evidence: str | None
    zone: str | None = None
    side: str | None = None
    frame_inspected: bool = True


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


@dataclass(frozen=True)
class Alarm:
    kind: str
    message: str
    first_s: float | None = None
    """Only an alarm that the running service stored has this, and the next two."""
    last_s: float | None = None
    count: int | None = None


@dataclass(frozen=True)
class Extent:
    """The stretch of line that a run covers, and how its frames were placed."""

    method: str
    from_m: float | None
    to_m: float | None
    last_number: float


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

    def to_json(self) -> dict[str, Any]:
        offered = self.inspected + self.missed
        counts = {"offered": offered, "inspected": self.inspected, "missed": self.missed}
        omitted = ("findings", "sound", "fasteners", "unrecognised") * (self.findings is None)
        content = vars(self) | {
            "position": vars(self.position),
            "findings": [
                _without(vars(x), "frame_inspected", *("zone", "side") * (not x.zone))
                for x in self.findings or ()
            ],
            "unrecognised": [
                _without(vars(x), "name", "score", "zone", "side") for x in self.unrecognised
            ],
            "gaps": [vars(gap) for gap in self.gaps],
            "alarms": [{k: v for k, v in vars(x).items() if v is not None} for x in self.alarms],
            "checks_off": [{"check": k, "message": v} for k, v in self.checks_off.items()],
        }
        return {
            "frames": counts | {"fates": self.statuses},
            **_without(content, "statuses", *omitted),
        }


def _without(content: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in content.items() if key not in keys}
