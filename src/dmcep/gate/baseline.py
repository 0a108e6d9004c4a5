"""A gate's baseline file: the limits, and one record for each device and backend."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from dmcep.core.config import check_range, parse, read_json
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_json
from dmcep.eval.worse import AccuracyLimits
from dmcep.gate.recorded import GraphRecord

FORMAT = 3


@dataclass(frozen=True)
class Limits(AccuracyLimits):
    cost: float = 5.0
    """Percent by which counted work or the graph's size may grow, like the next two."""
    latency: float = 7.0
    p99: float = 50.0

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, *asdict(self))


@dataclass(frozen=True)
class Reference:
    """What speed is a ratio to. The defaults are the one reference of format 1."""

    graph: Literal["reference", "reference-int8"] = "reference"
    runtime: Literal["onnxruntime", "openvino"] = "onnxruntime"


@dataclass(frozen=True)
class Speed:
    """Times on one thread, as multiples of the reference graph's."""

    network: float
    end_to_end: float
    p99: float


@dataclass(frozen=True, kw_only=True)
class Record(GraphRecord):
    """Its own figures are those of the graph that `backend` runs."""

    device: str
    """`any` if the record holds no speed."""
    split: str
    data: str
    """The hash of the split's files."""
    gflops: float
    speed: Speed | None
    versions: dict[str, str]
    reference: Reference = Reference()
    graph: str = ""
    """That graph's key in the manifest. Formats 1 and 2 do not state it."""
    other_graphs: dict[str, GraphRecord] = field(default_factory=dict)
    not_judged: dict[str, str] = field(default_factory=dict)
    """The classes and graphs that could not be recorded, and why."""


@dataclass(frozen=True)
class Baseline:
    format: int = FORMAT
    limits: Limits = Limits()
    records: tuple[Record, ...] = ()

    def with_record(self, new: Record) -> "Baseline":
        others = (x for x in self.records if (x.device, x.backend) != (new.device, new.backend))
        return replace(self, format=FORMAT, records=(*others, new))

    def write(self, path: Path) -> None:
        # Records of formats 1 and 2 are written back as they were.
        stated = asdict(
            self, dict_factory=lambda items: {k: v for k, v in items if v not in ({}, "")}
        )
        write_json(path, stated)


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise DmcepError(f"{path} does not exist. Write it with --update.")
    content = read_json(path, FORMAT, "is broken or is not a baseline. Restore it.")
    return parse(Baseline, content, path)
