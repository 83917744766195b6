"""Padded widths and width folding: the same convolution, in shapes that the hardware likes.

Zero channels change no result, so widths are padded to fill the vector units. In channels_last,
viewing N,H,W,C as N,H,W/f,f*C is free, and a thin convolution becomes one that is f times as wide.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_FOLDED_WIDTH = 64


def padded_width(width: int) -> int:
    return 4 if width <= 4 else -(-width // 8) * 8


def pad_dim(x: Tensor, dim: int, size: int, value: float = 0.0) -> Tensor:
    missing = size - x.shape[dim]
    return F.pad(x, (0, 0) * (x.dim() - 1 - dim) + (0, missing), value=value) if missing else x


def pad_channels(x: Tensor, width: int) -> Tensor:
    """N,C,H,W to N,width,H,W in channels_last."""
    return pad_dim(x.permute(0, 2, 3, 1), 3, width).contiguous().permute(0, 3, 1, 2)


def padded_weights(weight: Tensor, in_widths: Sequence[int]) -> list[Tensor]:
    """A weight O,I,k,k as one padded weight for each of the concatenated inputs."""
    weight = pad_dim(weight, 0, padded_width(len(weight)))
    return [pad_dim(part, 1, padded_width(part.shape[1])) for part in weight.split(in_widths, 1)]


def fold_factor(in_width: int, out_width: int, columns: int) -> int:
    factor = 1
    while (
        2 * factor * out_width <= _FOLDED_WIDTH
        and factor * in_width <= _FOLDED_WIDTH
        and columns % (2 * factor) == 0
    ):
        factor *= 2
    return factor


def fold_weight(weight: Tensor, factor: int) -> Tensor:
    """O,I,k,k to the banded f*O,f*I,k,k that does the same to folded input, in channels_last."""
    if factor > 1:
        outputs, inputs, _, taps = weight.shape
        reach = taps // 2
        # Pixel j of a group reads `taps` pixels of a row that is `taps` groups long.
        starts = [reach * factor + j - reach for j in range(factor)]
        rows = torch.stack([F.pad(weight, (at, taps * factor - taps - at)) for at in starts])
        rows = rows.view(factor, outputs, inputs, taps, taps, factor).permute(0, 1, 5, 2, 3, 4)
        weight = rows.reshape(factor * outputs, factor * inputs, taps, taps)
    return weight.contiguous(memory_format=torch.channels_last)


def regroup(x: Tensor, columns: int) -> Tensor:
    """View N,C,H,W in channels_last with another number of columns: this folds and unfolds."""
    if columns == x.shape[3]:
        return x
    return x.permute(0, 2, 3, 1).reshape(len(x), x.shape[2], columns, -1).permute(0, 3, 1, 2)
