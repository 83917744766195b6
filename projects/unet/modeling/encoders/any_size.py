"""Finds out, by trial, which inputs an encoder takes, and runs it on the others too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

Stages = Callable[[Tensor], list[Tensor]]
"""Images N,C,H,W to features N,width,h,w, from fine to coarse."""


@dataclass(frozen=True)
class Sizing:
    """How to get features of exactly H / stride by W / stride, where `multiple` divides H and W.

    Attributes:
        least: smaller sides are padded to this.
        trims: unpadded convolutions take a border off the features, as Inception's do.
        windows: the stages take one size alone, so they see each square of `multiple` on its own.
    """

    strides: Sequence[int]
    multiple: int
    least: int = 0
    trims: bool = False
    windows: bool = False

    def run(self, stages: Stages, x: Tensor) -> list[Tensor]:
        if self.windows:
            return _in_windows(stages, x, self.multiple)
        if not self.trims and self.least <= self.multiple:
            return stages(x)
        height, width = x.shape[-2:]
        rows, columns = torch.sym_max(height, self.least), torch.sym_max(width, self.least)
        features = stages(F.pad(x, (0, columns - width, 0, rows - height)))
        return [
            _centred(feature, rows // s, columns // s)[..., : height // s, : width // s]
            for feature, s in zip(features, self.strides, strict=True)
        ]


def find_sizing(
    stages: Stages, channels: int, strides: Sequence[int], coarsest: int, native: int
) -> Sizing | None:
    """`coarsest` is the uncut model's stride, and `native` the side that it was made for."""

    def trimmed(height: int, width: int) -> int | None:
        """The most rows or columns that a feature lacks. None if the size is not taken."""
        try:
            with torch.no_grad():
                features = stages(torch.zeros(1, height, width, channels).permute(0, 3, 1, 2))
            missing = [
                side // stride - found
                for feature, stride in zip(features, strides, strict=True)
                for side, found in zip((height, width), feature.shape[2:], strict=True)
            ]
        except Exception:  # Each model refuses a size in its own way.
            return None
        return max(missing) if min(missing) >= 0 else None

    # HRNet runs its coarser stages even when they are cut off, and MobileViT needs even features.
    for multiple in dict.fromkeys((strides[-1], coarsest, 2 * coarsest)):
        if (missing := trimmed(3 * multiple, 5 * multiple)) is not None:
            small = (side for side in (multiple, 2 * multiple) if trimmed(side, side) is not None)
            return Sizing(strides, multiple, next(small, 3 * multiple), trims=missing > 0)
    if native % strides[-1] or trimmed(native, native) != 0:
        return None
    return Sizing(strides, native, windows=trimmed(native, 2 * native) != 0)


def _centred(feature: Tensor, rows: int, columns: int) -> Tensor:
    high, wide = rows - feature.shape[2], columns - feature.shape[3]
    return F.pad(feature, (wide // 2, wide - wide // 2, high // 2, high - high // 2), "replicate")


def _in_windows(stages: Stages, x: Tensor, side: int) -> list[Tensor]:
    grid = len(x), x.shape[2] // side, x.shape[3] // side
    squares = x.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 1, 3, 5)
    return [
        feature.unflatten(0, grid).permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3)
        for feature in stages(squares.flatten(0, 2))
    ]
