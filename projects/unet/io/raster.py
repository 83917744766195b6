"""Pixels, with what their file says of them."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from PIL import Image

from ..errors import UserError

MAX_PIXELS = 2**30
MAX_VALUES = 2**32
MAX_CHANNELS = 512
# Signed and float pixels are no-data at these values, and beyond this size, with no tag to say so.
USUAL_NO_DATA, HUGE = (-9999.0, -32767.0, -32768.0), 1e30


@dataclass(frozen=True)
class Geo:
    """Where a raster lies on a map."""

    transform: tuple[float, ...]  # a…f: x = a * column + b * row + c, y = d * column + e * row + f
    crs: int = 0  # An EPSG code, if there is one

    def offset(self, other: "Geo", height: int, width: int) -> float:
        """The most pixels by which a corner moves from one placement to the other."""
        own, others = (np.reshape(geo.transform, (2, 3)) for geo in (self, other))
        moved = (others - own) @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]
        return float(abs(np.linalg.pinv(own[:, :2]) @ moved).max())


@dataclass
class Raster:
    """H,W,C pixels. A reader gives them as stored, and `as_image` as a viewer shows them."""

    pixels: np.ndarray
    palette: np.ndarray | None = None  # N,3: the pixels are indices into it
    orientation: int = 1  # EXIF
    lossy: bool = False
    inverted: bool = False  # Zero is shown as white
    valid: np.ndarray | None = None  # H,W booleans; None if all pixels are
    no_data: float | None = None  # The value that the file's tag gives invalid pixels
    pixel_size: float | None = None  # In metres
    geo: Geo | None = None

    def upright(self) -> "Raster":
        """Turned by its orientation."""
        if self.orientation not in range(2, 9):
            return self

        def turn(array: np.ndarray) -> np.ndarray:
            array = array.swapaxes(0, 1) if self.orientation > 4 else array
            return np.ascontiguousarray(flipped(array, self.orientation))

        valid = None if self.valid is None else turn(self.valid)
        return replace(self, pixels=turn(self.pixels), valid=valid, orientation=1, geo=None)

    def as_image(self, exif: bool = True, no_data: float | None = None) -> "Raster":
        """Intensities in uint8, uint16 or float32, with every invalid pixel marked in `valid`.

        `no_data` is one more value that is invalid. NaN says that no number is, whatever the tag.
        """
        raster = self.upright() if exif else self
        pixels = np.ascontiguousarray(raster.pixels)
        if pixels.dtype not in (np.uint8, np.uint16):
            with np.errstate(over="ignore"):
                pixels = pixels.astype(np.float32, copy=False)
        valid = raster.valid
        for invalid in _invalid_pixels(pixels, self.no_data, no_data):
            valid = ~invalid if valid is None else valid & ~invalid
        if self.palette is not None:
            grey = (self.palette == self.palette[:, :1]).all()
            pixels = self.palette[:, : 1 if grey else 3][pixels[..., 0]]
        elif self.inverted:
            pixels = ~pixels
        valid = None if valid is None or valid.all() else valid
        return Raster(pixels, None, 1, self.lossy, False, valid, None, self.pixel_size, raster.geo)


def flipped(array: np.ndarray, orientation: int) -> np.ndarray:
    """An EXIF orientation's flips, without its transposition."""
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    return array[::rows, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _invalid_pixels(
    pixels: np.ndarray, tagged: float | None, named: float | None
) -> list[np.ndarray]:
    """H,W booleans for each cause that occurs."""
    is_float = pixels.dtype.kind == "f"
    values = {tagged, named, *USUAL_NO_DATA * is_float} - {None}
    if named is not None and math.isnan(named):
        values = set()
    if not values and not is_float:
        return []
    low, high = float(pixels.min()), float(pixels.max())
    found = []
    if not -HUGE < low <= high < HUGE:
        found.append(~(abs(pixels) < HUGE).all(2))
        low, high = -HUGE, HUGE
    for value in values:
        if value is not None and low <= (np.float32(value) if abs(value) < HUGE else value) <= high:
            equal = pixels == value
            # Zero and white are ordinary values for one band of a colour.
            found.append(equal.all(2) if value == 0 or pixels.itemsize == 1 else equal.any(2))
    return found


def check_size(path: object, height: int, width: int, channels: int) -> None:
    pixels = height * width
    if pixels > MAX_PIXELS or channels > MAX_CHANNELS or pixels * channels > MAX_VALUES:
        raise UserError(
            f"{path}: {width}x{height} with {channels} channel(s) is past the limit of "
            f"{MAX_PIXELS:,} pixels, {MAX_CHANNELS} channels or {MAX_VALUES:,} values"
        )


def stack_error(path: object, pages: int) -> UserError:
    return UserError(f"{path}: is a stack of {pages} pages; save each page as a file of its own")


def open_picture(file: IO[bytes]) -> Any:
    """`Image.open` without Pillow's limit on pixels, which is the host program's to set."""
    Image.init()
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    for name in Image.ID:
        factory, accepts = Image.OPEN[name]
        if accepts and accepts(start):
            with suppress(SyntaxError):
                return factory(file, "")
    raise ValueError("it is not an image, or is damaged")
