"""An exported graph on this machine's backends: how fast and how accurate it really is."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dmcep.data.frames import FrameSet
from dmcep.eval.evaluate import Evaluation, evaluate
from dmcep.eval.thresholds import with_chosen_thresholds
from dmcep.export.graphs import Graph
from dmcep.model.architecture import TaskSpec
from dmcep.perf.timing import time_interleaved
from dmcep.runtime.backends import BACKENDS, REFERENCE, usable_backends
from dmcep.runtime.backends.base import Backend
from dmcep.runtime.bundle import GraphEntry, Measured
from dmcep.runtime.loading import cpu_backends, graph_backend
from dmcep.runtime.pipeline import DEFAULT_THRESHOLD, Pipeline
from dmcep.runtime.selftest import observe
from dmcep.vision.preprocess import Frame, to_feed

CHOOSING_S = 0.25


@dataclass(eq=False)
class ExportedModel:
    """Each figure is measured when it is first asked for."""

    graph: Graph
    spec: TaskSpec
    selftest: list[Frame]
    val: FrameSet | None
    pinned: str | None = None
    """The backend that takes the place of the fastest."""

    @cached_property
    def backends(self) -> dict[str, Backend]:
        names = usable_backends(self.graph.target) or [REFERENCE[self.graph.target]]
        return {name: graph_backend(self.graph.content, name) for name in names}

    @cached_property
    def latencies_ms(self) -> dict[str, float]:
        """Per call, on each backend whose speed means something."""
        feed = to_feed(self.selftest[:1])
        jobs = {k: partial(each, feed) for k, each in self.backends.items() if BACKENDS[k].timed}
        timed = time_interleaved(jobs, CHOOSING_S) if jobs else {}
        return {name: latency.p50_ms for name, latency in timed.items()}

    @cached_property
    def fastest(self) -> str:
        return self.pinned or min(self.backends, key=lambda name: self.latencies_ms.get(name, 0))

    @cached_property
    def validation(self) -> Evaluation:
        """On `val` and the fastest backend, at the thresholds that will ship."""
        assert self.val is not None
        unchosen = Pipeline(self.backends[self.fastest], self.spec.names, self.spec.input)
        return with_chosen_thresholds(evaluate(unchosen, self.val))

    def pipeline(self, backend: str | None = None) -> Pipeline:
        thresholds = self.validation.thresholds.tolist()
        chosen = self.backends[backend or self.fastest]
        return Pipeline(chosen, self.spec.names, self.spec.input, thresholds)

    def entry(self, measure: tuple[str, ...]) -> GraphEntry:
        """For the manifest, with the accuracy on the backends in `measure`."""
        thresholds = self.validation.thresholds if measure else DEFAULT_THRESHOLD
        # Never the engine, which cannot vouch for itself.
        name = REFERENCE[self.graph.target]
        reference = graph_backend(self.graph.content, name)
        rounded = (self.graph.target, self.graph.precision) == ("cpu", "int8")
        others = [each for each in cpu_backends() if rounded and each != name]
        return GraphEntry(
            self.graph.precision,
            tuple(round(x, 4) for x in np.full(len(self.spec.names), thresholds).tolist()),
            observe(reference, self.selftest),
            {name: self._measured(name) for name in measure},
            reference.batch,
            self.graph.float_layers,
            {each: observe(self.backends[each], self.selftest) for each in others},
            self.graph.fp32_scales,
        )

    def _measured(self, backend: str) -> Measured:
        assert self.val is not None
        own = backend == self.fastest
        scores = (self.validation if own else evaluate(self.pipeline(backend), self.val)).overall
        figures = scores.map50, scores.map50_95, scores.precision, scores.recall
        return Measured(*figures, len(self.val), self.latencies_ms.get(backend))
