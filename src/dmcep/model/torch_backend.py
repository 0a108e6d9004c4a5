"""Runs a network in plain PyTorch, in FP32, on whichever device it is."""

import numpy as np
import torch

from dmcep.core.preprocess import Feed
from dmcep.model.fold import folded
from dmcep.model.network import Decoded, Dmcep
from dmcep.runtime.backend import Backend
from dmcep.runtime.pipeline import Pipeline


class TorchBackend(Backend):
    name = "torch"
    batch = 8

    def __init__(self, model: Dmcep) -> None:
        self._model = Decoded(folded(model)).eval()
        self._model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, feed: Feed) -> tuple[np.ndarray, np.ndarray]:
        boxes, scores = self._model(**self._model.network.tensors(feed))
        return boxes.cpu().numpy(), scores.cpu().numpy()


def torch_pipeline(model: Dmcep) -> Pipeline:
    return Pipeline(TorchBackend(model), model.spec.names, model.spec.input)
