"""Layers that train the plain layers' parameters, with padded widths and width folding."""

import copy
from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import ConvUnit, concatenate
from .folding import (
    fold_factor,
    fold_weight,
    pad_channels,
    pad_dim,
    padded_weights,
    padded_width,
    regroup,
)


class TunedConv(nn.Module):
    def __init__(self, unit: ConvUnit, fold: bool) -> None:
        super().__init__()
        self.unit, self.fold = unit, fold

    def forward(self, *parts: Tensor) -> Tensor:
        unit = self.unit
        weights = padded_weights(unit.weight, unit.in_widths)
        padded = [pad_channels(x, w.shape[1]) for x, w in zip(parts, weights, strict=True)]
        x = self._convolve(concatenate(padded), concatenate(weights), unit.bias)
        if unit.norm is not None:
            x = _padded_norm(unit.norm, x, unit.out_channels)
        return x if unit.activation is None else unit.activation(x)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        columns = x.shape[3]
        factor = fold_factor(x.shape[1], len(weight), columns) if self.fold else 1
        if bias is not None:
            bias = pad_dim(bias, 0, len(weight)).repeat(factor)
        x = regroup(x, columns // factor)
        x = F.conv2d(x, fold_weight(weight, factor), bias, padding=self.unit.padding)
        return regroup(x, columns)


def _padded_norm(norm: nn.Module, x: Tensor, true_width: int) -> Tensor:
    width = x.shape[1]
    if type(norm) is not nn.BatchNorm2d:
        return pad_channels(norm(x[:, :true_width]), width)
    if width == true_width:
        return norm(x)
    mean, variance, scale, shift = (
        pad_dim(vector, 0, width)
        for vector in (norm.running_mean, norm.running_var, norm.weight, norm.bias)
    )
    x = F.batch_norm(x, mean, variance, scale, shift, norm.training, norm.momentum, norm.eps)
    if norm.training:
        norm.running_mean.copy_(mean[:true_width])
        norm.running_var.copy_(variance[:true_width])
        norm.num_batches_tracked.add_(1)
    return x


class TunedUp(nn.Module):
    def __init__(self, layer: nn.ConvTranspose2d) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = padded_transposed(self.layer)
        x = pad_channels(x, len(weight))
        return F.conv_transpose2d(x, weight, bias, stride=2)


def padded_transposed(layer: nn.ConvTranspose2d) -> tuple[Tensor, Tensor]:
    """The weight I,O,2,2 in channels_last and the bias, at padded widths."""
    (weight,) = padded_weights(layer.weight, [layer.out_channels])
    return fold_weight(weight, 1), pad_dim(layer.bias, 0, padded_width(layer.out_channels))


def with_layers(module: nn.Module, replace: Callable[[nn.Module], nn.Module | None]) -> nn.Module:
    """A view of `module` that shares its tensors, with the layers for which `replace` gives one."""
    if (replacement := replace(module)) is not None:
        return replacement
    if not module._modules:
        return module
    view = copy.copy(module)
    view._modules = {
        name: None if child is None else with_layers(child, replace)
        for name, child in module._modules.items()
    }
    return view


def tuned_for_training(unet: nn.Module, fold: bool) -> nn.Module:
    """The same network on the same parameters. Its features have zero channels appended."""

    def replace(layer: nn.Module) -> nn.Module | None:
        if layer is unet.backbone.encoder:
            return layer
        if isinstance(layer, ConvUnit):
            return TunedConv(layer, fold)
        return TunedUp(layer) if isinstance(layer, nn.ConvTranspose2d) else None

    return with_layers(unet, replace)
