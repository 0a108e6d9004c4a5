"""Runs a network in PyTorch."""

import numpy as np
import torch

from dmcep.core.errors import DmcepError
from dmcep.core.preprocess import Feed
from dmcep.model.device import pick_device
from dmcep.model.fold import folded
from dmcep.model.network import Decoded, Dmcep
from dmcep.runtime.pipeline import Pipeline


class TorchBackend:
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


def open_torch_backend(model: Dmcep, name: str, threads: int | None) -> TorchBackend:
    """A checkpoint's float weights, on a GPU if there is one."""
    if name != TorchBackend.name:
        raise DmcepError(
            f"A checkpoint runs on torch, not on {name!r}. Make a bundle with `dmcep export`."
        )
    if threads:
        torch.set_num_threads(threads)
    return TorchBackend(model.to(pick_device()))
