"""What PyTorch can compute on here, and in which precision."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import torch

from .hardware import available_memory, core_count


def limit_threads(processes: int = 1) -> None:
    """Keep PyTorch and OpenCV to one process's share of the cores. Lower settings stand."""
    share = max(min(torch.get_num_threads(), core_count()) // processes, 1)
    if share < torch.get_num_threads():
        torch.set_num_threads(share)
    share = max(core_count() // processes, 1)
    if share < cv2.getNumThreads():
        cv2.setNumThreads(share)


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


def free_memory(device: torch.device) -> int:
    """Bytes that tensors on the device could take now."""
    if device.type != "cuda":
        return available_memory()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


@contextmanager
def kernel_choices_restored() -> Iterator[None]:
    """Training chooses kernels for the whole process, which may go on to other work."""
    benchmark, deterministic = torch.backends.cudnn.benchmark, torch.get_deterministic_debug_mode()
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = benchmark
        if deterministic != torch.get_deterministic_debug_mode():
            torch.set_deterministic_debug_mode(deterministic)
