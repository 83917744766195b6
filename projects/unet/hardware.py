"""What this machine has, and the settings that follow from it."""

import ctypes
import functools
import platform
import shutil

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def unused_gpu_notice() -> str | None:
    """A warning when the machine has an NVIDIA driver that this PyTorch build cannot use."""
    if torch.version.cuda is None and shutil.which("nvidia-smi"):
        return "This machine has an NVIDIA driver, but PyTorch is a CPU build: install a CUDA one."
    return None


def fast_dtype(device: torch.device) -> torch.dtype:
    """The fastest training precision that the device computes natively."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float32


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from unmapping large blocks, whose pages every step would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Return the heap's holes to the system: they would otherwise outgrow what is in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
