"""The processes that train together under `torchrun`. Rank 0 leads, and alone writes files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")
_PATIENCE = timedelta(hours=12)
"""The others wait while the leader searches, exports and measures."""


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, value: T) -> T:
        """The leader's `value`, in every process. Its tensors must be on the CPU."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values, 0, device=torch.device("cpu"))
        return values[0]

    def from_all(self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def sharing_gradients(self, model: nn.Module) -> Any:
        if self.size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

    def average_statistics(self, model: nn.Module) -> None:
        """BatchNorm's running statistics are the only state that each process keeps for itself."""
        for buffer in model.buffers() if self.size > 1 else ():
            if buffer.is_floating_point():
                distributed.all_reduce(buffer)
                buffer /= self.size


ALONE = Team()


def current_team() -> Team:
    joined = distributed.is_available() and distributed.is_initialized()
    return Team(distributed.get_rank(), distributed.get_world_size()) if joined else ALONE


@contextmanager
def joined_team(device: torch.device) -> Iterator[Team]:
    """Join the other processes, if `torchrun` started this one."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield ALONE
        return
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield current_team()
    finally:
        distributed.destroy_process_group()
