"""A gate's baseline file: the limits, and one record for each device and backend."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dmcep.benchmarks.evaluate import Scores
from dmcep.core.config import check_format, check_range, parse
from dmcep.core.errors import DmcepError
from dmcep.core.files import write_json

FORMAT = 1
ANY_DEVICE = "any"
"""The device of a record that holds no speed."""


@dataclass(frozen=True)
class Limits:
    map50_95: float = 1.0
    """Points that may be lost, like the next three."""
    map50: float = 1.0
    class_ap: float = 3.0
    class_recall: float = 2.0
    cost: float = 5.0
    """Percent by which counted work or the graph's size may grow, like the next two."""
    latency: float = 7.0
    p99: float = 50.0

    def __post_init__(self) -> None:
        check_range(self, 0, math.inf, *asdict(self))


@dataclass(frozen=True)
class Speed:
    """Times on one thread, as multiples of the reference graph's."""

    network: float
    end_to_end: float
    p99: float


@dataclass(frozen=True)
class Record:
    device: str
    backend: str
    split: str
    data: str
    """The hash of the split's files."""
    overall: Scores
    classes: dict[str, Scores]
    gflops: float
    size_mb: float
    speed: Speed | None
    versions: dict[str, str]


@dataclass(frozen=True)
class Baseline:
    format: int = FORMAT
    limits: Limits = Limits()
    records: tuple[Record, ...] = ()

    def with_record(self, new: Record) -> "Baseline":
        others = (x for x in self.records if (x.device, x.backend) != (new.device, new.backend))
        return replace(self, records=(*others, new))

    def write(self, path: Path) -> None:
        write_json(path, asdict(self))


def read_baseline(path: Path) -> Baseline:
    try:
        content = json.loads(path.read_bytes())
        check_format(content["format"], FORMAT, path)
    except FileNotFoundError:
        raise DmcepError(f"{path} does not exist. Write it with --update.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise DmcepError(f"{path} is broken or is not a baseline. Restore it.") from error
    return parse(Baseline, content, path)
