"""Run any dense function over an image, tile by tile.

A tiler yields its result in bands: full-width groups of rows, top to bottom. It asks the image for
rows in the same order, so neither the image nor the result has to fit in memory.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .arrays import Array, add_product, empty_beside, library, moved_beside, zeros_beside

DenseFunction = Callable[[Array], Array]
"""N,H,W,C pixels -> N,...,H,W values."""

_WIDEST_WINDOW = 8  # Times its height


class Rows(Protocol):
    """An H,W,C image that can be sliced by rows: an array, a tensor, or a file being read."""

    @property
    def shape(self) -> Sequence[int]: ...

    def __getitem__(self, rows: slice, /) -> Array: ...


class Span(NamedTuple):
    """A tile along one axis: the `window` of the image, and the `core` of it that is kept."""

    window: slice
    core: slice


@dataclass(frozen=True)
class ExactTiler:
    """Tiles that give the whole image's result, for a function that sees a bounded window.

    Tiles start on multiples of `stride`, carry `margin` pixels of context, and hold at most
    `pixels` pixels unless the margins alone need more. An image that fits is one tile.
    """

    pixels: float = math.inf
    stride: int = 1
    margin: int = 0
    max_rows: float = math.inf

    def bands(self, function: DenseFunction, image: Rows) -> Iterator[Array]:
        """H,W,C image -> ...,h,W bands."""
        rows, columns = self.grid(*image.shape[:2])
        for row in rows:
            strip = image[row.window]
            cores = [function(strip[None, :, c.window])[0, ..., row.core, c.core] for c in columns]
            yield cores[0] if len(cores) == 1 else library(cores[0]).concatenate(cores, -1)

    @functools.lru_cache(maxsize=256)  # noqa: B019 (a tiler is four numbers)
    def grid(self, height: int, width: int) -> tuple[list[Span], list[Span]]:
        """The rows and columns of tiles that repeat the least work."""
        if height * width <= self.pixels and height <= self.max_rows:
            return self.spans(height, 1), self.spans(width, 1)

        def cuts(length: int) -> Iterator[tuple[int, int, int]]:
            """Ways to cut an axis: the longest window, the sum of all windows, and the count."""
            most = math.ceil(length / max(self.margin, self.stride))
            for count in sorted({min(most, round(1.1**power)) for power in range(100)}):
                sides = [window.stop - window.start for window, _ in self.spans(length, count)]
                yield max(sides), sum(sides), count

        def cost(grid: tuple[tuple[int, int, int], ...]) -> tuple[float, ...]:
            (tallest, all_rows, rows), (widest, all_columns, columns) = grid
            excess = max(tallest - self.max_rows, 0), max(tallest * widest - self.pixels, 0)
            return *excess, all_rows * all_columns, rows * columns

        rows, columns = min(itertools.product(cuts(height), cuts(width)), key=cost)
        return self.spans(height, rows[-1]), self.spans(width, columns[-1])

    def spans(self, length: int, count: int) -> list[Span]:
        """Cut an axis into about `count` tiles."""
        step = math.ceil(length / count / self.stride) * self.stride
        spans = []
        for start in range(0, length, step):
            stop = min(start + step, length)
            first = max(start - self.margin, 0)
            window = slice(first, min(stop + self.margin, length))
            spans.append(Span(window, slice(start - first, stop - first)))
        return spans


@dataclass(frozen=True)
class BlendingTiler:
    """Overlapping windows, averaged with Gaussian weights that trust each window's centre most.

    `window` and `step` are (height, width). Windows go in batches of up to `pixels` pixels.
    """

    window: tuple[int, int]
    step: tuple[int, int]
    pixels: float = 0

    @classmethod
    def fitting(cls, pixels: int, stride: int, max_rows: float) -> "BlendingTiler":
        """Windows of about `pixels` pixels on multiples of `stride`, overlapping by a quarter."""
        rows = max(int(min(math.sqrt(pixels), max_rows)) // stride, 4)
        columns = max(min(int(pixels) // stride**2 // rows, _WIDEST_WINDOW * rows), 4)
        steps = rows * 3 // 4 * stride, columns * 3 // 4 * stride
        return cls((rows * stride, columns * stride), steps)

    def bands(self, function: DenseFunction, image: Rows) -> Iterator[Array]:
        """H,W,C image -> ...,h,W float32 bands."""
        height, width = image.shape[:2]
        tops, row_weights = _windows(height, self.window[0], self.step[0])
        overlap = None
        for top, next_top, weights in zip(tops, [*tops[1:], height], row_weights, strict=True):
            band = self._blend_across(function, image[top : top + len(weights)], width)
            band *= moved_beside(band, weights)[:, None]
            if overlap is not None:
                band[..., : overlap.shape[-2], :] += overlap
            overlap = band[..., next_top - top :, :] + 0  # A copy
            yield band[..., : next_top - top, :]
            del band  # Or it would live beside the next one.

    def _blend_across(self, function: DenseFunction, strip: Array, width: int) -> Array:
        lefts, weights = _windows(width, self.window[1], self.step[1])
        side = weights.shape[1]
        batch = max(int(self.pixels // (len(strip) * side)), 1)
        for first in range(0, len(lefts), batch):
            group = [slice(left, left + side) for left in lefts[first : first + batch]]
            values = function(library(strip).stack([strip[:, columns] for columns in group]))
            if first == 0:
                band = zeros_beside(values, (*values.shape[1:-1], width))
                weights = moved_beside(band, weights)
            for index, columns in enumerate(group):
                add_product(band[..., columns], values[index], weights[first + index])
        return band


@functools.lru_cache(maxsize=64)
def _windows(length: int, side: int, step: int) -> tuple[list[int], Array]:
    """Where windows start on an axis, and their count,side weights, which sum to 1 at a pixel."""
    side = min(side, length)
    starts = [*range(0, length - side, step), length - side]
    bell = np.exp(-0.5 * ((np.arange(side, dtype=np.float32) - (side - 1) / 2) / (side / 8)) ** 2)
    total = np.zeros(length, np.float32)
    for start in starts:
        total[start : start + side] += bell
    return starts, np.stack([bell / total[start : start + side] for start in starts])


def join_bands(bands: Iterable[Array], height: int) -> Array:
    """...,h,W bands -> the ...,H,W result, holding one band at a time beside it."""
    top = 0
    for band in bands:
        *leading, rows, width = band.shape
        if top == 0:
            whole = band if rows == height else empty_beside(band, (*leading, height, width))
        if whole is not band:
            whole[..., top : top + rows, :] = band
        top += rows
    return whole
