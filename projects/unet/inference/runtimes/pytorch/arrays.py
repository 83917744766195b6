"""The operations of ../../arrays.py, on tensors. The same code is exported to ONNX."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ... import arrays
from .transfer import download

arrays.to_host.register(Tensor, download)
arrays.empty_beside.register(Tensor, lambda like, shape: like.new_empty(shape))
arrays.add_product.register(Tensor, lambda total, first, second: total.addcmul_(first, second))
arrays.softmax.register(Tensor, lambda logits: logits.softmax(-3))


@arrays.as_type.register
def _as_type(values: Tensor, dtype: str) -> Tensor:
    return values.to(getattr(torch, dtype))


@arrays.zeros_beside.register
def _zeros_beside(like: Tensor, shape: tuple[int, ...]) -> Tensor:
    return like.new_zeros(shape, dtype=torch.float32)


@arrays.moved_beside.register
def _moved_beside(like: Tensor, values: np.ndarray) -> Tensor:
    return torch.from_numpy(values).to(like.device, non_blocking=True)


@arrays.best_class.register
def _best_class(scores: Tensor, dtype: str) -> Tensor:
    """By the device's faster way."""
    return _as_type(scores.max(-3).indices if scores.is_cpu else scores.argmax(-3), dtype)


@arrays.pad.register
def _pad(values: Tensor, bars: Sequence[int], repeat_edge: bool = False) -> Tensor:
    return F.pad(values, bars, mode="replicate" if repeat_edge else "constant")


@arrays.resize.register
def _resize(values: Tensor, size: tuple[int, int], antialias: bool = False) -> Tensor:
    if antialias and isinstance(size[1], int) and size[1] == 1:  # PyTorch repeats the first row.
        return F.interpolate(values.mT, size[::-1], mode="bilinear", antialias=True).mT
    return F.interpolate(values, size, mode="bilinear", antialias=antialias)


@arrays.average_areas.register
def _average_areas(values: Tensor, old: int, new: int, periods: tuple[int, int]) -> Tensor:
    # old,new: how much of each new pixel an old one covers
    covered = np.eye(new, dtype=np.float32).repeat(old, 0).reshape(old, new, new).sum(1)
    shares = _moved_beside(values, covered / old)
    for count in reversed(periods):
        values = (values.unflatten(3, (count, old)) @ shares).flatten(3).transpose(2, 3)
    return values
