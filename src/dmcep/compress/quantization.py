"""Steps 6 and 7 of the ladder: INT8, then QAT and float layers if it costs too much."""

import copy
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dmcep.compress.qat import adapted_to_int8
from dmcep.compress.recover import epoch_seconds
from dmcep.compress.steps import Made, Step, StepTaker
from dmcep.core.spec import TARGETS
from dmcep.data.frames import FrameSet
from dmcep.export.calibration import calibrate
from dmcep.export.layers import LayerGraph
from dmcep.model.bare import Model
from dmcep.model.network import Dmcep

_RUNS = 12


class Quantization:
    def __init__(self, taker: StepTaker, train: FrameSet, until_s: float) -> None:
        self.taker, self.judge, self.recipe = taker, taker.judge, taker.judge.recipe
        self.train, self.until_s = train, until_s

    def climb(self, start: Step) -> tuple[Step, Step]:
        """The step to ship, and the best INT8 step, which the other graph may still use."""
        best = self.taker.take("int8", start, "int8", partial(self._calibrated, start.model))
        assert best is not None
        wanted = isinstance(best.model, Dmcep) and self._too_costly(best, start)
        if wanted and self.taker.spent_s + self._qat_s(best) < self.until_s:
            best = self._tried("qat", best, self._trained)
        # Float layers cost speed, so they are for a broken budget only.
        if best.figures.breach and self.taker.spent_s < self.until_s:
            best = self._tried("fallback", best, self._partly_float)
        on_time = self.taker.spent_s < self.until_s
        if self.judge.target == "cpu" and on_time and not self._too_costly(best, start):
            step = self.taker.take("inputs", best, "int8", partial(self._integer_inputs, best))
            if step and not step.fault(best) and not self._too_costly(step, start):
                best = step
        return start if best.fault(start) else best, best

    def _too_costly(self, step: Step, start: Step) -> bool:
        cost = step.figures.drop - start.figures.drop
        return bool(step.figures.breach) or cost > self.recipe.budget.int8

    def _tried(self, name: str, best: Step, make: Callable[[Step, Path], Made | None]) -> Step:
        step = self.taker.take(name, best, "int8", partial(make, best)) or best
        return min(best, step, key=lambda each: (bool(each.figures.breach), each.figures.drop))

    def _qat_s(self, step: Step) -> float:
        probe = partial(epoch_seconds, step.network, step.network, self.train, self.recipe.qat)
        return self.recipe.qat.epochs * self.taker.journal.remember("epoch of QAT", probe)

    def _calibrated(self, model: Model, _: Path) -> Made:
        frames = self.train.balanced(self.recipe.calibration_frames)
        result = copy.deepcopy(model)
        result.int8 = dict.fromkeys(TARGETS, calibrate(self.judge.traced(result), frames))
        return Made(result, f"{len(frames)} frames")

    def _integer_inputs(self, step: Step, _: Path) -> Made:
        """In a thin network, float first convolutions take a fifth of a CPU's time."""
        model, ranges = copy.deepcopy(step.model), step.model.int8["cpu"]
        first = LayerGraph(self.judge.traced(model)).first_layers()
        kept = tuple(name for name in ranges.float_layers if name not in first)
        model.int8["cpu"] = replace(ranges, float_layers=kept)
        return Made(model, "first convolutions in INT8")

    def _trained(self, step: Step, state_file: Path) -> Made:
        schedule = self.recipe.qat
        result = adapted_to_int8(step.network, self.judge.target, self.train, schedule, state_file)
        steps = schedule.epochs * schedule.steps_per_epoch
        return Made(result, f"{steps} steps", steps)

    def _partly_float(self, step: Step, _: Path) -> Made | None:
        """Return blocks to float, in the order of mAP won back, until the budget holds."""
        judge, model = self.judge, copy.deepcopy(step.model)
        ranges = model.int8[judge.target]
        layers = [x for x in LayerGraph(judge.traced(model)).layers if x not in ranges.float_layers]
        blocks: dict[str, list[str]] = defaultdict(list)
        for index, name in enumerate(layers):
            # A bare graph has no modules that we know, so it is cut into runs of layers.
            run = f"part {index * _RUNS // len(layers) + 1} of {_RUNS}"
            blocks[_block_of(name) if isinstance(model, Dmcep) else run].append(name)

        def set_float(chosen: list[str]) -> Model:
            layers = (name for block in chosen for name in blocks[block])
            wider = replace(ranges, float_layers=(*ranges.float_layers, *layers))
            model.int8 = dict.fromkeys(TARGETS, wider)
            return model

        def accuracy(block: str) -> float:
            return judge.trial(set_float([block]), judge.target, "int8").validation.overall.map50_95

        order = sorted(blocks, key=accuracy, reverse=True)
        for count in range(1, len(order) // 2 + 1):
            trial = judge.trial(set_float(order[:count]), judge.target, "int8")
            if not judge.figures(model, trial, before_int8=False).breach:
                return Made(model, f"float: {', '.join(order[:count])}")
        return None


def _block_of(layer: str) -> str:
    """Such as `backbones.depth.stem`, `smcfa` or `head.sides`."""
    parts = layer.split(".")
    return ".".join(parts[: {"backbones": 3, "head": 2}.get(parts[0], 1)])
