"""Resize an image by a fixed factor, and its logits back.

The grid starts at the origin and ignores the image's size, so any part can be resized alone.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

from ..arrays import Array, as_float, average_areas, library, pad, resize
from ..network import Network
from ..tiling import Rows

_CHUNK_BYTES = 32 << 20
_LONGEST_PERIOD = 50  # Pixels after which the two grids meet again. It costs at most 1% of scale.

Window = tuple[slice, slice]  # Rows and columns


@dataclass(frozen=True)
class Rescaling:
    """`old` pixels become `new` ones: averaged over areas when fewer, as in training."""

    new: int
    old: int

    @classmethod
    def by(cls, factor: float) -> "Rescaling":
        """The simple fraction that the factor stands for: 0.3333 is a third."""
        longest = max(_LONGEST_PERIOD, math.ceil(1 / factor))
        return cls(*Fraction(factor).limit_denominator(longest).as_integer_ratio())

    @property
    def inverse(self) -> "Rescaling":
        return Rescaling(self.old, self.new)

    @property
    def is_identity(self) -> bool:
        return self.new == self.old

    @property
    def reach(self) -> int:
        """How many resized pixels around a part are needed to bring it back."""
        return math.ceil(self.new / self.old) + 1

    def resized(self, height: int, width: int) -> tuple[int, int]:
        return _divided_up(height * self.new, self.old), _divided_up(width * self.new, self.old)

    def enter(self, images: Array) -> Array:
        """Float N,C,H,W images -> the network's N,C,h,w input."""
        height, width = self.resized(*images.shape[2:])
        return self._resize(images, 0, 0)[..., :height, :width]

    def leave(self, logits: Array, height: int, width: int) -> Array:
        """The network's N,K,h,w logits -> N,K,height,width."""
        return self.inverse._resize(logits, 0, 0)[..., :height, :width]

    def sources(self, wanted: slice) -> slice:
        """The old pixels along an axis that the wanted new ones depend on."""
        first = wanted.start * self.old // self.new - 1
        return slice(max(first, 0), _divided_up(wanted.stop * self.old, self.new) + 1)

    def chunks(self, rows: slice, row_values: int) -> Iterator[slice]:
        """The new `rows`, in groups that are cheap to hold as floats before and after."""
        row_bytes = 4 * row_values * max(self.old / self.new, 1) ** 2
        step = max(int(_CHUNK_BYTES / row_bytes) // self.new, 2) * self.new
        return (
            slice(top, min(top + step, rows.stop)) for top in range(rows.start, rows.stop, step)
        )

    def part(self, values: Array, top: int, left: int, wanted: Window) -> Array:
        """A window of the resized whole, from the C,h,w `values` that lie at `top` and `left`."""
        rows, columns = map(self.sources, wanted)
        values = values[:, _moved(rows, -top), _moved(columns, -left)]
        resized = self._resize(as_float(values[None]), rows.start, columns.start)[0]
        top, left = (axis.start // self.old * self.new for axis in (rows, columns))
        return resized[:, _moved(wanted[0], -top), _moved(wanted[1], -left)]

    def parts(self, values: Array, top: int, left: int, wanted: Window) -> Iterator[Array]:
        """The same, a few rows at a time."""
        rows, columns = wanted
        for chunk in self.chunks(rows, len(values) * (columns.stop - columns.start)):
            yield self.part(values, top, left, (chunk, columns))

    def bands(self, bands: Iterable[Array], total: int, size: tuple[int, int]) -> Iterator[Array]:
        """K,h,w bands of `total` rows in all -> bands of their resized whole, which has `size`."""
        held, top, done = None, 0, 0
        for band in bands:
            held = band if held is None else library(band).concatenate([held, band], 1)
            bottom = top + held.shape[1]
            ready = size[0] if bottom == total else (bottom - 1) * self.new // self.old
            yield from self.parts(held, top, 0, (slice(done, ready), slice(0, size[1])))
            done, first = ready, self.sources(slice(ready, ready)).start
            held, top = held[:, first - top :] + 0, first  # A copy
            del band  # Or it would live beside the next one.

    def _resize(self, values: Array, top: int, left: int) -> Array:
        """N,C,h,w values that lie at `top` and `left`, extended to whole periods and resized."""
        (height, width), above, before = values.shape[2:], top % self.old, left % self.old
        rows, columns = _divided_up(above + height, self.old), _divided_up(before + width, self.old)
        below, after = rows * self.old - above - height, columns * self.old - before - width
        values = pad(values, (before, after, above, below), repeat_edge=True)
        if self.new > self.old:
            return resize(values, (rows * self.new, columns * self.new))
        return average_areas(values, self.old, self.new, (rows, columns))


@dataclass
class Rescaled:
    """The image, resized on the device as it is read."""

    image: Rows
    rescaling: Rescaling
    network: Network

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width, channels = self.image.shape
        return *self.rescaling.resized(height, width), channels

    def __getitem__(self, rows: slice) -> Array:
        height, width, channels = self.shape
        rows, parts = slice(rows.start, min(rows.stop, height)), []
        sources = self.rescaling.sources(rows)
        stored = self.image[sources]
        module = library(stored)
        for chunk in self.rescaling.chunks(rows, width * channels):
            needed = self.rescaling.sources(chunk)
            pixels = self.network.upload(stored[None, _moved(needed, -sources.start)])[0]
            wanted = chunk, slice(0, width)
            parts.append(
                self.rescaling.part(module.moveaxis(pixels, 2, 0), needed.start, 0, wanted)
            )
        return module.concatenate([module.moveaxis(part, 0, 2) for part in parts])


def _divided_up(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator


def _moved(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)
