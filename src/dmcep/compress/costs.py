"""Estimates each layer's time from its arithmetic and its memory traffic."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dmcep.model.counting import count_work
from dmcep.model.imported import Model
from dmcep.runtime.profile import Profile, module_of
from dmcep.vision.spec import Precision, Target

_BYTES: dict[Precision, int] = {"fp32": 4, "fp16": 2, "int8": 1}
_DEPTHWISE_SLOWDOWN = 8
"""Depthwise convolutions cannot use matrix units."""


@dataclass(frozen=True)
class CostModel:
    int8_multiplications_per_ms: float
    bytes_per_ms: float
    launch_ms: float
    channel_multiple: int
    """Channel counts that the target's kernels run without padding."""
    module_factors: Mapping[str, float] = field(default_factory=dict)
    """Measured over estimated time, for each top-level module."""

    def layer_ms(self, model: Model, precision: Precision = "int8") -> dict[str, float]:
        """The part of each layer's time that shrinks with it."""
        times_ms = {}
        for name, work in count_work(model).items():
            arithmetic = work.multiplications * (_DEPTHWISE_SLOWDOWN if work.depthwise else 1)
            int8_ms = (
                arithmetic / self.int8_multiplications_per_ms + work.values / self.bytes_per_ms
            )
            times_ms[name] = self._factor(name) * _BYTES[precision] * int8_ms
        return times_ms

    def module_ms(self, model: Model, precision: Precision) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for name, ms in self.layer_ms(model, precision).items():
            totals[module_of(name)] += ms + self._factor(name) * self.launch_ms
        return totals

    def total_ms(self, model: Model, precision: Precision) -> float:
        return sum(self.module_ms(model, precision).values())

    def fitted(self, model: Model, profile: Profile) -> "CostModel":
        """Scaled so that each of `model`'s modules takes the time that was measured for it."""
        estimated = self.module_ms(model, profile.precision)
        measured = {name: ms for name, ms in profile.modules_ms.items() if ms > 0}
        factors = {name: measured[name] / ms for name, ms in estimated.items() if name in measured}
        return replace(self, module_factors=factors)

    def _factor(self, layer: str) -> float:
        return self.module_factors.get(module_of(layer), 1)


# Round figures for two desktop cores and for a small Orin. They steer cuts, and promise no speed.
COST_MODELS: dict[Target, CostModel] = {
    "cpu": CostModel(8e8, 4e7, 0.004, channel_multiple=8),
    "tensorrt": CostModel(5e9, 6e7, 0.01, channel_multiple=16),
}
