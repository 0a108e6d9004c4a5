"""The passes in their order, and the search that keeps each stage that pays."""

import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from dmcep.compress.cache import Cache, key_of
from dmcep.compress.measure import Measurer, Metrics
from dmcep.compress.passes.base import Context, Pass, PassResult, Step
from dmcep.compress.passes.channels import FreeChannels, PruneChannels
from dmcep.compress.passes.distill import Distill, DistillAgain, gentler, longer
from dmcep.compress.passes.fusion_weights import ConstantFusion, PooledFusion
from dmcep.compress.passes.levels import PruneLevels
from dmcep.compress.passes.mixed_precision import FloatFallback, Int8Inputs
from dmcep.compress.passes.ptq import Ptq
from dmcep.compress.passes.qat import Qat
from dmcep.compress.passes.smcfa import PruneSmcfa
from dmcep.compress.recipe import CompressRecipe
from dmcep.core.config import parse
from dmcep.core.files import write_atomic
from dmcep.core.log import log
from dmcep.data.frames import FrameSet
from dmcep.export.writer import write_bundle
from dmcep.model.architecture import Int8Ranges
from dmcep.model.checkpoint import load_checkpoint, save_checkpoint
from dmcep.model.imported import ImportedModel, Model
from dmcep.train.recipe import Schedule

Stage = list[Pass[Any]]
"""Passes that are kept or undone together, by whether the last leaves a faster model in budget."""
GRAPH, _CHECKPOINT, _STATE = "graph.onnx", "model.safetensors", "resume.safetensors"
_FITTING_FRAMES = 32
_PUBLISHING_COST = 5
"""In units of the time that it takes to measure the original."""


def stages(recipe: CompressRecipe) -> list[Stage]:
    tuning, frames = recipe.recovery, min(_FITTING_FRAMES, recipe.calibration_frames)
    probe = Schedule(batch=tuning.batch, crop=tuning.crop, seed=tuning.seed, augment=tuning.augment)

    def pruning_round(depth: float) -> Stage:
        # Once a round has failed at half depth too, ReLU or constant weights may be the cause.
        bold, reach = depth > 0.25, depth * recipe.recoverable
        return [
            *[ConstantFusion(frames)] * bold,
            *[PruneLevels(probe, reach), PruneSmcfa(frames, reach)] * (reach > 0),
            PruneChannels(probe, (1 - recipe.cut) ** depth),
            Distill(tuning, recipe.relu * bold),
            DistillAgain(gentler(tuning), recipe.relu * bold),
            DistillAgain(longer(tuning), recipe.relu * bold),
        ]

    return [
        [ConstantFusion(frames)],
        [PooledFusion(frames, tuning.seed)],
        [PruneSmcfa(frames)],
        [PruneLevels(probe)],
        [FreeChannels(probe)] * recipe.free_channels,
        *(pruning_round(0.5**number) for number in range(recipe.rounds)),
        [Ptq(recipe.calibration_frames), Qat(recipe.qat), FloatFallback(), Int8Inputs()],
    ]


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
        self._left_s = budget_s
        self._step("fold", cache.root, lambda _: PassResult(measurer.original, "the original"))
        self._measuring_s = budget_s - self._left_s
        self._left_s -= _PUBLISHING_COST * self._measuring_s

    def search(self, stages: list[Stage]) -> Step:
        """The fastest step within the budget."""
        best = self.steps[0]
        context = self._context(best, best)
        forecasts_s = [sum(each.forecast_s(context) for each in stage) for stage in stages]
        for number, stage in enumerate(stages):
            context = self._context(best, best)
            if all(each.applies(best.model, context) for each in stage if each.required):
                left_s = max(min(sum(forecasts_s[number:]), self._left_s), 0)
                step = self._run_stage(stage, best, left_s + _PUBLISHING_COST * self._measuring_s)
                best = best if step.fault(best) else step
        return best

    def _run_stage(self, stage: Stage, start: Step, left_s: float) -> Step:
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
        return Context(self.train, self.measurer, self.cache, self.steps, start, current, *times_s)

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
        if not isinstance(model, ImportedModel):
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
        if isinstance(original, ImportedModel):  # Only its ranges ever change.
            return replace(
                original, int8={k: parse(Int8Ranges, v, folder) for k, v in ranges.items()}
            )
        return load_checkpoint(folder / _CHECKPOINT).to(original.device)
