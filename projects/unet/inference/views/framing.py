"""Bring an image to a size in pixels, and its logits back. The same code is exported to ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...errors import UserError
from ...metadata.sizes import fitted, rounded
from ..arrays import Array, moved_beside, pad, resize

_NUMBERS = SimpleNamespace(minimum=min, maximum=max)


def is_size(sides: Sequence[int]) -> bool:
    return len(sides) == 2 and all(isinstance(side, int) and side > 0 for side in sides)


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
    ops: Any = field(default_factory=lambda: _NUMBERS)  # Export has its own, for symbolic sizes.

    def __post_init__(self) -> None:
        if self.min_size < 0 or self.max_size < 1:
            raise UserError("INPUT.MIN_SIZE_TEST must be 0 or more, and MAX_SIZE_TEST above 0.")
        if self.letterbox and not is_size(self.letterbox):
            raise UserError(f"INPUT.LETTERBOX must be () or (height, width), not {self.letterbox}.")

    @property
    def is_identity(self) -> bool:
        return not self.min_size and not self.letterbox and self.zoom == 1

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """The image's size as the network sees it, without the letterbox's bars."""
        if not self.letterbox and not self.min_size:
            return self._zoomed(height), self._zoomed(width)
        box = [self._zoomed(side) for side in self.letterbox or (self.min_size, self.max_size)]
        return fitted(height, width, box, not self.letterbox, self.ops)

    def is_native(self, height: int, width: int) -> bool:
        """Whether an image of this size reaches the network as it is."""
        size = height, width
        return self.is_identity or self.resized(*size) == self._canvas(*size) == size

    def enter(self, images: Array) -> Array:
        """Float N,C,H,W images -> the network's N,C,h,w input."""
        size = self.resized(*images.shape[2:])
        resized = resize(images, size, antialias=True)
        if not self.letterbox:
            return resized
        fill = moved_beside(resized, np.array(self.fill, np.float32)[:, None, None])
        return pad(resized - fill, self._bars(*images.shape[2:])) + fill

    def leave(self, logits: Array, height: int, width: int) -> Array:
        """The network's N,K,h,w logits -> N,K,height,width."""
        if self.letterbox:
            left, right, top, bottom = self._bars(height, width)
            logits = logits[..., top : logits.shape[2] - bottom, left : logits.shape[3] - right]
        return resize(logits, (height, width))

    def _zoomed(self, side: int) -> int:
        if self.zoom == 1:
            return side
        zoom = Fraction(self.zoom).limit_denominator(1000)
        return rounded(side * zoom.numerator, zoom.denominator, self.ops)

    def _canvas(self, height: int, width: int) -> tuple[int, ...]:
        return tuple(map(self._zoomed, self.letterbox)) or self.resized(height, width)

    def _bars(self, height: int, width: int) -> list[int]:
        """Left, right, top and bottom."""
        sides = zip(self._canvas(height, width), self.resized(height, width), strict=True)
        rows, columns = (canvas - image for canvas, image in sides)
        return [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]
