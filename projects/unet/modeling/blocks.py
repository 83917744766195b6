"""The plain layers of a UNet. Every tensor is N,C,H,W."""

import math
from collections.abc import Callable, Sequence

import torch
from detectron2.layers import Conv2d, NaiveSyncBatchNorm
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError


class SyncBatchNorm(NaiveSyncBatchNorm):
    """BatchNorm over all ranks. Unlike PyTorch's, it also runs on CPUs."""

    _stats_mode = ""  # For a layer that was built as plain BatchNorm

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.to(self.weight.dtype)).to(x.dtype)


class SyncBatchNormAct(SyncBatchNorm):
    """Stands for timm's BatchNormAct2d."""

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(x)))


_NORMS: dict[str, Callable[[int], nn.Module | None]] = {
    "BN": nn.BatchNorm2d,
    "SyncBN": SyncBatchNorm,
    "GN": lambda width: nn.GroupNorm(math.gcd(8, width), width),
    "IN": lambda width: nn.GroupNorm(width, width),
    "": lambda width: None,
}
_ACTIVATIONS = ("ReLU", "ReLU6", "LeakyReLU", "ELU", "SELU", "GELU", "SiLU", "Mish", "Hardswish")


def build_norm(name: str, width: int) -> nn.Module | None:
    if name not in _NORMS:
        raise UserError(f"MODEL.BACKBONE.NORM is {name!r}; choose one of {list(_NORMS)}.")
    return _NORMS[name](width)


def build_activation(name: str) -> nn.Module:
    for known in (*_ACTIVATIONS, "Tanh", "Sigmoid"):
        if known.lower() == name.lower().replace("_", ""):
            return nn.ReLU(inplace=True) if known == "ReLU" else getattr(nn, known)()
    raise UserError(f"MODEL.BACKBONE.ACTIVATION is {name!r}; choose one of {_ACTIVATIONS}.")


class ConvUnit(Conv2d):
    """A size-keeping convolution over the concatenation of its inputs, then norm and activation."""

    def __init__(
        self,
        in_widths: Sequence[int],
        width: int,
        kernel_size: int,
        norm: nn.Module | None = None,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__(
            sum(in_widths),
            width,
            kernel_size,
            padding=kernel_size // 2,
            bias=norm is None,
            norm=norm,
            activation=activation,
        )
        self.in_widths = list(in_widths)

    def forward(self, *parts: Tensor) -> Tensor:
        x = nn.Conv2d.forward(self, concatenate(parts))
        if self.norm is not None:
            x = self.norm(x)
        return x if self.activation is None else self.activation(x)


def concatenate(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts), dim=1)


class Block(nn.Module):
    """Two 3x3 units, with an optional 1x1 shortcut around them."""

    def __init__(
        self, in_widths: Sequence[int], width: int, *, norm: str, activation: str, residual: bool
    ) -> None:
        super().__init__()
        self.conv1, self.conv2 = (
            ConvUnit(widths, width, 3, build_norm(norm, width), build_activation(activation))
            for widths in (in_widths, [width])
        )
        self.shortcut = ConvUnit(in_widths, width, 1, build_norm(norm, width)) if residual else None
        if not norm:  # Nothing else keeps the signal's scale from layer to layer.
            for conv in (self.conv1, self.conv2):
                nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")

    def forward(self, *parts: Tensor) -> Tensor:
        x = self.conv2(self.conv1(*parts))
        return x if self.shortcut is None else x + self.shortcut(*parts)


class BilinearUp(nn.Module):
    """A 1x1 convolution, then twice the size. The two commute, and this order is the cheap one."""

    def __init__(self, in_width: int, width: int) -> None:
        super().__init__()
        self.conv = ConvUnit([in_width], width, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(self.conv(x), scale_factor=2.0, mode="bilinear")


def build_upsampler(name: str, in_width: int, width: int) -> nn.Module:
    if name == "transposed":
        return nn.ConvTranspose2d(in_width, width, 2, stride=2)
    if name == "bilinear":
        return BilinearUp(in_width, width)
    raise UserError(f"MODEL.BACKBONE.UPSAMPLE is {name!r}; choose transposed or bilinear.")


class Standardize(nn.Module):
    """Scales raw pixels by statistics that, unlike PIXEL_MEAN, are saved with the weights."""

    mean: Tensor
    std: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("std", torch.ones(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.std
