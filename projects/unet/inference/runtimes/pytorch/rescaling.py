"""Resize an image by a fixed factor, and its logits back.

The grid starts at the origin and ignores the image's size, so any part can be resized alone.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction

import torch
from torch import Tensor
from torch.nn import functional as F

from ...tiling import Rows
from .transfer import upload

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

    def enter(self, images: Tensor) -> Tensor:
        """Float N,C,H,W images -> the network's N,C,h,w input."""
        height, width = self.resized(*images.shape[2:])
        return self._resize(images, 0, 0)[..., :height, :width]

    def leave(self, logits: Tensor, height: int, width: int) -> Tensor:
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

    def part(self, values: Tensor, top: int, left: int, wanted: Window) -> Tensor:
        """A window of the resized whole, from the C,h,w `values` that lie at `top` and `left`."""
        rows, columns = map(self.sources, wanted)
        values = values[:, _moved(rows, -top), _moved(columns, -left)]
        resized = self._resize(values[None].float(), rows.start, columns.start)[0]
        top, left = (axis.start // self.old * self.new for axis in (rows, columns))
        return resized[:, _moved(wanted[0], -top), _moved(wanted[1], -left)]

    def parts(self, values: Tensor, top: int, left: int, wanted: Window) -> Iterator[Tensor]:
        """The same, a few rows at a time."""
        rows, columns = wanted
        for chunk in self.chunks(rows, len(values) * (columns.stop - columns.start)):
            yield self.part(values, top, left, (chunk, columns))

    def bands(self, bands: Iterable[Tensor], total: int, size: tuple[int, int]) -> Iterator[Tensor]:
        """K,h,w bands of `total` rows in all -> bands of their resized whole, which has `size`."""
        held, top, done = None, 0, 0
        for band in bands:
            held = band if held is None else torch.cat([held, band], dim=1)
            bottom = top + held.shape[1]
            ready = size[0] if bottom == total else (bottom - 1) * self.new // self.old
            yield from self.parts(held, top, 0, (slice(done, ready), slice(0, size[1])))
            done, first = ready, self.sources(slice(ready, ready)).start
            held, top = held[:, first - top :].clone(), first
            del band  # Or it would live beside the next one.

    def _resize(self, values: Tensor, top: int, left: int) -> Tensor:
        """N,C,h,w values that lie at `top` and `left`, extended to whole periods and resized."""
        (height, width), above, before = values.shape[2:], top % self.old, left % self.old
        rows, columns = _divided_up(above + height, self.old), _divided_up(before + width, self.old)
        below, after = rows * self.old - above - height, columns * self.old - before - width
        values = F.pad(values, (before, after, above, below), mode="replicate")
        if self.new > self.old:
            return F.interpolate(values, (rows * self.new, columns * self.new), mode="bilinear")
        # old,new: how much of each new pixel an old one covers
        shares = torch.eye(self.new, device=values.device).repeat_interleave(self.old, 0)
        shares = shares.view(self.old, self.new, self.new).sum(1) / self.old
        for periods in (columns, rows):
            values = values.unflatten(3, (periods, self.old)) @ shares
            values = values.flatten(3).transpose(2, 3)
        return values


@dataclass
class Rescaled:
    """The image, resized on the device as it is read."""

    image: Rows
    rescaling: Rescaling
    device: torch.device

    @property
    def shape(self) -> tuple[int, int, int]:
        height, width, channels = self.image.shape
        return *self.rescaling.resized(height, width), channels

    def __getitem__(self, rows: slice) -> Tensor:
        height, width, channels = self.shape
        rows, parts = slice(rows.start, min(rows.stop, height)), []
        sources = self.rescaling.sources(rows)
        stored = self.image[sources]
        for chunk in self.rescaling.chunks(rows, width * channels):
            needed = self.rescaling.sources(chunk)
            pixels = upload(stored[None, _moved(needed, -sources.start)], self.device)[0]
            wanted = chunk, slice(0, width)
            parts.append(self.rescaling.part(pixels.permute(2, 0, 1), needed.start, 0, wanted))
        return torch.cat([part.permute(1, 2, 0) for part in parts])


def _divided_up(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator


def _moved(span: slice, by: int) -> slice:
    return slice(span.start + by, span.stop + by)
