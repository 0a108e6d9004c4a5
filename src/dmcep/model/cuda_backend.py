"""Runs a network on a GPU in FP16, replayed as one CUDA graph."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dmcep.core.errors import DmcepError
from dmcep.core.machine import cpu_description
from dmcep.model.fold import folded
from dmcep.model.network import Decoded, Dmcep
from dmcep.runtime.backends.base import Backend, Lanes, Options
from dmcep.vision.preprocess import Feed

Compiler = Callable[[Decoded, tuple[Tensor, ...]], Callable[..., Any]]
_WARM_UP_RUNS = 3


class CudaBackend(Lanes):
    name = "torch"

    def __init__(self, model: Dmcep, batch: int = 1) -> None:
        self.batch = batch
        # Only the network is halved: FP16 cannot hold the cells' coordinates.
        network = folded(model).to("cuda", torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
        size = model.spec.input
        inputs = {"image": torch.zeros(batch, size.channels, size.height, size.width).byte()}
        if size.depth:
            inputs["depth"] = torch.zeros(batch, 2, size.height, size.width)
        super().__init__(lambda: _Lane(Decoded(network).eval(), inputs, self.compile).run)

    @classmethod
    def open(cls, model: Dmcep, options: Options) -> Backend:
        cls.version()
        try:
            return cls(model)
        except torch.OutOfMemoryError as error:
            raise DmcepError("The GPU has too little free memory. Stop other programs.") from error

    @staticmethod
    def compile(model: Decoded, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        return model

    @staticmethod
    def version() -> str:
        if not torch.cuda.is_available():
            raise DmcepError("PyTorch sees no GPU. Install its CUDA build, or use --backend torch.")
        return str(torch.__version__)

    @staticmethod
    def device() -> str:
        return f"{torch.cuda.get_device_name()} with {cpu_description()}"


class TorchTensorRt(CudaBackend):
    name = "torch-tensorrt"

    @staticmethod
    def compile(model: Decoded, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
        import torch_tensorrt

        program = torch.export.export(model, inputs)
        # Precision follows the model's own types, which is the default from Torch-TensorRT 2.10.
        return torch_tensorrt.dynamo.compile(program, list(inputs), truncate_double=True)

    @staticmethod
    def version() -> str:
        CudaBackend.version()
        return str(importlib.import_module("torch_tensorrt").__version__)


class _Lane:
    @torch.no_grad()
    def __init__(self, model: Decoded, inputs: dict[str, Tensor], compiler: Compiler) -> None:
        self._pinned = {name: tensor.pin_memory() for name, tensor in inputs.items()}
        self._inputs = tuple(tensor.cuda() for tensor in inputs.values())
        # Kept, because the graph replays on its memory.
        self._model = compiler(model, self._inputs)
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream), torch.backends.cudnn.flags(True, benchmark=True):
            for _ in range(_WARM_UP_RUNS):
                shaped = self._model(*self._inputs)
            self._results = [each.cpu().pin_memory() for each in shaped]
            with torch.cuda.graph(self._graph, stream=self._stream):
                for device, host in zip(self._inputs, self._pinned.values(), strict=True):
                    device.copy_(host, non_blocking=True)
                for host, device in zip(self._results, self._model(*self._inputs), strict=True):
                    host.copy_(device, non_blocking=True)

    def run(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        count = len(feed["image"])
        for name, host in self._pinned.items():
            host.numpy()[:count] = feed[name]
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        boxes, scores = (each.numpy()[:count].copy() for each in self._results)
        return boxes, scores
