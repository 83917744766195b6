"""The few operations that tiling needs, on NumPy arrays and on tensors of any device alike."""

import sys
from typing import Any

import numpy as np

Array = Any


def library(array: Array) -> Any:
    """numpy or torch, for the functions that they spell alike. Neither is imported here."""
    return sys.modules["numpy" if isinstance(array, np.ndarray) else "torch"]


def empty_beside(like: Array, shape: tuple[int, ...]) -> Array:
    return np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)


def zeros_beside(like: Array, shape: tuple[int, ...]) -> Array:
    """Float32."""
    if isinstance(like, np.ndarray):
        return np.zeros(shape, np.float32)
    return like.new_zeros(shape, dtype=library(like).float32)


def moved_beside(like: Array, values: np.ndarray) -> Array:
    if isinstance(like, np.ndarray):
        return values
    return library(like).from_numpy(values).to(like.device, non_blocking=True)


def add_product(total: Array, first: Array, second: Array) -> None:
    if isinstance(total, np.ndarray):
        total += first * second
    else:
        total.addcmul_(first, second)
