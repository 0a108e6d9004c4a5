"""Moves single layers between float and INT8."""

import copy
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from dmcep.compress.passes.base import Context, Pass, PassResult, Step
from dmcep.compress.passes.ptq import breaks_the_budget, costs_too_much, more_accurate
from dmcep.export.layers import LayerGraph
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep

_PARTS = 12


@dataclass(frozen=True)
class FloatFallback(Pass[Model]):
    """Returns blocks to float, in the order of mAP won back, until the budget holds."""

    name = "fallback"
    least_gain: float = 0
    """It is skipped unless INT8 has made the model at least this many times as fast."""

    def applies(self, model: Model, context: Context) -> bool:
        pays = context.current.metrics.speedup >= self.least_gain * context.start.metrics.speedup
        return pays and breaks_the_budget(context.current, context) and context.left_s > 0

    def run(self, model: Model, context: Context) -> PassResult | None:
        measurer, result = context.measurer, copy.deepcopy(model)
        ranges = model.int8[measurer.target]
        layers = [
            x for x in LayerGraph(measurer.traced(result)).layers if x not in ranges.float_layers
        ]
        blocks: dict[str, list[str]] = defaultdict(list)
        for index, name in enumerate(layers):
            # An imported graph has no modules that we know, so it is cut into equal parts.
            part = f"part {index * _PARTS // len(layers) + 1} of {_PARTS}"
            blocks[_block_of(name) if isinstance(model, Dmcep) else part].append(name)

        def with_float(chosen: Iterable[str]) -> Model:
            kept = (*ranges.float_layers, *(name for block in chosen for name in blocks[block]))
            result.int8 = dict.fromkeys(model.int8, replace(ranges, float_layers=kept))
            return result

        def accuracy(block: str) -> float:
            return measurer.export(with_float([block])).validation.overall.map50_95

        order = sorted(blocks, key=accuracy, reverse=True)
        for count in range(1, len(order) // 2 + 1):
            if not measurer.breach(measurer.export(with_float(order[:count]))):
                return PassResult(result, f"float: {', '.join(order[:count])}")
        return None

    def accepts(self, step: Step, context: Context) -> bool:
        return more_accurate(step, context.current)


@dataclass(frozen=True)
class Int8Inputs(Pass[Model]):
    """In a thin network, float first convolutions take a fifth of a CPU's time."""

    name = "inputs"

    def applies(self, model: Model, context: Context) -> bool:
        affordable = context.left_s > 0 and not costs_too_much(context.current, context)
        return context.measurer.target == "cpu" and affordable

    def run(self, model: Model, context: Context) -> PassResult:
        result, ranges = copy.deepcopy(model), model.int8["cpu"]
        first = LayerGraph(context.measurer.traced(result)).first_layers()
        kept = tuple(name for name in ranges.float_layers if name not in first)
        result.int8["cpu"] = replace(ranges, float_layers=kept)
        return PassResult(result, "first convolutions in INT8")

    def accepts(self, step: Step, context: Context) -> bool:
        return not step.fault(context.current) and not costs_too_much(step, context)


def _block_of(layer: str) -> str:
    """Such as `backbones.depth.stem`, `smcfa` or `head.sides`."""
    parts = layer.split(".")
    return ".".join(parts[: {"backbones": 3, "head": 2}.get(parts[0], 1)])
