"""Estimates each layer's time from its arithmetic and its memory traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dmcep.core.spec import Precision, Target
from dmcep.model.counting import count_work
from dmcep.model.network import Dmcep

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

    def layer_ms(self, model: Dmcep, precision: Precision = "int8") -> dict[str, float]:
        """The part of each layer's time that shrinks with it."""
        return {
            name: self.module_factors.get(name.split(".")[0], 1)
            * _BYTES[precision]
            * (
                work.multiplications
                * (_DEPTHWISE_SLOWDOWN if work.depthwise else 1)
                / self.int8_multiplications_per_ms
                + work.values / self.bytes_per_ms
            )
            for name, work in count_work(model).items()
        }

    def total_ms(self, model: Dmcep, precision: Precision) -> float:
        return sum(ms + self.launch_ms for ms in self.layer_ms(model, precision).values())


# Round figures for two desktop cores and for a small Orin. They steer cuts, and promise no speed.
COST_MODELS: dict[Target, CostModel] = {
    "cpu": CostModel(8e8, 4e7, 0.004, channel_multiple=8),
    "tensorrt": CostModel(5e9, 6e7, 0.01, channel_multiple=16),
}
