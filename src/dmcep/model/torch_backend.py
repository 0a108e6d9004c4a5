"""Runs a network in plain PyTorch, in FP32, on whichever device it is."""

import numpy as np
import torch

from dmcep.model.cuda_backend import CudaBackend
from dmcep.model.fold import folded
from dmcep.model.network import Decoded, Dmcep
from dmcep.runtime.backends.base import Backend, Options
from dmcep.runtime.pipeline import Pipeline
from dmcep.vision.preprocess import Feed


class TorchBackend(Backend):
    name = "torch"
    batch = 8

    def __init__(self, model: Dmcep) -> None:
        self._model = Decoded(folded(model)).eval()
        self._model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def open(cls, model: Dmcep, options: Options) -> Backend:
        """FP16 with CUDA graphs where there is a GPU, and FP32 on a CPU."""
        if options.threads:
            torch.set_num_threads(options.threads)
        return CudaBackend.open(model, options) if torch.cuda.is_available() else cls(model)

    @staticmethod
    def version() -> str:
        return f"{torch.__version__}, on the {'GPU' if torch.cuda.is_available() else 'CPU'}"

    @staticmethod
    def device() -> str:
        return (CudaBackend if torch.cuda.is_available() else Backend).device()

    @torch.inference_mode()
    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = self._model(**self._model.network.tensors(feed))
        return boxes.cpu().numpy(), scores.cpu().numpy()


def torch_pipeline(model: Dmcep) -> Pipeline:
    return Pipeline(TorchBackend(model), model.spec.names, model.spec.input)
