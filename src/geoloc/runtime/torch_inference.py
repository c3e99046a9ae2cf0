"""Device and precision selection for torch networks: training, the baselines and the third-party matchers."""

from functools import cache

import numpy as np
import torch
from torch import nn

from geoloc.arrays import Array
from geoloc.errors import GeolocError
from geoloc.runtime.devices import parse_gpu_index


def select_torch_device(name: str = "auto") -> torch.device:
    """Return the device `name` (auto, cpu, cuda or cuda:N), or raise `GeolocError` if it is unavailable."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if (gpu := parse_gpu_index(name)) is not None and gpu >= torch.cuda.device_count():
        raise GeolocError(f"torch finds no device {name} on this machine; use --device cpu")
    return torch.device(name)


@cache
def select_fast_dtype(device: torch.device) -> torch.dtype:
    """Return a half-precision type if `device` supports one natively, or else float32."""
    # Emulated half precision is many times slower than float32.
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def prepare_for_inference[Module: nn.Module](network: Module, device: torch.device) -> Module:
    """Convert `network` in place to evaluation mode, channels-last layout and the fastest type on `device`."""
    network.eval().requires_grad_(False)
    return network.to(device, select_fast_dtype(device), memory_format=torch.channels_last)  # type: ignore[call-overload]


def to_batch(images: Array, masks: Array, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Convert (n, h, w, 3) `images` and (n, h, w) `masks` to NCHW tensors on `device`."""
    pixels = torch.from_numpy(np.ascontiguousarray(images)).to(device).permute(0, 3, 1, 2)
    return pixels, torch.from_numpy(np.ascontiguousarray(masks)).to(device)[:, None]
