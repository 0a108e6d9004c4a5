"""Where PyTorch computes, and in which precision."""

import os
from functools import cache

import torch

from dmcep.core.errors import DmcepError


def pick_device(name: str | None = None) -> torch.device:
    """The device that was asked for, or else a GPU if there is one."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        if device == torch.device("cuda"):  # Under torchrun each process takes its own GPU.
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, AttributeError) as error:
        raise DmcepError(
            f"PyTorch cannot use the device {name!r}. Use --device cpu, or cuda with a GPU."
        ) from error
    return device


@cache
def fast_dtype(device: torch.device) -> torch.dtype:
    """The narrowest type that `device` computes natively. Emulated bfloat16 is very slow."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
