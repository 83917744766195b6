"""From a file or an array to the pixels that a model takes."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..errors import UserError
from ..io.images import conform_image, read_raster
from ..io.raster import Raster
from .info import DataInfo
from .levels import measure_levels, require_in_range, sample_grid

_SAME_SIZE = 1.05  # Pixel sizes within this ratio are taken as equal.
LARGEST_ZOOM = 8


def model_input(
    image: Raster | np.ndarray | str | Path, info: DataInfo, name: object = ""
) -> Raster:
    """The image as `conform_raster` gives it, unless it is far outside the training range."""
    if isinstance(image, str | Path):
        image, name = read_raster(image), name or image
    elif isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "uif":
            raise UserError(
                f"image: is {image.dtype} of shape {image.shape}, not numbers of height x width "
                "(x channels)"
            )
        image = Raster(np.atleast_3d(image))
    raster = conform_raster(image, info, name or "image")
    if raster.pixels.dtype != np.uint8:
        levels = measure_levels(sample_grid(raster.pixels, raster.valid))
        require_in_range(levels, info, name or "image")
    return raster


def conform_raster(raster: Raster, info: DataInfo, name: object) -> Raster:
    """Stored pixels, all or some rows, in the model's depth and channels. No-data is the mean."""
    image = raster.as_image(info.exif, info.no_data)
    spec, last = info.image, image.pixels[..., -1]
    has_alpha = image.pixels.shape[2] == spec.channels + 1 in (2, 4) and last.dtype.kind == "u"
    if has_alpha and not spec.drop_alpha and not last.all():
        image.valid = last > 0 if image.valid is None else image.valid & (last > 0)  # Transparent
    pixels = conform_image(image.pixels, info.image, str(name), image.valid)
    return replace(image, pixels=filled(pixels, image.valid, info))


def filled(pixels: np.ndarray, valid: np.ndarray | None, info: DataInfo) -> np.ndarray:
    """H,W,C `pixels` with the training mean outside the H,W `valid` ones."""
    if valid is None:
        return pixels
    pixels = pixels.copy()
    pixels[~valid] = mean_pixel(info, pixels.dtype)
    return pixels


def mean_pixel(info: DataInfo, dtype: np.dtype) -> np.ndarray:
    """The C values that stand for "no image here"."""
    return np.array(info.mean if dtype.kind == "f" else np.rint(info.mean), dtype)


def pixel_zoom(pixel_size: float | None, info: DataInfo, name: object) -> float:
    """The factor that brings an image to the model's pixel size; 1 unless both are known."""
    if not pixel_size or math.isnan(pixel_size) or not info.pixel_size:
        return 1.0
    zoom = pixel_size / info.pixel_size
    if not 1 / LARGEST_ZOOM <= zoom <= LARGEST_ZOOM:
        raise UserError(
            f"{name}: its pixels are {pixel_size:.3g} m wide and the model's {info.pixel_size:.3g} "
            f"m, past the limit of {LARGEST_ZOOM} times. Correct the file's tags if they are wrong"
        )
    return 1.0 if 1 / _SAME_SIZE <= zoom <= _SAME_SIZE else zoom
