"""Measures a model's exported graphs against the original's, on `val`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import onnx

from dmcep.compress.budget import Budget
from dmcep.compress.costs import CostModel
from dmcep.core.log import log
from dmcep.data.frames import FrameSet
from dmcep.eval.bootstrap import compare
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.eval.losses import Drop
from dmcep.eval.robustness import evaluate_degraded
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.export.exported import ExportedModel
from dmcep.export.graphs import Graph, lower, variants
from dmcep.export.trace import trace
from dmcep.export.writer import selftest_frames
from dmcep.model.architecture import TaskSpec
from dmcep.model.counting import gflops
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.model.torch_backend import torch_pipeline
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends import BACKENDS
from dmcep.tasks import task_of
from dmcep.vision.preprocess import to_feed
from dmcep.vision.spec import TARGETS, Precision, Target

TIMING_S = 0.6
_GRAPHS_KEPT = 4
Size = tuple[int, int]


@dataclass(frozen=True)
class Metrics:
    precision: Precision
    backend: str
    map50: float
    map50_95: float
    drop: float
    """Points of mAP50-95 lost against the original."""
    latency_ms: float
    speedup: float
    """Over the original in FP32, from interleaved timings."""
    estimated: bool
    """Latency and speed-up come from a cost model, because no engine can run here."""
    size_mb: float
    gflops: float
    breach: str | None


@dataclass
class Measurer:
    original: Model
    val: FrameSet
    target: Target
    budget: Budget
    degraded_frames: int
    costs: CostModel

    def __post_init__(self) -> None:
        self._specs: dict[Size, TaskSpec] = {}
        self.original_graph = trace(self.original)
        self._last_traced = self.original, self.original_graph
        # A graph of the last steps comes up again in the bundle, and need not be measured again.
        self._exported = lru_cache(_GRAPHS_KEPT)(self._opened)
        self._degraded_drops = lru_cache(_GRAPHS_KEPT)(self._measure_degraded)
        order = sorted(TARGETS, key=lambda target: target != self.target)
        graphs = [lower(self.original_graph, target, "fp32", None) for target in order]
        self.baselines = [self.open(self.original, graph) for graph in graphs]

    def traced(self, model: Model) -> onnx.ModelProto:
        if self._last_traced[0] is not model:
            self._last_traced = model, trace(model)
        return self._last_traced[1]

    def open(self, model: Model, graph: Graph, backend: str | None = None) -> ExportedModel:
        exported = self._exported(graph, self._size(model))
        return (
            exported if backend in (None, exported.fastest) else self.pinned(model, graph, backend)
        )

    def export(self, model: Model) -> ExportedModel:
        """For the target, in INT8 if the model is calibrated for it."""
        ranges = model.int8.get(self.target)
        precision: Precision = "int8" if ranges else "fp16"
        return self.open(model, lower(self.traced(model), self.target, precision, ranges))

    def shipped(self, model: Model, own: ExportedModel, spares: bool = True) -> list[ExportedModel]:
        """`own` and the other graphs that hold the budget: one for each target, and `spares`."""
        kept, traced, opened = [own], self.traced(model), partial(self.open, model)
        for target in TARGETS:
            mine, ranges = target == self.target, model.int8.get(target)
            precision = own.graph.precision if mine else "int8" if ranges else "fp16"
            for other in map(opened, variants(traced, target, precision, ranges)[mine:]):
                if not spares and any(each.graph.target == target for each in kept):
                    break
                judged = spares or other.graph.precision == "int8"
                fault = self._fault_beside(own, other) if judged else None
                if not fault and (target, precision) == ("cpu", "int8"):
                    plain = opened(lower(traced, target, "fp32", None))
                    int8_ms, float_ms = self.latencies_ms([(model, other), (model, plain)])
                    fault = "is slower" * (int8_ms > float_ms)
                if not fault:
                    kept.append(other)
                elif spares:
                    name = other.graph.precision.upper()
                    log.info("A %s graph in %s is left out: it %s", target, name, fault)
            if not any(each.graph.target == target for each in kept):
                kept.append(opened(lower(traced, target, "fp32", None)))
        return kept

    def metrics(self, model: Model, exported: ExportedModel, before_int8: bool) -> Metrics:
        scores, original = exported.validation.overall, self.baselines[0]
        original_ms, ms = self.latencies_ms([(self.original, original), (model, exported)])
        return Metrics(
            exported.graph.precision,
            exported.fastest,
            scores.map50,
            scores.map50_95,
            100 * (original.validation.overall.map50_95 - scores.map50_95),
            ms,
            1 if exported is original else original_ms / ms,
            not BACKENDS[exported.fastest].timed,
            len(exported.graph.content) / 1e6,
            gflops(model),
            self.breach(exported, before_int8),
        )

    def breach(self, exported: ExportedModel, before_int8: bool = False) -> str | None:
        comparison = compare(self.baselines[0].validation, exported.validation)
        margin = self.budget.margin(comparison.map50_95, before_int8)
        if (breach := self.budget.breach(comparison, {}, margin)) or exported is self.baselines[0]:
            return breach
        return self.budget.breach(comparison, self._degraded_drops(exported), margin)

    def out_of_reach(self, model: Model, reach: float) -> bool:
        """Whether it is over `reach` points beyond the budget. PyTorch spares it an export."""
        if reach == math.inf:
            return False
        budget, original = self.budget, self.baselines[0].validation
        if isinstance(model, Dmcep):
            val = self.val.at(model.spec.input)
            new = with_chosen_thresholds(evaluate(torch_pipeline(model), val))
        else:
            new = self.open(model, lower(model.graph, "cpu", "fp32", None)).validation
        if reach:
            return (
                100 * (original.overall.map50_95 - new.overall.map50_95) > budget.max_drop + reach
            )
        comparison = compare(original, new)
        return bool(budget.breach(comparison, {}, budget.margin(comparison.map50_95, True)))

    def latencies_ms(self, runs: Sequence[tuple[Model, ExportedModel]]) -> list[float]:
        """Timed interleaved, or estimated by the cost model where no engine can run."""
        if not BACKENDS[runs[0][1].fastest].timed:
            return [self.costs.total_ms(model, each.graph.precision) for model, each in runs]
        jobs = {x: partial(x.backends[x.fastest], to_feed(x.selftest[:1])) for _, x in runs}
        timed = time_interleaved(jobs, TIMING_S)
        return [timed[each].p50_ms for _, each in runs]

    def pixels_to_boxes_ms(self, runs: Sequence[tuple[Model, ExportedModel]]) -> list[float]:
        """On a `val` frame at its own size. Where no engine can run, only the host is timed."""
        pair = self.val.samples[0].read(self.val.spec.depth is not None)
        timed = BACKENDS[runs[0][1].fastest].timed
        jobs: dict[ExportedModel, Callable[[], object]] = {
            each: partial(each.pipeline(), *pair)
            if timed
            else partial(each.pipeline().prepare, pair)
            for _, each in runs
        }
        times = time_interleaved(jobs, TIMING_S)
        engines_ms = [0.0] * len(runs) if timed else self.latencies_ms(runs)
        return [times[each].p50_ms + ms for (_, each), ms in zip(runs, engines_ms, strict=True)]

    def pinned(self, model: Model, graph: Graph, backend: str | None = None) -> ExportedModel:
        """Newly opened, to run on `backend`."""
        return self._opened(graph, self._size(model), backend)

    def _fault_beside(self, own: ExportedModel, other: ExportedModel) -> str | None:
        """A frontier's model may be over the budget. Its other graphs must be about as good."""
        breach = self.breach(other)
        behind = 100 * (own.validation.overall.map50_95 - other.validation.overall.map50_95)
        return None if breach and behind <= self.budget.int8 and self.breach(own) else breach

    def _size(self, model: Model) -> Size:
        """Stands in for the model's spec in a cache's key."""
        self._specs.setdefault(
            size := (model.spec.input.height, model.spec.input.width), model.spec
        )
        return size

    def _opened(self, graph: Graph, size: Size, backend: str | None = None) -> ExportedModel:
        val = self.val.at((spec := self._specs[size]).input)
        return ExportedModel(graph, spec, selftest_frames(spec.input, val), val, backend)

    def _measure_degraded(self, exported: ExportedModel) -> dict[str, Drop]:
        return {
            name: compare(self._degraded_baseline[name], evaluation).map50_95
            for name, evaluation in self._degraded(exported).items()
        }

    @cached_property
    def _degraded_baseline(self) -> dict[str, Evaluation]:
        return self._degraded(self.baselines[0])

    def _degraded(self, exported: ExportedModel) -> dict[str, Evaluation]:
        conditions, val = task_of(self.val.spec).degradations, self.val.at(exported.spec.input)
        return evaluate_degraded(exported.pipeline(), val, conditions, self.degraded_frames)
