"""Move pixels to the device and results back.

Pinned buffers come from PyTorch's caching host allocator, which hands a buffer out again once the
copy that used it has finished.
"""

import functools
import warnings

import numpy as np
import torch
from torch import Tensor

_CHUNK_BYTES = 4 << 20

warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def as_tensor(array: np.ndarray) -> Tensor:
    """A tensor for reading only, which shares the array's memory when that is contiguous."""
    return torch.from_numpy(array if min(array.strides) >= 0 else array.copy())


def upload(pixels: Tensor, device: torch.device) -> Tensor:
    """N,H,W,C pixels on the device. Each chunk travels while the host stages the next one."""
    if device.type != "cuda" or pixels.is_cuda:
        return pixels.to(device)
    compute, copying = torch.cuda.current_stream(device), _copy_stream(device)
    with torch.cuda.stream(copying):
        uploaded = torch.empty(pixels.shape, dtype=pixels.dtype, device=device)
        axis = 0 if len(pixels) > 1 else 1
        count = pixels.nbytes // _CHUNK_BYTES + 1
        chunks = zip(pixels.chunk(count, axis), uploaded.chunk(count, axis), strict=True)
        for source, target in chunks:
            target.copy_(_pinned(source), non_blocking=True)
    compute.wait_stream(copying)
    uploaded.record_stream(compute)
    return uploaded


def download(values: Tensor) -> np.ndarray:
    """The values as a contiguous array on the host."""
    return (_pinned(values) if values.is_cuda else values.cpu().contiguous()).numpy()


def _pinned(values: Tensor) -> Tensor:
    return torch.empty(values.shape, dtype=values.dtype, pin_memory=True).copy_(values)


@functools.cache
def _copy_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
