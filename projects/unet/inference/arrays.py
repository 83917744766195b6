"""What prediction does with arrays. These take NumPy's; runtimes/pytorch adds those for tensors."""

import sys
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import cv2
import numpy as np
from PIL import Image

Array = Any


def library(array: Array) -> Any:
    """numpy or torch, for the functions that they spell alike."""
    return sys.modules["numpy" if isinstance(array, np.ndarray) else "torch"]


@singledispatch
def to_host(values: Array) -> np.ndarray:
    return np.ascontiguousarray(values)


@singledispatch
def as_type(values: Array, dtype: str) -> Array:
    return values.astype(dtype, copy=False)


def as_float(values: Array) -> Array:
    return as_type(values, "float32")


@singledispatch
def empty_beside(like: Array, shape: tuple[int, ...]) -> Array:
    return np.empty(shape, like.dtype)


@singledispatch
def zeros_beside(like: Array, shape: tuple[int, ...]) -> Array:
    """Float32."""
    return np.zeros(shape, np.float32)


@singledispatch
def moved_beside(like: Array, values: np.ndarray) -> Array:
    return values


@singledispatch
def add_product(total: Array, first: Array, second: Array) -> None:
    total += first * second


@singledispatch
def softmax(logits: Array) -> Array:
    """Of ...,K,H,W."""
    powers = logits - logits.max(-3, keepdims=True)
    np.exp(powers, out=powers)
    return np.divide(powers, powers.sum(-3, keepdims=True), out=powers)


@singledispatch
def best_class(scores: Array, dtype: str) -> Array:
    """...,K,H,W scores -> ...,H,W class ids. By planes, which argmax would first transpose."""
    best, *others = np.moveaxis(scores, -3, 0)
    labels = np.zeros(best.shape, dtype)
    for class_id, plane in enumerate(others, 1):
        np.maximum(labels, (plane > best) * labels.dtype.type(class_id), out=labels)
        if class_id < len(others):
            best = np.maximum(best, plane, out=None if class_id == 1 else best)
    return labels


@singledispatch
def pad(values: Array, bars: Sequence[int], repeat_edge: bool = False) -> Array:
    """N,C,H,W with zeros on the left, right, top and bottom."""
    widths = (0, 0), (0, 0), tuple(bars[2:]), tuple(bars[:2])
    return np.pad(values, widths, "edge" if repeat_edge else "constant") if any(bars) else values


@singledispatch
def resize(values: Array, size: tuple[int, int], antialias: bool = False) -> Array:
    """Float N,C,H,W, bilinearly."""
    if antialias:
        bilinear = Image.Resampling.BILINEAR
        return _by_planes(lambda x: Image.fromarray(x).resize(size[::-1], bilinear), values, size)
    return _by_planes(lambda x: cv2.resize(x, size[::-1]), values, size)


@singledispatch
def average_areas(values: Array, old: int, new: int, periods: tuple[int, int]) -> Array:
    """Float N,C,H,W of so many `periods` of `old` pixels, each shrunk to `new` pixels."""
    size = periods[0] * new, periods[1] * new
    return _by_planes(
        lambda x: cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA), values, size
    )


def _by_planes(change: Callable, values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    changed = np.empty((*values.shape[:2], *size), np.float32)
    for index in np.ndindex(values.shape[:2]):
        changed[index] = change(np.ascontiguousarray(values[index]))
    return changed
