"""Data-parallel training under `torchrun`. Only the main process, rank 0, writes files."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

_TIMEOUT = timedelta(hours=12)
"""The other processes wait while the main one searches, exports and measures."""


@dataclass(frozen=True)
class Distributed:
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def broadcast[T](self, value: T) -> T:
        """The main process's `value`, in every process. Its tensors must be on the CPU."""
        values = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(values, 0, device=torch.device("cpu"))
        return values[0]

    def all_gather[T](self, value: T) -> list[T]:
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def data_parallel(self, model: nn.Module) -> Any:
        if self.world_size == 1:
            return model
        return nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)

    def average_buffers(self, model: nn.Module) -> None:
        """BatchNorm's running statistics are the only state that each process keeps for itself."""
        for buffer in model.buffers() if self.world_size > 1 else ():
            if buffer.is_floating_point():
                dist.all_reduce(buffer)
                buffer /= self.world_size


SINGLE_PROCESS = Distributed()


def get_distributed() -> Distributed:
    initialized = dist.is_available() and dist.is_initialized()
    return Distributed(dist.get_rank(), dist.get_world_size()) if initialized else SINGLE_PROCESS


def init_distributed(device: torch.device) -> Distributed:
    """Join the process group until the process ends, if `torchrun` started it."""
    if "TORCHELASTIC_RUN_ID" in os.environ and not dist.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=_TIMEOUT)
        atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
    return get_distributed()
