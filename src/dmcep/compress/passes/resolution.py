"""Shrinks the network's input. Time falls with the pixels, and small objects set the limit."""

import copy
from dataclasses import dataclass, replace

from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.model.imported import Model
from dmcep.model.network import Dmcep
from dmcep.tasks import task_of
from dmcep.vision.spec import STRIDES, input_size

_SCALES = (0.9, 0.8, 0.7, 0.6, 0.5)


@dataclass(frozen=True)
class ShrinkInput(Pass[Dmcep]):
    name = "resolution"
    smallest: float
    """The shortest side that is allowed, as a share of the original's."""
    reach: float = 0
    """Points beyond the budget that it may cost, for fine-tuning to win back."""

    def applies(self, model: Model, context: Context) -> bool:
        # A task that knows its input has a fixed scale, as a B-scan's instrument has.
        return isinstance(model, Dmcep) and not task_of(model.spec.input).known_input(STRIDES[-1])

    def run(self, model: Dmcep, context: Context) -> PassResult | None:
        first, now, result = context.measurer.original.spec.input, model.spec.input, None
        shape = first.height, first.width
        sizes = (input_size(shape, round(x * max(shape))) for x in _SCALES if x >= self.smallest)
        for height, width in dict.fromkeys(sizes):
            if height * width < now.height * now.width and max(height, width) >= 2 * STRIDES[-1]:
                smaller = with_input_size(model, height, width)
                if context.measurer.out_of_reach(smaller, self.reach):
                    break
                result = PassResult(smaller, f"input of {width}x{height}")
        return result


def with_input_size(model: Dmcep, height: int, width: int) -> Dmcep:
    """Frames are tiled as before, though rounding may change the input's aspect."""
    result, old = copy.deepcopy(model), model.spec.input
    new = replace(old, height=height, width=width, aspect=old.aspect or old.width / old.height)
    result.spec = replace(model.spec, input=new)
    return result
