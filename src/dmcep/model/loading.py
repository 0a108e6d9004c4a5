"""Opens a checkpoint's float weights on a backend."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dmcep.core.errors import DmcepError, require_extra
from dmcep.model.cuda_backend import CudaBackend
from dmcep.model.network import Decoded, Dmcep
from dmcep.model.torch_backend import TorchBackend
from dmcep.runtime.backend import Backend


def open_torch_backend(model: Dmcep, name: str, threads: int | None) -> Backend:
    """`torch` is FP16 with CUDA graphs where there is a GPU, and FP32 on a CPU."""
    if name not in ("torch", "torch-tensorrt"):
        raise DmcepError(
            f"A checkpoint runs on torch or torch-tensorrt, not on {name!r}. "
            "Make a bundle with `dmcep export`."
        )
    if threads:
        torch.set_num_threads(threads)
    if not torch.cuda.is_available():
        if name == "torch":
            return TorchBackend(model)
        raise DmcepError(f"{name} needs a GPU, and PyTorch sees none. Use --backend torch.")
    try:
        return CudaBackend(model, name, compiler=None if name == "torch" else _tensorrt_compiled)
    except torch.OutOfMemoryError as error:
        raise DmcepError("The GPU has too little free memory. Stop other GPU programs.") from error


def _tensorrt_compiled(model: Decoded, inputs: tuple[Tensor, ...]) -> Callable[..., Any]:
    require_extra("torch-tensorrt", "torch_tensorrt")
    import torch_tensorrt

    program = torch.export.export(model, inputs)
    # Precision follows the model's own types, which is the default from Torch-TensorRT 2.10.
    return torch_tensorrt.dynamo.compile(program, list(inputs), truncate_double=True)
