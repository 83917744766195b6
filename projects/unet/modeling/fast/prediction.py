"""Inference layers with prepared weights, in which convolution, sum and ReLU are one kernel."""

from collections.abc import Sequence

import torch
from detectron2.modeling import SemanticSegmentor
from torch import Tensor, nn
from torch.nn import functional as F

from ..blocks import Block, ConvUnit, Standardize
from ..head import UnetSemSegHead
from ..segmentor import overrides
from .folding import (
    Folded,
    Image,
    as_plain,
    block_inputs,
    clear_outside,
    folded_weights,
    pad_dim,
    padded_weights,
)
from .swapping import Makers, merging_ups, show_plain_features, with_layers
from .training import TunedConv, TunedUp, cell_bias, foldable_blocks


def _has_cudnn() -> bool:
    """ROCm calls its devices "cuda" and its MIOpen "cudnn", but lacks cuDNN's own operators."""
    return torch.version.hip is None and torch.backends.cudnn.is_available()


class _Kernel:
    """activation(bias + the sum of one convolution for each input). Nothing is concatenated."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        bias: Tensor,
        padding: int,
        activation: nn.Module | None,
        dtype: torch.dtype,
    ) -> None:
        self.weights = [w.to(dtype).contiguous(memory_format=torch.channels_last) for w in weights]
        self.bias, self.padding, self.activation = bias.to(dtype), [padding] * 2, activation

    def __call__(self, inputs: Sequence[Tensor]) -> Tensor:
        x, *others = (part.to(self.bias.dtype) for part in inputs)
        weight, bias, ones = self.weights[0], self.bias, [1, 1]
        partial = F.conv2d(others[0], self.weights[1], padding=self.padding) if others else None
        relu = isinstance(self.activation, nn.ReLU)
        if relu and x.is_cuda and _has_cudnn():
            geometry = (ones, self.padding, ones, 1)
            if partial is None:
                return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
            return torch.cudnn_convolution_add_relu(x, weight, partial, 1, bias, *geometry)
        if relu and x.is_cpu and torch.backends.mkldnn.is_available():
            operands = (weight, bias, self.padding, ones, ones, 1)
            if partial is None:
                return torch.ops.mkldnn._convolution_pointwise(x, *operands, "relu", [], "")
            return torch.ops.mkldnn._convolution_pointwise_.binary(
                partial, x, *operands, "add", 1.0, "relu", [], ""
            )
        x = F.conv2d(x, weight, bias, padding=self.padding)
        if partial is not None:
            x += partial
        return x if self.activation is None else self.activation(x)


def _folded_kernel(
    unit: ConvUnit, up: nn.ConvTranspose2d | None, padding: int, dtype: torch.dtype
) -> _Kernel:
    weights = folded_weights(unit, up)
    bias = cell_bias(unit, len(weights[0]))
    assert bias is not None, "Folding BatchNorm gives every convolution a bias."
    return _Kernel(weights, bias, padding, unit.activation, dtype)


class FusedConv(nn.Module):
    def __init__(self, unit: ConvUnit, dtype: torch.dtype) -> None:
        super().__init__()
        weights = padded_weights(unit.weight, unit.in_widths)
        bias = pad_dim(unit.bias, 0, len(weights[0]))
        self.plain = _Kernel(weights, bias, unit.padding[0], unit.activation, dtype)
        pointwise = unit.kernel_size == (1, 1) and len(weights) == 1
        self.folded = _folded_kernel(unit, None, 0, dtype) if pointwise else None

    def forward(self, *parts: Image) -> Tensor:
        if self.folded and isinstance(parts[0], Folded):
            return Folded(self.folded([parts[0].cells]), parts[0].crop).unfold()
        weights = self.plain.weights
        return self.plain([as_plain(x, w.shape[1]) for x, w in zip(parts, weights, strict=True)])


class FusedFoldedBlock(nn.Module):
    def __init__(self, block: Block, up: nn.ConvTranspose2d | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.merged_up = up is not None
        self.first = _folded_kernel(block.conv1, up, 1, dtype)
        self.second = _folded_kernel(block.conv2, None, 0, dtype)

    def forward(self, *parts: Image) -> Folded:
        shifted = self.first(block_inputs(parts, self.first.weights, self.merged_up))
        return Folded(self.second([clear_outside(shifted)]))


class FusedStandardize(nn.Module):
    """Both scalings of the input and the cast, in one pass over pixels of any type."""

    def __init__(self, unet: SemanticSegmentor, dtype: torch.dtype) -> None:
        super().__init__()
        own = unet.backbone.standardize
        self.scale = (1 / (unet.pixel_std * own.std)).flatten()
        self.shift = -(unet.pixel_mean + own.mean * unet.pixel_std).flatten() * self.scale
        self.dtype = dtype

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        # Whole rows vectorise, and three channels do not.
        rows, columns = pixels.flatten(2), pixels.shape[2]
        scaled = torch.empty(rows.shape, dtype=self.dtype, device=x.device)
        torch.addcmul(self.shift.repeat(columns), rows, self.scale.repeat(columns), out=scaled)
        return scaled.view(pixels.shape).permute(0, 3, 1, 2)


class FusedPool(nn.Module):
    """2x2 max-pooling that, unlike PyTorch's, does not also write where each maximum was."""

    def forward(self, x: Image) -> Tensor:
        if isinstance(x, Folded):
            return x.pixels().flatten(3, 4).amax(3).permute(0, 3, 1, 2)
        rows = torch.maximum(x[:, :, 0::2], x[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])


def fast_for_prediction(unet: SemanticSegmentor, dtype: torch.dtype, fold: bool) -> nn.Module:
    """From a model whose BatchNorm is folded. Its backbone takes raw pixels of any type."""
    blocks = foldable_blocks(unet.backbone) if fold else {}
    folded = {block: up for block, up in blocks.items() if block.conv1.norm is None}

    makers: Makers = {
        ConvUnit: lambda unit: FusedConv(unit, dtype) if unit.norm is None else TunedConv(unit),
        nn.ConvTranspose2d: TunedUp,
        nn.MaxPool2d: lambda _: FusedPool(),
        Standardize: lambda _: FusedStandardize(unet, dtype),
    }
    stand_ins = merging_ups(folded, lambda block, up: FusedFoldedBlock(block, up, dtype))
    view = with_layers(unet, makers, stand_ins)
    if overrides(unet.sem_seg_head, UnetSemSegHead, "forward"):
        show_plain_features(view)
    return view
