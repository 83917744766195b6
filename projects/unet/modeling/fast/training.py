"""Layers that train the plain layers' parameters, with padded widths and folding."""

from typing import Any

import torch
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn
from torch.nn import functional as F

from ..backbone import UnetBackbone
from ..blocks import Block, ConvUnit, concatenate
from ..head import UnetSemSegHead
from ..segmentor import overrides
from .cpu_norm import can_fuse, norm_and_relu
from .folding import (
    Folded,
    Image,
    as_cells,
    as_plain,
    block_inputs,
    folded_weights,
    merged_transposed,
    pad_dim,
    padded_transposed,
    padded_weights,
    with_ones,
)
from .swapping import Makers, merging_ups, show_plain_features, with_layers

# Wider blocks fill the hardware as they are, and coarser levels are too small to matter.
_FOLDED_WIDTH, _FOLDED_LEVELS = 32, 2
# Merging two weights pays from this many pixels for each channel that passes between them.
_MERGED_PIXELS = 128


def _convolve(
    parts: list[Tensor], weights: list[Tensor], bias: Tensor | None, padding: int
) -> Tensor:
    weight = concatenate(weights).contiguous(memory_format=torch.channels_last)
    return F.conv2d(concatenate(parts), weight, bias, padding=padding)


def _padded_bias(unit: ConvUnit, width: int) -> Tensor | None:
    return None if unit.bias is None else pad_dim(unit.bias, 0, width)


def cell_bias(unit: ConvUnit, width: int) -> Tensor | None:
    bias = _padded_bias(unit, width // 4)
    return None if bias is None else bias.repeat(4)


def _norm_and_activation(unit: ConvUnit, x: Tensor) -> Tensor:
    """Of N,C,H,W at a padded width."""
    if can_fuse(unit, x):
        return norm_and_relu(unit.norm, x)
    norm, width, true_width = unit.norm, x.shape[1], unit.out_channels
    if norm is not None and width == true_width:
        x = norm(x)
    elif type(unit.norm) is nn.BatchNorm2d:
        mean, variance, scale, shift = (
            pad_dim(vector, 0, width)
            for vector in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
        )
        x = F.batch_norm(x, mean, variance, scale, shift, norm.training, norm.momentum, norm.eps)
        if norm.training:
            norm.running_mean.copy_(mean[:true_width])
            norm.running_var.copy_(variance[:true_width])
            norm.num_batches_tracked.add_(1)
    elif norm is not None:
        x = as_plain(norm(x[:, :true_width]), width)
    return x if unit.activation is None else unit.activation(x)


class TunedConv(nn.Module):
    def __init__(self, unit: ConvUnit) -> None:
        super().__init__()
        self.unit = unit

    def forward(self, *parts: Image) -> Tensor:
        unit = self.unit
        if len(parts) == 1 and isinstance(parts[0], Folded) and unit.kernel_size == (1, 1):
            weights = folded_weights(unit)
            cells = _convolve([parts[0].cells], weights, cell_bias(unit, len(weights[0])), 0)
            return _norm_and_activation(unit, Folded(cells, parts[0].crop).unfold())
        weights = padded_weights(unit.weight, unit.in_widths)
        inputs = [as_plain(x, weight.shape[1]) for x, weight in zip(parts, weights, strict=True)]
        bias = _padded_bias(unit, len(weights[0]))
        return _norm_and_activation(unit, _convolve(inputs, weights, bias, unit.padding[0]))


class FoldedBlock(nn.Module):
    """A block over cells, which also does the work of the transposed convolution before it."""

    def __init__(self, block: Block, up: nn.ConvTranspose2d | None) -> None:
        super().__init__()
        self.conv1, self.conv2, self.up = block.conv1, block.conv2, up

    def forward(self, *parts: Image) -> Folded:
        weights = folded_weights(self.conv1, self.up)
        width = len(weights[0])
        inputs = block_inputs(parts, weights, self.up is not None)
        shifted = _convolve(inputs, weights, cell_bias(self.conv1, width), padding=1)
        # The norm must not count the ring of pixels that lie outside the image.
        inside = as_plain(Folded(shifted)[..., 1:-1, 1:-1], width // 4)
        shifted = as_cells(F.pad(_norm_and_activation(self.conv1, inside), (1, 1, 1, 1)), width)
        cells = _convolve([shifted], folded_weights(self.conv2), cell_bias(self.conv2, width), 0)
        # A norm does not care where a pixel lies, so each cell can stand as a row of four.
        rows = Folded(cells).pixels().flatten(2, 4).permute(0, 3, 1, 2)
        rows = _norm_and_activation(self.conv2, rows).permute(0, 2, 3, 1)
        return Folded(rows.unflatten(2, (-1, 4)).flatten(3).permute(0, 3, 1, 2))


class TunedUp(nn.Module):
    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Image) -> Tensor:
        weight, bias = padded_transposed(self.layer)
        weight = weight.contiguous(memory_format=torch.channels_last)
        return F.conv_transpose2d(as_plain(x, len(weight)), weight, bias, stride=2)


class MergedBlock(nn.Module):
    """A decoder block that reads the coarse level itself: nothing is upsampled or concatenated."""

    def __init__(self, block: Block, up: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.conv1, self.conv2 = TunedConv(block.conv1), TunedConv(block.conv2)
        self.up = TunedUp(up)

    def forward(self, skip: Tensor, coarse: Tensor) -> Tensor:
        unit, up = self.conv1.unit, self.up.layer
        if coarse[:, 0].numel() < _MERGED_PIXELS * up.out_channels:
            return self.conv2(self.conv1(skip, self.up(coarse)))
        own, raised = padded_weights(unit.weight, unit.in_widths)
        merged = merged_transposed(raised, up)
        x = _convolve([as_plain(skip, own.shape[1])], [own], _padded_bias(unit, len(own)), 1)
        x += F.conv_transpose2d(with_ones(coarse, len(merged)), merged, stride=2, padding=1)
        return self.conv2(_norm_and_activation(unit, x))


class _CellMaximum(torch.autograd.Function):
    """N,H,W,4,C to N,H,W,C. It remembers a byte for each maximum, where `amax` keeps its input."""

    @staticmethod
    def forward(ctx: Any, cells: Tensor) -> Tensor:
        a, b, c, d = cells.unbind(3)
        upper, lower = torch.maximum(a, b), torch.maximum(c, d)
        first = torch.where(upper >= lower, (b > a).to(torch.int8), (d > c).to(torch.int8) + 2)
        ctx.save_for_backward(first)
        return torch.maximum(upper, lower)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (first,) = ctx.saved_tensors
        places = torch.arange(4, device=first.device, dtype=torch.int8)[:, None]
        return torch.where(first.unsqueeze(3) == places, gradient.unsqueeze(3), 0)


class TunedPool(nn.Module):
    def forward(self, x: Image) -> Tensor:
        if isinstance(x, Folded):
            return _CellMaximum.apply(x.pixels().flatten(3, 4)).permute(0, 3, 1, 2)
        return F.max_pool2d(x, 2)


def foldable_blocks(backbone: UnetBackbone) -> dict[Block, nn.ConvTranspose2d | None]:
    """The blocks that gain from folding, each with the transposed convolution that feeds it."""
    bottom = backbone.stride.bit_length() - 1  # Never folded, as its sides may be odd
    candidates: list[tuple[int, Any, Any]] = [
        (level, block, None) for level, block in enumerate(backbone.down)
    ]
    for steps, (block, up) in enumerate(zip(backbone.merge, backbone.up, strict=True), 1):
        candidates.append((bottom - steps, block, up))
    return {
        block: up if isinstance(up, nn.ConvTranspose2d) else None
        for level, block, up in candidates
        if level < min(_FOLDED_LEVELS, bottom)
        and block.conv1.out_channels <= _FOLDED_WIDTH
        and block.shortcut is None
    }


def mergeable_blocks(backbone: UnetBackbone) -> dict[Block, nn.ConvTranspose2d]:
    """The decoder's blocks in which one convolution alone reads the transposed one before it."""
    pairs: Any = zip(backbone.merge, backbone.up, strict=True)
    return {b: up for b, up in pairs if isinstance(up, nn.ConvTranspose2d) and b.shortcut is None}


def fast_for_training(unet: SemanticSegmentor, fold: bool, user_losses: bool = False) -> nn.Module:
    """The same network on the same parameters. `user_losses`: a user's code may read features."""
    makers: Makers = {
        ConvUnit: TunedConv,
        nn.ConvTranspose2d: TunedUp,
        nn.MaxPool2d: lambda _: TunedPool(),
    }
    if fold:
        stand_ins = merging_ups(foldable_blocks(unet.backbone), FoldedBlock)
    else:
        stand_ins = merging_ups(mergeable_blocks(unet.backbone), MergedBlock)
    view = with_layers(unet, makers, stand_ins)
    if user_losses or overrides(unet.sem_seg_head, UnetSemSegHead, "forward", "aux_losses"):
        show_plain_features(view)
    return view
