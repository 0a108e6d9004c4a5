"""What `bench` measures. The parts of a model's result are one flat object in JSON."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from dmcep.eval.diagnosis import diagnose
from dmcep.eval.evaluate import Evaluation
from dmcep.eval.losses import Comparison
from dmcep.eval.worse import Check
from dmcep.perf.timing import Latency
from dmcep.reports.bench_page import FORMAT
from dmcep.runtime.profile import Profile


@dataclass(frozen=True)
class Timings:
    network_fps: float
    end_to_end_fps: float
    stages: dict[str, Latency]
    frames_per_call: int
    batch_fps: dict[str, float]


@dataclass(frozen=True)
class Change(Comparison):
    worse: bool
    checks: list[Check]
    missed: list[dict[str, Any]]


@dataclass(frozen=True)
class ModelResult:
    model: str
    backend: str
    variant: str | None
    run_fps: float | None
    """From the camera's bytes to stored findings. None for a checkpoint, which `run` refuses."""
    timings: Timings
    from_files_fps: float
    joules_per_frame: float | None
    top_speed_kmh: float
    start_up_s: float
    peak_memory_mb: float | None
    evaluation: Evaluation
    profile: Profile | None
    against_first: Change | None

    def to_json(self) -> dict[str, Any]:
        own = asdict(replace(self, evaluation=None))  # type: ignore[arg-type]
        timings, _ = own.pop("timings"), own.pop("evaluation")
        return own | timings | self.evaluation.to_json() | diagnose(self.evaluation)


@dataclass(frozen=True)
class Benchmark:
    hardware: str
    versions: dict[str, str]
    threads: int | None
    metres_per_frame: float
    data: str
    """The hash of the split's files."""
    split: str
    synthetic: bool
    frame_size: tuple[int, int]
    models: list[ModelResult]

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, **vars(self), "models": [x.to_json() for x in self.models]}
