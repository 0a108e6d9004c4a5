"""Runs the stages, and keeps each that pays."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import onnx

from dmcep.compress.cache import Cache, key_of
from dmcep.compress.measure import Measurer, Metrics
from dmcep.compress.passes.base import Context, Pass, PassResult, Step
from dmcep.compress.stages import Stage
from dmcep.core.config import parse
from dmcep.core.files import write_atomic
from dmcep.core.log import log
from dmcep.data.frames import FrameSet
from dmcep.export.exported import ExportedModel
from dmcep.export.graphs import Graph
from dmcep.export.writer import write_bundle
from dmcep.importing.lifting import lift
from dmcep.model.architecture import Int8Ranges
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.imported import Model
from dmcep.model.lifted.network import LiftedModel

GRAPH, _CHECKPOINT, _STATE = "graph.onnx", "model.safetensors", "resume.safetensors"
_LIFTED = "lifted.onnx"
_PUBLISHING_COST = 5
"""In units of the time that it takes to measure the original."""
_MOST_HELD_BACK = 0.2


class PassRunner:
    """Runs each pass once, and measures and stores its result."""

    def __init__(
        self,
        measurer: Measurer,
        cache: Cache,
        train: FrameSet,
        provenance: dict[str, str],
        budget_s: float,
    ) -> None:
        self.measurer, self.cache, self.train, self.provenance = measurer, cache, train, provenance
        self.steps: list[Step] = []
        self._finished: dict[Step, Step] = {}
        self._left_s = budget_s
        self._step("fold", cache.root, lambda _: PassResult(measurer.original, "the original"))
        self._measuring_s = budget_s - self._left_s
        self._left_s -= _PUBLISHING_COST * self._measuring_s

    def search(self, stages: list[Stage], finishing: Stage, others: int = 0) -> Step:
        """The fastest step within the budget. It leaves time for finishing `others` too."""
        best, each_s = self.steps[0], _PUBLISHING_COST * self._measuring_s
        held_s = min(others * each_s, _MOST_HELD_BACK * max(self._left_s, 0))
        self._left_s -= held_s
        context = self._context(best, best)
        forecasts_s = [sum(x.forecast_s(context) for x in each) for each in (*stages, finishing)]
        for number, stage in enumerate(stages):
            step = self.run_stage(stage, best, sum(forecasts_s[number:]))
            best = best if step.fault(best) else step
        self._left_s += held_s
        return best

    def finish(self, start: Step, finishing: Stage) -> Step:
        if start not in self._finished:
            step = self.run_stage(finishing, start)
            self._finished[start] = start if step.fault(start) else step
        return self._finished[start]

    @property
    def can_finish_another(self) -> bool:
        return self._left_s > self._measuring_s

    @property
    def tuned(self) -> list[Step]:
        """The fine-tuned models in float, each as its last fine-tuning left it."""
        trained = [x for x in self.steps if x.result.training_steps and not x.model.int8]
        return [step for step in trained if not any(later.parent is step for later in trained)]

    def exported(self, step: Step) -> ExportedModel:
        graph = Graph(
            self.measurer.target, step.metrics.precision, (step.folder / GRAPH).read_bytes()
        )
        return self.measurer.pinned(step.model, graph, step.metrics.backend)

    def run_stage(self, stage: Stage, start: Step, forecast_s: float = 0) -> Step:
        """Its last step, or `start` if it does not apply. `forecast_s` is for all that is left."""
        context = self._context(start, start)
        if not all(each.applies(start.model, context) for each in stage if each.required):
            return start
        forecast_s = forecast_s or sum(each.forecast_s(context) for each in stage)
        left_s = max(min(forecast_s, self._left_s), 0) + _PUBLISHING_COST * self._measuring_s
        step, end_s = start, self._left_s - left_s
        for index, each in enumerate(stage):
            context = self._context(start, step)
            if not (each.required or each.applies(step.model, context)):
                continue
            minutes = max((self._left_s - end_s) / 60, 1)
            log.info("Running %s; up to about %.0f min left in all", each.name, minutes)
            if new := self._run_pass(each.resolved(step.model, context), context):
                waits = any(later.required for later in stage[index + 1 :])
                self.steps[-1] = new = replace(new, parent=step, awaits_fine_tuning=waits)
                step = new if each.accepts(new, context) else step
        return step

    def _run_pass(self, each: Pass[Any], context: Context) -> Step | None:
        def run(state_file: Path) -> PassResult | None:
            return each.run(context.current.model, replace(context, state_file=state_file))

        return self._step(each.name, key_of(context.current.key, each), run)

    def _context(self, start: Step, current: Step) -> Context:
        times_s = self._left_s, self._measuring_s
        train = self.train.at(current.model.spec.input)
        return Context(train, self.measurer, self.cache, self.steps, start, current, *times_s)

    def _step(self, name: str, key: str, run: Callable[[Path], PassResult | None]) -> Step | None:
        folder = self.cache.folder_for(f"{len(self.steps) + 1:02d}-{name}", key)

        def work() -> dict[str, Any]:
            start, result = time.monotonic(), run(folder / _STATE)
            record = self._measure_and_store(result, folder) if result else {}
            return record | {"seconds": time.monotonic() - start}

        record = self.cache.remember(key, work)
        if "metrics" in record and not (folder / GRAPH).exists():  # The user has deleted it.
            record = self.cache.remember(key, work, again=True)
        self._left_s -= record["seconds"]
        (folder / _STATE).unlink(missing_ok=True)
        if "metrics" not in record:
            return None
        # From the file even when just made, so that a resumed run goes on from the same bits.
        result = PassResult(self._restored(folder, record["int8"]), *record["result"])
        self.steps.append(Step(name, folder, result, metrics := Metrics(**record["metrics"])))
        outcome = f"{metrics.speedup:.1f}x, mAP50-95 {100 * metrics.map50_95:.1f}"
        log.info("%s (%s): %s; %s", name, result.detail, outcome, metrics.breach or "in budget")
        return self.steps[-1]

    def _measure_and_store(self, result: PassResult, folder: Path) -> dict[str, Any]:
        model, measurer = result.model, self.measurer
        unchanged = model is measurer.original
        exported = measurer.baselines[0] if unchanged else measurer.export(model)
        metrics = measurer.metrics(model, exported, before_int8=not model.int8)
        if isinstance(model, LiftedModel):
            write_atomic(folder / _LIFTED, model.to_onnx().SerializeToString())
        else:
            save_checkpoint(model, folder / _CHECKPOINT)
        if not metrics.breach:
            graphs = measurer.baselines if unchanged else measurer.shipped(model, exported, False)
            provenance = self.provenance if unchanged else self.provenance | {"steps": folder.name}
            write_bundle(folder / "bundle", graphs, metrics.gflops, provenance, measure="fastest")
        write_atomic(folder / GRAPH, exported.graph.content)
        ranges = {target: asdict(each) for target, each in model.int8.items()}
        return {"result": result[1:], "metrics": asdict(metrics), "int8": ranges}

    def _restored(self, folder: Path, ranges: dict[Any, Any]) -> Model:
        original = self.measurer.original
        if isinstance(original, LiftedModel):
            model = lift(original.spec, onnx.load(folder / _LIFTED))
            model.int8 = {k: parse(Int8Ranges, v, folder) for k, v in ranges.items()}
            return model.to(original.device)
        return load_checkpoint(folder / _CHECKPOINT).to(original.device)
