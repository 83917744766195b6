"""Reads a whole TIFF."""

import io
import logging
from typing import Any

import numpy as np

from .raster import Raster, check_size, flipped, open_picture, stack_error
from .tiff_tags import mask_page, tagged_raster

# tifffile logs what it has worked around. With no handler, Python would print that.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_MINISWHITE, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 3, 5, 6, 8


def read_tiff(file: io.BufferedReader, path: object) -> Raster:
    import tifffile

    tiff: Any = tifffile.TiffFile(file)
    with tiff:
        page, mask = tiff.pages.first, mask_page(tiff)
        axes, shape = _layout(tiff, path)
        height, width = shape[axes.index("Y")], shape[axes.index("X")]
        check_size(path, height, width, tiff.series[0].size // (height * width))
        raster = tagged_raster(tiff, None if mask is None else mask.asarray() != 0)
        if page.photometric in (_CMYK, _LAB):
            # Pillow also turns it upright.
            raster.pixels, raster.orientation = np.array(open_picture(file).convert("RGB")), 1
        elif page.photometric == _YCBCR and not (raster.lossy and page.planarconfig == 1):
            raster.pixels = _from_ycbcr(file, raster.orientation)
        else:
            pixels = tiff.series[0].asarray().reshape(shape)
            raster.pixels = np.moveaxis(pixels, 0, 2) if axes[0] in "SC" else pixels
        if page.photometric == _PALETTE:
            raster.palette = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
            if raster.pixels.dtype == bool:
                raster.pixels = raster.pixels.astype(np.uint8)
        raster.inverted = page.photometric == _MINISWHITE and page.bitspersample <= 8
    return raster


def _layout(tiff: Any, path: object) -> tuple[str, list[int]]:
    """The axes and the shape of the file's one image."""
    series = tiff.series[0]
    kept = [(a, n) for a, n in zip(series.axes, series.shape, strict=True) if n > 1 or a in "YX"]
    axes, shape = "".join(a for a, _ in kept), [n for _, n in kept]
    if axes == "QYX" and (shape[2] < min(shape[:2]) or shape[0] == shape[1] != shape[2]):
        axes = "YXS"  # An H,W,C array that tifffile saved with no word on its axes
    images = [s for s in tiff.series if s.shape == series.shape and not s.keyframe.is_mask]
    if len(images) > 1 or axes not in ("YX", "YXS", "YXC", "SYX", "CYX"):
        raise stack_error(path, len(tiff.pages))
    return axes, shape


def _from_ycbcr(file: io.BufferedReader, orientation: int) -> np.ndarray:
    """H,W,3 RGB as stored. libtiff converts the colours, and makes the orientation's flips."""
    import imagecodecs

    file.seek(0)
    return flipped(imagecodecs.tiff_decode(file.read(), asrgb=True)[..., :3], orientation)
