"""Bring an image to the scale the network knows, and its logits back.

Sizes use integer arithmetic and no branches, so that the same code is exported to ONNX.
"""

import statistics
from dataclasses import dataclass

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F


def test_size(cfg: CfgNode) -> tuple[int, int]:
    """The shorter side to predict at (0: native), and the limit of the longer side.

    `MIN_SIZE_TEST` 0 means the training scale: the median of `MIN_SIZE_TRAIN`.
    """
    inputs = cfg.INPUT
    if inputs.MIN_SIZE_TEST:
        return inputs.MIN_SIZE_TEST, inputs.MAX_SIZE_TEST
    return round(statistics.median(inputs.MIN_SIZE_TRAIN)), inputs.MAX_SIZE_TRAIN


@dataclass(frozen=True)
class Framing:
    """Resize by the shorter side, or fit into a (height, width) `letterbox`; then `zoom`.

    `fill` is the letterbox's colour, one raw value a channel.
    """

    min_size: int = 0
    max_size: int = 100_000
    letterbox: tuple[int, ...] = ()
    fill: tuple[float, ...] = ()
    zoom: float = 1.0

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The image's size as the network sees it, without the letterbox's bars."""
        if self.letterbox:
            limits = list(zip(self.letterbox, (height, width), strict=True))
        elif self.min_size:
            shorter, longer = torch.sym_min(height, width), torch.sym_max(height, width)
            limits = [(self.min_size, shorter), (self.max_size, longer)]
        else:
            return self._zoomed(height), self._zoomed(width)

        def scaled(side: int) -> int:
            options = ((2 * side * self._zoomed(new) + old) // (2 * old) for new, old in limits)
            return torch.sym_max(torch.sym_min(*options), 1)

        return scaled(height), scaled(width)

    def is_native(self, height: int, width: int) -> bool:
        """Whether an image of this size reaches the network as it is."""
        return self.resized(height, width) == self._canvas(height, width) == (height, width)

    def enter(self, images: Tensor) -> Tensor:
        """Float N,C,H,W images -> the network's N,C,h,w input."""
        size = self.resized(*images.shape[2:])
        resized = F.interpolate(images, size, mode="bilinear", antialias=True)
        if not self.letterbox:
            return resized
        fill = resized.new_tensor(self.fill)[:, None, None]
        return F.pad(resized - fill, self._bars(*images.shape[2:])) + fill

    def leave(self, logits: Tensor, height: int, width: int) -> Tensor:
        """The network's N,K,h,w logits -> N,K,height,width."""
        if self.letterbox:
            logits = F.pad(logits, [-bar for bar in self._bars(height, width)])
        return F.interpolate(logits, (height, width), mode="bilinear")

    def _zoomed(self, side: int) -> int:
        return side if self.zoom == 1 else max(int(side * self.zoom + 0.5), 1)

    def _canvas(self, height: int, width: int) -> tuple[int, ...]:
        return tuple(map(self._zoomed, self.letterbox)) or self.resized(height, width)

    def _bars(self, height: int, width: int) -> list[int]:
        """Left, right, top and bottom."""
        sides = zip(self._canvas(height, width), self.resized(height, width), strict=True)
        rows, columns = (canvas - image for canvas, image in sides)
        return [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]
