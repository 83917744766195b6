"""Loops that do in one pass over memory what takes PyTorch's CPU operators several.

Activations are R,L arrays: each row holds several pixels, so that even a thin layer fills the
vector units. A coefficient has a value for each of the L lanes. NumPy has no bf16, so that arrives
as uint16. Sums go into B,2,L arrays, one block of rows each, so the threads do not change them.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import prange
from numba.extending import overload

_config: Any = numba.config  # Its settings are made when it is imported.
# OpenMP's threads are PyTorch's too. A second pool would fight them for the cores.
_config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
_ZERO = np.float32(0)
Array = np.ndarray


def use_pytorchs_threads() -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, _config.NUMBA_NUM_THREADS))
    if torch.get_num_threads() != threads:  # Numba's first call sets OpenMP's count.
        torch.set_num_threads(threads)


def _kernel(function: Callable) -> Callable:
    kernel = numba.njit(parallel=True, nogil=True, fastmath={"contract"})(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable, so each run compiles.
        kernel.enable_caching()
    return kernel


def _value(stored: Any) -> Any:
    """An element as a float. Only kernels can call this."""


def _stored(value: Any, like: Any) -> Any:
    """A float as an element of the same type as `like`. Only kernels can call this."""


@overload(_value)
def _value_by_type(stored: Any) -> Callable:
    def from_bf16(stored: Any) -> Any:
        return np.uint32(np.uint32(stored) << 16).view(np.float32)

    def unchanged(stored: Any) -> Any:
        return stored

    return from_bf16 if stored == numba.uint16 else unchanged


@overload(_stored)
def _stored_by_type(value: Any, like: Any) -> Callable:
    def to_nearest_bf16(value: Any, like: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)

    def unchanged(value: Any, like: Any) -> Any:
        return value

    return to_nearest_bf16 if like == numba.uint16 else unchanged


@_kernel
def add_moments(x: Array, centre: Array, sums: Array) -> None:
    """The sums of x - centre, and of its square."""
    for block in prange(len(sums)):
        first, second = sums[block, 0], sums[block, 1]
        for row in range(block * len(x) // len(sums), (block + 1) * len(x) // len(sums)):
            xs = x[row]
            for i in range(len(xs)):
                centred = _value(xs[i]) - centre[i]
                first[i] += centred
                second[i] += centred * centred


@_kernel
def normalize(x: Array, mean: Array, scale: Array, bias: Array, out: Array) -> None:
    """relu((x - mean) * scale + bias), which keeps a NaN."""
    for row in prange(len(x)):
        xs, outs = x[row], out[row]
        for i in range(len(xs)):
            y = (_value(xs[i]) - mean[i]) * scale[i] + bias[i]
            outs[i] = _stored(_ZERO if y <= 0 else y, xs[i])


@_kernel
def add_gradients(x: Array, mean: Array, scale: Array, bias: Array, dy: Array, sums: Array) -> None:
    """The sums of the gradient that passes the ReLU, and of its product with x - mean."""
    for block in prange(len(sums)):
        first, second = sums[block, 0], sums[block, 1]
        for row in range(block * len(x) // len(sums), (block + 1) * len(x) // len(sums)):
            xs, dys = x[row], dy[row]
            for i in range(len(xs)):
                centred, gradient = _value(xs[i]) - mean[i], _value(dys[i])
                passed = gradient if centred * scale[i] + bias[i] > 0 else _ZERO
                first[i] += passed
                second[i] += passed * centred


@_kernel
def replace_by_gradient(
    x: Array, mean: Array, scale: Array, bias: Array, dy: Array, slope: Array, offset: Array
) -> None:
    """Overwrite x with the gradient that passes * scale + (x - mean) * slope + offset."""
    for row in prange(len(x)):
        xs, dys = x[row], dy[row]
        for i in range(len(xs)):
            centred, gradient = _value(xs[i]) - mean[i], _value(dys[i])
            passed = gradient if centred * scale[i] + bias[i] > 0 else _ZERO
            xs[i] = _stored(passed * scale[i] + centred * slope[i] + offset[i], xs[i])
