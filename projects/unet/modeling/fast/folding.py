"""Padded widths and folding: the same convolutions, in shapes that the hardware likes.

Zero channels change no result, so widths are padded to fill the vector units.

Thin convolutions leave most of those units idle. Folding stores each 2x2 cell of pixels as one
pixel of four times the width. A 3x3 convolution then is a 2x2 one, if its output cells lie one
pixel off its input cells: a block's first convolution moves the cells up and left, and its second
moves them back. Pooling is a maximum within each cell. A transposed convolution maps one coarse
pixel to one cell, so it merges into the weights of the convolution that follows it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..blocks import ConvUnit


class Folded:
    """An image N,C,H,W held as `cells` N,4*C,H/2,W/2. A crop waits until it is unfolded."""

    def __init__(self, cells: Tensor, crop: Any = ...) -> None:
        self.cells, self.crop = cells, crop

    def __getitem__(self, crop: Any) -> "Folded":
        return Folded(self.cells, crop)

    def pixels(self) -> Tensor:
        """A view N,H/2,W/2,2,2,C."""
        return self.cells.permute(0, 2, 3, 1).unflatten(3, (2, 2, -1))

    def unfold(self) -> Tensor:
        rows = self.pixels().transpose(2, 3).flatten(3, 4).flatten(1, 2)
        return rows.permute(0, 3, 1, 2)[self.crop]


Image = Tensor | Folded


def padded_width(width: int) -> int:
    return 4 if width <= 4 else -(-width // 8) * 8


def pad_dim(x: Tensor, dim: int, size: int, value: float = 0.0) -> Tensor:
    missing = size - x.shape[dim]
    return F.pad(x, (0, 0) * (x.dim() - 1 - dim) + (0, missing), value=value) if missing else x


def as_plain(x: Image, width: int) -> Tensor:
    """N,width,H,W in channels_last."""
    x = x.unfold() if isinstance(x, Folded) else x
    return pad_dim(x.permute(0, 2, 3, 1), 3, width).contiguous().permute(0, 3, 1, 2)


def true_width(x: Image, width: int) -> Tensor:
    """N,width,H,W, as the plain network gives it."""
    return (x.unfold() if isinstance(x, Folded) else x)[:, :width]


def as_cells(x: Image, width: int) -> Tensor:
    """N,width,H/2,W/2 in channels_last, where `width` counts all four pixels."""
    if isinstance(x, Folded):
        return x.cells
    pixels = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3)
    return pad_dim(pixels, 5, width // 4).flatten(3).contiguous().permute(0, 3, 1, 2)


def with_ones(x: Image, width: int) -> Tensor:
    """N,width,H,W, filled up with channels of ones. They carry a merged layer's bias."""
    if isinstance(x, Folded):
        rows = pad_dim(x.pixels().transpose(2, 3), 5, width, value=1.0)
        return rows.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
    return pad_dim(x.permute(0, 2, 3, 1), 3, width, value=1.0).permute(0, 3, 1, 2)


def padded_weights(weight: Tensor, in_widths: Sequence[int]) -> list[Tensor]:
    """A weight O,I,k,k as one padded weight for each of the concatenated inputs."""
    # Through a flat view, the gradient returns in the very strides that DDP expects.
    weight = pad_dim(weight.flatten().view_as(weight), 0, padded_width(len(weight)))
    return [pad_dim(part, 1, padded_width(part.shape[1])) for part in weight.split(in_widths, 1)]


def padded_transposed(layer: nn.ConvTranspose2d) -> tuple[Tensor, Tensor]:
    """The weight I,O,2,2 and the bias O, at padded widths."""
    (weight,) = padded_weights(layer.weight, [layer.out_channels])
    assert layer.bias is not None
    return weight, pad_dim(layer.bias, 0, weight.shape[1])


def folded_weights(unit: ConvUnit, up: nn.ConvTranspose2d | None = None) -> list[Tensor]:
    """One weight over cells for each input. With `up`, the last reads `with_ones` of its input."""
    weights = [_fold_weight(part) for part in padded_weights(unit.weight, unit.in_widths)]
    if up is not None:
        weight, bias = padded_transposed(up)
        to_cell = torch.cat([weight.permute(0, 2, 3, 1).flatten(1), bias.repeat(4)[None]])
        to_cell = pad_dim(to_cell, 0, padded_width(len(to_cell)))
        with torch.autocast(weight.device.type, enabled=False):
            weights[-1] = (weights[-1].permute(0, 2, 3, 1) @ to_cell.T).permute(0, 3, 1, 2)
    return weights


def merged_transposed(weight: Tensor, up: nn.ConvTranspose2d) -> Tensor:
    """`up`, then a padded O,M,3,3 `weight`, as one transposed I,O,4,4 weight over `with_ones`."""
    up_weight, bias = padded_transposed(up)
    # A CPU multiplies bf16 in pairs, so the bias brings a row of zeros along.
    cells = torch.cat([up_weight, pad_dim(bias.view(1, -1, 1, 1).expand(-1, -1, 2, 2), 0, 2)])
    with torch.autocast(weight.device.type, enabled=False):
        return F.conv2d(cells, weight, padding=2).contiguous(memory_format=torch.channels_last)


def _fold_weight(weight: Tensor) -> Tensor:
    """O,I,3,3 to 4*O,4*I,2,2, or O,I,1,1 to 4*O,4*I,1,1."""
    outputs, inputs, size, _ = weight.shape
    cells = (size + 1) // 2
    # Each pixel of the output cell sees its own corner of a window of whole cells.
    windows = torch.stack([F.pad(weight, (x, 1 - x, y, 1 - y)) for y in (0, 1) for x in (0, 1)])
    windows = windows.view(4 * outputs, inputs, cells, 2, cells, 2).permute(0, 2, 4, 3, 5, 1)
    return windows.reshape(4 * outputs, cells, cells, 4 * inputs).permute(0, 3, 1, 2)


def block_inputs(
    parts: Sequence[Image], weights: Sequence[Tensor], merged_up: bool
) -> list[Tensor]:
    """The inputs that go with `folded_weights`."""
    forms = [as_cells, with_ones if merged_up else as_cells]
    return [
        form(x, weight.shape[1]) for form, x, weight in zip(forms, parts, weights, strict=False)
    ]


def clear_outside(shifted: Tensor) -> Tensor:
    """Zero, in place, the ring of pixels by which shifted cells overhang the image."""
    pixels = Folded(shifted).pixels()
    for edge in (0, -1):
        pixels[:, edge, :, edge].zero_()
        pixels[:, :, edge, :, edge].zero_()
    return shifted
