"""BatchNorm and ReLU as one layer, for training on a CPU."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..blocks import ConvUnit
from .folding import pad_dim

_LEAST_VALUES = 2**18  # Smaller tensors stay in the cache, where more passes cost little.
_LANES, _BLOCKS = 512, 64


def can_fuse(unit: ConvUnit, x: Tensor) -> bool:
    norm_and_relu = type(unit.norm) is nn.BatchNorm2d and type(unit.activation) is nn.ReLU
    return x.is_cpu and norm_and_relu and unit.norm.training and x.numel() >= _LEAST_VALUES


def norm_and_relu(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Of N,C,H,W at a padded width. The backward pass overwrites `x`."""
    weight, bias = (pad_dim(vector, 0, x.shape[1]) for vector in (norm.weight, norm.bias))
    return _NormAndRelu.apply(x.contiguous(memory_format=torch.channels_last), weight, bias, norm)


def as_array(x: Tensor) -> np.ndarray:
    """N,C,H,W as the N,H,W,C array that the kernels take. It shares channels_last memory."""
    pixels = x.detach().permute(0, 2, 3, 1).contiguous()
    return (pixels.view(torch.uint16) if x.dtype == torch.bfloat16 else pixels).numpy()


class _Rows:
    """The kernels' view of tensors shaped like N,C,H,W `x`."""

    def __init__(self, x: Tensor) -> None:
        self.width, self.count = x.shape[1], x.numel() // x.shape[1]
        self._pixels = math.gcd(self.count, 1 << (_LANES // self.width).bit_length())
        self._dtype = np.float64 if x.dtype == torch.float64 else np.float32

    def of(self, x: Tensor) -> np.ndarray:
        return as_array(x).reshape(-1, self._pixels * self.width)

    def lanes(self, *vectors: np.ndarray) -> np.ndarray:
        return np.tile(np.array(vectors, self._dtype), self._pixels)

    def means(self, kernel: Callable, *arguments: np.ndarray) -> np.ndarray:
        """2,C: a kernel's sums, over the count of pixels."""
        sums = np.zeros((_BLOCKS, 2, self._pixels * self.width), self._dtype)
        kernel(*arguments, sums)
        return sums.sum(0).reshape(2, -1, self.width).sum(1, np.float64) / self.count


class _NormAndRelu(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")  # The trainer reports a divergence.
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: nn.BatchNorm2d) -> Tensor:
        from . import cpu_kernels as kernels

        kernels.use_pytorchs_threads()
        rows, out = _Rows(x), torch.empty_like(x)
        # Measured from one of the pixels, the variance does not drown in a large mean.
        centre = x[0, :, x.shape[2] // 2, x.shape[3] // 2].double().numpy()
        shift, square = rows.means(kernels.add_moments, rows.of(x), *rows.lanes(centre))
        mean, variance = centre + shift, np.maximum(square - shift**2, 0)
        ctx.inverse = 1 / np.sqrt(variance + norm.eps)
        ctx.scale = ctx.inverse * weight.detach().numpy()
        ctx.lanes = rows.lanes(mean, ctx.scale, bias.detach().numpy())
        kernels.normalize(rows.of(x), *ctx.lanes, rows.of(out))
        _track(norm, mean, variance * rows.count / (rows.count - 1))
        ctx.save_for_backward(x)
        return out

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        from . import cpu_kernels as kernels

        (x,) = ctx.saved_tensors
        rows = _Rows(x)
        arguments = rows.of(x), *ctx.lanes, rows.of(gradient)
        of_bias, product = rows.means(kernels.add_gradients, *arguments)
        of_weight = product * ctx.inverse
        slope, offset = -ctx.scale * ctx.inverse * of_weight, -ctx.scale * of_bias
        kernels.replace_by_gradient(*arguments, *rows.lanes(slope, offset))
        torch.autograd.graph.increment_version(x)  # So that a second backward pass is refused
        weight, bias = (torch.from_numpy(mean * rows.count) for mean in (of_weight, of_bias))
        return x.detach(), weight, bias, None


def _track(norm: Any, mean: np.ndarray, variance: np.ndarray) -> None:
    for running, batch in ((norm.running_mean, mean), (norm.running_var, variance)):
        running.lerp_(torch.from_numpy(batch[: len(running)]).to(running), norm.momentum)
    norm.num_batches_tracked.add_(1)
