"""Inference layers with prepared weights, in which convolution, sum and ReLU are one kernel."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import ConvUnit
from .folding import fold_factor, fold_weight, pad_channels, pad_dim, padded_weights, regroup
from .tuned import padded_transposed


class FusedConv(nn.Module):
    """A `ConvUnit` without a norm. Its inputs are convolved one by one, and never concatenated."""

    def __init__(self, unit: ConvUnit, dtype: torch.dtype, fold: bool) -> None:
        super().__init__()
        self.weights = [w.detach().to(dtype) for w in padded_weights(unit.weight, unit.in_widths)]
        self.bias = pad_dim(unit.bias.detach(), 0, len(self.weights[0])).to(dtype)
        self.padding, self.activation, self.fold = list(unit.padding), unit.activation, fold
        self._folded: dict[int, tuple[list[Tensor], Tensor]] = {}

    def forward(self, *parts: Tensor) -> Tensor:
        columns = parts[0].shape[3]
        factor = fold_factor(self.weights[0].shape[1], len(self.bias), columns) if self.fold else 1
        if factor not in self._folded:
            folded = [fold_weight(weight, factor) for weight in self.weights]
            self._folded[factor] = folded, self.bias.repeat(factor)
        weights, bias = self._folded[factor]
        *first, last = (
            regroup(pad_channels(x.to(bias.dtype), weight.shape[1]), columns // factor)
            for x, weight in zip(parts, self.weights, strict=True)
        )
        partial = F.conv2d(first[0], weights[0], padding=self.padding) if first else None
        return regroup(self._finish(last, weights[-1], bias, partial), columns)

    def _finish(self, x: Tensor, weight: Tensor, bias: Tensor, partial: Tensor | None) -> Tensor:
        """activation(convolution of x + bias + partial)"""
        ones = [1, 1]
        if isinstance(self.activation, nn.ReLU) and x.is_cuda:
            geometry = (ones, self.padding, ones, 1)
            if partial is None:
                return torch.cudnn_convolution_relu(x, weight, bias, *geometry)
            return torch.cudnn_convolution_add_relu(x, weight, partial, 1, bias, *geometry)
        if (
            isinstance(self.activation, nn.ReLU)
            and x.is_cpu
            and torch.backends.mkldnn.is_available()
        ):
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


class FusedUp(nn.Module):
    def __init__(self, layer: nn.ConvTranspose2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias = (x.detach().to(dtype) for x in padded_transposed(layer))

    def forward(self, x: Tensor) -> Tensor:
        x = pad_channels(x.to(self.weight.dtype), len(self.weight))
        return F.conv_transpose2d(x, self.weight, self.bias, stride=2)


class PairwisePool(nn.Module):
    """2x2 max-pooling that, unlike PyTorch's, does not also write where each maximum was."""

    def forward(self, x: Tensor) -> Tensor:
        rows = torch.maximum(x[:, :, 0::2], x[:, :, 1::2])
        return torch.maximum(rows[..., 0::2], rows[..., 1::2])
