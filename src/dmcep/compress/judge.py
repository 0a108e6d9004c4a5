"""Measures a model's exported graph against the original's, on `val`."""

from dataclasses import dataclass
from functools import cached_property, partial

import onnx

from dmcep.benchmarks.compare import compare
from dmcep.benchmarks.evaluate import Evaluation
from dmcep.benchmarks.robustness import evaluate_degraded
from dmcep.benchmarks.timing import time_interleaved
from dmcep.compress.costs import CostModel
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.preprocess import to_feed
from dmcep.core.progress import log
from dmcep.core.spec import TARGETS, Precision, Target
from dmcep.data.degrade import degradations
from dmcep.data.frames import FrameSet
from dmcep.export.graphs import Graph, lower, variants
from dmcep.export.trace import trace
from dmcep.export.trial import Trial
from dmcep.export.writer import selftest_frames
from dmcep.model.bare import Model
from dmcep.model.counting import gflops
from dmcep.runtime.loading import SIMULATED

_TIMING_S = 0.6


@dataclass(frozen=True)
class Figures:
    precision: Precision
    backend: str
    map50: float
    map50_95: float
    drop: float
    """Points of mAP50-95 lost against the original."""
    latency_ms: float
    speedup: float
    """Over the original in FP32, timed in turns with it."""
    estimated: bool
    """Latency and speed-up come from a cost model, because no engine can run here."""
    size_mb: float
    gflops: float
    breach: str | None


class Judge:
    def __init__(
        self,
        original: Model,
        val: FrameSet,
        target: Target,
        recipe: CompressRecipe,
        costs: CostModel,
    ) -> None:
        self.original, self.val, self.target = original, val, target
        self.recipe, self.costs = recipe, costs
        self._selftest = selftest_frames(original.spec.input, val)
        self._last_traced: tuple[Model, onnx.ModelProto] | None = None
        self.original_graph = self.traced(original)
        self.baselines = self.trials(original, "fp32")

    def traced(self, model: Model) -> onnx.ModelProto:
        if self._last_traced is None or self._last_traced[0] is not model:
            self._last_traced = model, trace(model)
        return self._last_traced[1]

    def trial(self, model: Model, target: Target, precision: Precision) -> Trial:
        graph = lower(self.traced(model), target, precision, model.int8.get(target))
        return self._trial(graph)

    def _trial(self, graph: Graph) -> Trial:
        return Trial(graph, self.original.spec, self._selftest, self.val)

    def shipped(self, model: Model, own: Trial) -> list[Trial]:
        """`own` and the other graphs that hold the budget, with at least one for each target."""
        trials = [own]
        for target in TARGETS:
            mine = target == self.target
            precision = own.graph.precision if mine else "int8" if target in model.int8 else "fp16"
            graphs = variants(self.traced(model), target, precision, model.int8.get(target))
            for trial in map(self._trial, graphs[mine:]):
                figures = self.figures(model, trial, before_int8=False)
                fault = figures.breach
                if not fault and (target, precision) == ("cpu", "int8"):
                    plain = self.trial(model, target, "fp32")
                    fault = "is slower" * (figures.speedup < self.speed(model, plain)[1])
                if fault:
                    name = trial.graph.precision.upper()
                    log.info("A %s graph in %s is left out: it %s", target, name, fault)
                else:
                    trials.append(trial)
            if target not in (trial.graph.target for trial in trials):
                trials.append(self.trial(model, target, "fp32"))
        return trials

    def trials(self, model: Model, precision: Precision) -> list[Trial]:
        """Both graphs, the target's first."""
        order = sorted(TARGETS, key=lambda target: target != self.target)
        return [self.trial(model, target, precision) for target in order]

    def figures(self, model: Model, trial: Trial, before_int8: bool) -> Figures:
        budget = self.recipe.budget
        comparison = compare(self.baselines[0].validation, trial.validation)
        margin = budget.margin(comparison.map50_95, before_int8)
        breach = budget.breach(comparison, {}, margin)
        if not breach and trial is not self.baselines[0]:
            degraded = {
                name: compare(self._degraded_baseline[name], evaluation).map50_95
                for name, evaluation in self._degraded(trial).items()
            }
            breach = budget.breach(comparison, degraded, margin)
        scores = trial.validation.overall
        return Figures(
            trial.graph.precision,
            trial.fastest,
            scores.map50,
            scores.map50_95,
            comparison.map50_95.points,
            *self.speed(model, trial),
            trial.fastest == SIMULATED,
            len(trial.graph.content) / 1e6,
            gflops(model),
            breach,
        )

    def speed(self, model: Model, trial: Trial) -> tuple[float, float]:
        """Latency in ms, and speed-up over the original."""
        if trial.fastest == SIMULATED:
            latency_ms = self.costs.total_ms(model, trial.graph.precision)
            return latency_ms, self.costs.total_ms(self.original, "fp32") / latency_ms
        baseline = next(each for each in self.baselines if each.graph.target == trial.graph.target)
        feed = to_feed(self._selftest[:1])
        jobs = {each: partial(each.backends[each.fastest], feed) for each in (baseline, trial)}
        timed = time_interleaved(jobs, _TIMING_S)
        return timed[trial].p50_ms, timed[baseline].p50_ms / timed[trial].p50_ms

    @cached_property
    def _degraded_baseline(self) -> dict[str, Evaluation]:
        return self._degraded(self.baselines[0])

    def _degraded(self, trial: Trial) -> dict[str, Evaluation]:
        conditions = degradations(self.val.spec)
        return evaluate_degraded(
            trial.pipeline(), self.val, conditions, self.recipe.degraded_frames
        )
