"""Labels as a file holds them, before anything is decided about their meaning."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

import numpy as np
from PIL import Image, ImageDraw

from ..errors import UserError
from .images import MAX_PIXELS, read_raster
from .info import BACKGROUND, MAX_CLASSES, name_key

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

    def pixel_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """V counts of all pixels, and of those in flat patches, which soft edges lack."""
        pixels = np.bincount(self.codes, self.lengths, len(self.values))
        if (
            self.kind == Kind.NAMES
            or len(self.values) < 3
            or self.values[self.values != 255][-1] < 32
        ):
            return pixels, pixels  # Plain ids: not worth the time
        ends = np.cumsum(self.lengths)
        long = np.flatnonzero(self.lengths >= 5)
        middles, codes = ends[long] - self.lengths[long] // 2 - 1, self.codes[long]
        solid = np.ones(len(long), bool)
        for rows in (-2, 2):
            neighbours = np.searchsorted(ends, middles + rows * self.shape[1], "right")
            solid &= self.codes[neighbours.clip(max=len(ends) - 1)] == codes
        return pixels, np.bincount(codes, self.lengths[long] * solid, len(self.values))


class Labels(Protocol):
    """One image's labels, in any format."""

    @property
    def path(self) -> str: ...

    def read(self, height: int, width: int) -> RawLabels:
        """The image's size is for formats that lack one; the caller compares the result's."""
        ...


def _runs(plane: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel and the length of each run of an H,W plane."""
    flat = plane.ravel()
    edges = np.empty(flat.size + 1, bool)
    edges[0] = edges[-1] = True
    np.not_equal(flat[1:], flat[:-1], out=edges[1:-1])
    at = edges.nonzero()[0]
    return flat[at[:-1]], (at[1:] - at[:-1]).astype(np.int32)


def _distinct(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sorted distinct values, and each run's index into them."""
    if runs.dtype == np.uint8:
        present = np.bincount(runs) > 0
        return present.nonzero()[0], (present.cumsum() - 1).astype(np.uint16).take(runs)
    values, codes = np.unique(runs, return_inverse=True)
    return values.astype(np.int64), codes.astype(np.uint16)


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
        raster = read_raster(self.path)
        pixels = raster.upright()
        if pixels.shape[2] in (2, 4) and pixels.dtype.kind == "u":
            pixels = _without_alpha(pixels)
        kind = Kind.GREY if raster.palette is None else Kind.PALETTE
        plane = pixels[..., 0]
        if not all(np.array_equal(plane, pixels[..., c]) for c in range(1, pixels.shape[2])):
            if pixels.shape[2] != 3 or pixels.dtype != np.uint8:
                raise UserError(f"{self.path}: a mask must have one channel, or be 8-bit colour")
            kind, plane = Kind.COLOR, _pack(pixels)

        runs, lengths = _runs(plane)
        if runs.dtype.kind == "f" and not (np.isfinite(runs) & (runs == runs.round())).all():
            raise UserError(f"{self.path}: holds fractions, where a mask holds whole numbers")
        values, codes = _distinct(runs)
        if len(values) > (MAX_CLASSES if kind == Kind.COLOR else _MAX_VALUES):
            raise UserError(
                f"{self.path}: has {len(values):,} distinct values, past the limit of "
                f"{MAX_CLASSES:,} classes; is it a mask?"
            )
        if raster.palette is not None:
            colors = _pack(raster.palette[values])
        else:
            colors = values if kind == Kind.COLOR else values.clip(0, 255) * 0x010101
        return RawLabels(kind, plane.shape, values, colors, codes, lengths, raster.lossy)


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


class Canvas:
    """Shapes with named labels, each covering the earlier ones."""

    def __init__(self, height: int, width: int) -> None:
        if height * width > MAX_PIXELS:
            raise ValueError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
        self._image = Image.new("I", (width, height))
        self._names = {BACKGROUND: 0}
        self.draw = ImageDraw.Draw(self._image)

    def ink(self, label: str) -> int:
        return self._names.setdefault(label, len(self._names))

    def paste(self, label: str, region: np.ndarray, x: int = 0, y: int = 0) -> None:
        self._image.paste(self.ink(label), (x, y), Image.fromarray(region != 0))

    def labels(self) -> RawLabels:
        plane = np.asarray(self._image)
        runs, lengths = _runs(plane)
        inks, codes = _distinct(runs)
        names = list(self._names)
        values = np.array([name_key(names[ink]) for ink in inks], np.int64)
        shape = plane.shape[0], plane.shape[1]
        return RawLabels(Kind.NAMES, shape, values, values * 0, codes, lengths, names=names)
