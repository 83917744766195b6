"""Labels as a file holds them, before anything is decided about their meaning."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Protocol

import numpy as np

from ...errors import UserError
from ...io.images import read_raster
from ...io.raster import Geo
from ...metadata.labels import MAX_CLASSES, NAN, NO_DATA

_MAX_VALUES = 2**16


class Kind(IntEnum):
    EMPTY = 0  # No label file: all background
    GREY = 1
    PALETTE = 2
    COLOR = 3
    NAMES = 4


@dataclass
class RawLabels:
    """A mask as runs of equal pixels in row order, which makes counting and remapping cheap."""

    kind: Kind
    shape: tuple[int, int]
    values: np.ndarray  # V distinct values: numbers, packed colours or name_key()s
    colors: np.ndarray  # V packed colours that a viewer shows them in
    codes: np.ndarray  # R runs: an index into `values`
    lengths: np.ndarray  # R runs: pixels
    lossy: bool = False
    names: list[str] = field(default_factory=list)
    geo: Geo | None = None  # Where the file says that it lies
    no_data: float | None = None  # The value that the file's own tag calls no-data

    def pixel_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """V counts of all pixels, and of those in flat patches, which soft edges lack."""
        pixels = np.bincount(self.codes, self.lengths, len(self.values))
        values = self.values[self.values != NO_DATA]
        if self.kind == Kind.NAMES or len(values) < 3 or values[values != 255][-1] < 32:
            return pixels, pixels  # Plain ids: not worth the time
        ends = np.cumsum(self.lengths)
        long = np.flatnonzero(self.lengths >= 5)
        middles, codes = ends[long] - self.lengths[long] // 2 - 1, self.codes[long]
        solid = np.ones(len(long), bool)
        for rows in (-2, 2):
            neighbours = np.searchsorted(ends, middles + rows * self.shape[1], "right")
            solid &= self.codes[neighbours.clip(max=len(ends) - 1)] == codes
        return pixels, np.bincount(codes, self.lengths[long] * solid, len(self.values))

    def plane(self) -> np.ndarray:
        """H,W indices into `values`."""
        return np.repeat(self.codes, self.lengths).reshape(self.shape)

    def with_plane(self, plane: np.ndarray) -> "RawLabels":
        """Other H,W indices into `values`. The values that no longer occur are dropped."""
        kept, codes, lengths = encode_runs(plane)
        moved = replace(self, shape=plane.shape, codes=codes, lengths=lengths)
        return replace(moved, values=self.values[kept], colors=self.colors[kept])

    def only_where(self, valid: np.ndarray) -> "RawLabels":
        """The same labels, with the value NO_DATA outside the H,W `valid` pixels."""
        values, colors = np.append(self.values, NO_DATA), np.append(self.colors, 0)
        plane = np.where(valid, self.plane(), np.int32(np.argmax(values == NO_DATA)))
        return replace(self, values=values, colors=colors).with_plane(plane)


class Labels(Protocol):
    """One image's labels, in any format."""

    @property
    def path(self) -> str: ...

    def read(self, height: int, width: int) -> RawLabels:
        """The image's size is for formats that lack one; the caller compares the result's."""
        ...


def encode_runs(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An H,W plane as the `values` (sorted), `codes` and `lengths` of RawLabels."""
    flat = plane.ravel()
    edges = np.empty(flat.size + 1, bool)
    edges[0] = edges[-1] = True
    np.not_equal(flat[1:], flat[:-1], out=edges[1:-1])
    at = edges.nonzero()[0]
    runs, lengths = flat[at[:-1]], (at[1:] - at[:-1]).astype(np.int32)
    if runs.dtype == np.uint8:
        present = np.bincount(runs) > 0
        return present.nonzero()[0], (present.cumsum() - 1).astype(np.uint16).take(runs), lengths
    values, codes = np.unique(runs, return_inverse=True)
    return values, codes.astype(np.uint16), lengths


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    color, alpha = pixels[..., :-1], pixels[..., -1:]
    if alpha.min() == np.iinfo(alpha.dtype).max:
        return color
    if color.min() == color.max():  # The mask was drawn in the alpha channel alone.
        return alpha
    return color * (alpha > 0)


@dataclass(frozen=True, slots=True)
class MaskFile:
    path: str

    def read(self, height: int, width: int) -> RawLabels:
        raster = read_raster(self.path).upright()
        pixels, no_data = raster.pixels, raster.no_data
        if raster.valid is not None:  # What lies under a file's own mask can be anything.
            filler = pixels[np.unravel_index(raster.valid.argmax(), raster.valid.shape)]
            pixels = np.where(raster.valid[..., None], pixels, filler)
        if pixels.dtype.kind == "f":  # Infinity and the lowest float are used as NaN is.
            pixels = np.where(abs(pixels) < np.float32(-NAN), pixels, np.float32(NAN))
        if pixels.shape[2] in (2, 4) and pixels.dtype.kind == "u":
            pixels = _without_alpha(pixels)
        kind = Kind.GREY if raster.palette is None else Kind.PALETTE
        plane = pixels[..., 0]
        if not all(np.array_equal(plane, pixels[..., c]) for c in range(1, pixels.shape[2])):
            if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
                raise UserError(f"{self.path}: a mask must have one channel, or be 8-bit colour")
            kind, plane = Kind.COLOR, _pack(pixels)
            no_data = None if no_data is None else no_data * 0x010101

        values, codes, lengths = encode_runs(plane)
        if values.dtype.kind == "f" and (values != values.round()).any():
            raise UserError(f"{self.path}: holds fractions, where a mask holds whole numbers")
        values = values.astype(np.int64)
        if len(values) > (MAX_CLASSES if kind == Kind.COLOR else _MAX_VALUES):
            raise UserError(
                f"{self.path}: has {len(values):,} distinct values, past the limit of "
                f"{MAX_CLASSES:,} classes; is it a mask?"
            )
        if raster.palette is not None:
            colors = _pack(raster.palette[values])
        else:
            colors = values if kind == Kind.COLOR else values.clip(0, 255) * 0x010101
        raw = RawLabels(
            kind, plane.shape, values, colors, codes, lengths, raster.lossy, [], raster.geo, no_data
        )
        return raw if raster.valid is None else raw.only_where(raster.valid)


def _pack(colors: np.ndarray) -> np.ndarray:
    red, green, blue = (colors[..., channel].astype(np.int32) for channel in range(3))
    return red << 16 | green << 8 | blue


@dataclass(frozen=True, slots=True)
class NoLabels:
    """An image that shows only background."""

    path: str = ""

    def read(self, height: int, width: int) -> RawLabels:
        zero, lengths = np.zeros(1, np.int64), np.array([height * width], np.int32)
        return RawLabels(Kind.EMPTY, (height, width), zero, zero, zero.astype(np.uint16), lengths)
