"""Replaces branches of an imported graph by their mean, in the order of harm per millisecond."""

import bisect
import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from dmcep.compress.costs import CostModel
from dmcep.compress.ops.branches import branch_from, branch_starts, object_weights, without_branch
from dmcep.compress.ops.least_squares import sample_inputs
from dmcep.compress.passes.base import Context, Pass, PassResult
from dmcep.model.imported import Model
from dmcep.model.lifted.network import LiftedModel, Node
from dmcep.train.imitation import output_loss
from dmcep.train.recipe import Schedule

_LEAST_SHARE = 0.005
"""Of the model's time. A branch that takes less is not tried."""
_HOPELESS_LOSS = 1.0
"""Against the model's own outputs. By then it has lost some ten points of mAP50-95."""


@dataclass(frozen=True)
class PruneBranches(Pass[LiftedModel]):
    name = "branches"
    probe: Schedule
    reach: float = 0
    """Points beyond the budget that it may cost, for fine-tuning to win back."""

    def applies(self, model: Model, context: Context) -> bool:
        return isinstance(model, LiftedModel) and model.trainable and context.left_s > 0

    def run(self, model: LiftedModel, context: Context) -> PassResult | None:
        measurer, inputs = context.measurer, sample_inputs(model, context.train, self.probe)
        models = list(leaner_models(model, inputs, measurer.costs))
        count = bisect.bisect_left(models, True, key=lambda x: measurer.out_of_reach(x, self.reach))
        if not count:
            return None
        gone = len(model.units) - len(models[count - 1].units)
        return PassResult(models[count - 1], f"{gone} of {len(model.units)} convolutions removed")


@torch.no_grad()
def leaner_models(
    model: LiftedModel, inputs: list[Tensor], costs: CostModel
) -> Iterator[LiftedModel]:
    """The model after each cut, until the outputs for `inputs` have moved beyond repair."""
    wanted, layer_ms = model(*inputs), costs.layer_ms(model)
    weights = object_weights(model, wanted)

    def time_ms(nodes: list[Node]) -> float:
        return sum(layer_ms[x.name] + costs.launch_ms for x in nodes if x.name in layer_ms)

    current, values, loss = model, wanted, 0.0
    # A price seldom falls when another branch goes, so only the lowest is measured again.
    prices = [(-float("inf"), start) for start in branch_starts(model, wanted)]
    heapq.heapify(prices)
    while prices:
        _, start = heapq.heappop(prices)
        if not (branch := branch_from(current, start, values)):
            continue
        if (gained_ms := time_ms(branch.nodes)) < _LEAST_SHARE * time_ms(model.nodes):
            continue
        cut, new_values = without_branch(current, branch, values, weights)
        new_loss = float(output_loss(cut, new_values, model, wanted))
        if not new_loss < _HOPELESS_LOSS:
            continue
        price = max(new_loss - loss, 0) / gained_ms
        if prices and price > 1.5 * prices[0][0]:
            heapq.heappush(prices, (price, start))
        else:
            current, values, loss = cut, new_values, new_loss
            yield current
