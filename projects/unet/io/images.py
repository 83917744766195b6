"""The one image reader, for training, evaluation and prediction."""

import io
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags

from ..errors import UserError
from .files import list_files, reading
from .raster import Raster, check_size, open_picture, stack_error
from .tiff_reader import read_tiff

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pgm", ".ppm")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@dataclass(frozen=True)
class ImageSpec:
    """The pixels that a model takes."""

    channels: int
    dtype: str  # uint8, uint16 or float32
    bgr: bool = False
    drop_alpha: bool = False  # Drop an alpha channel even where it is not opaque


def read_raster(path: str | Path) -> Raster:
    """H,W,C pixels as stored, in the file's own depth and channel order (RGB)."""
    with reading(path), open(path, "rb") as file:
        is_tiff = file.read(4) in _TIFF_MAGIC
        file.seek(0)
        raster = read_tiff(file, path) if is_tiff else _read_picture(file, path)
    if raster.pixels.dtype == bool:
        raster.pixels = (raster.pixels.view(np.uint8) > 0) * np.uint8(255)
    return replace(raster, pixels=np.atleast_3d(raster.pixels))


def _read_picture(file: io.BufferedReader, path: str | Path) -> Raster:
    header = open_picture(file)
    check_size(path, header.height, header.width, len(header.getbands()))
    lossy = header.format in ("JPEG", "MPO")  # MPO: a phone's JPEG, with a preview attached
    if not lossy and getattr(header, "n_frames", 1) > 1:
        raise stack_error(path, getattr(header, "n_frames", 1))
    tagged = "exif" in header.info  # Asking a PNG for tags that it lacks would decode it.
    orientation = header.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1

    if header.format in ("JPEG", "MPO", "PNG", "PPM") and header.mode in ("L", "RGB", "RGBA"):
        # OpenCV is faster here, and Pillow would cut 16-bit colour to 8 bits.
        file.seek(0)
        pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
        if pixels is None:
            raise UserError(f"{path}: cannot be read: it is truncated or damaged")
        if header.mode != "L":
            swap = cv2.COLOR_BGR2RGB if header.mode == "RGB" else cv2.COLOR_BGRA2RGBA
            pixels = cv2.cvtColor(pixels, swap, pixels)
        return Raster(pixels, None, orientation, lossy)

    palette = None
    if header.mode == "P":
        entries = np.array(header.getpalette(), np.uint8).reshape(-1, 3)
        palette = np.pad(entries, ((0, 256 - len(entries)), (0, 0)))
    converted = header.mode in ("CMYK", "YCbCr", "LAB", "PA")
    pixels = np.array(header.convert("RGB") if converted else header)
    if header.mode == "I" and header.format in ("PNG", "PPM"):
        pixels = pixels.astype(np.uint16)
    return Raster(pixels, palette, orientation, lossy)


def has_opaque_alpha(image: np.ndarray, valid: np.ndarray | None = None) -> bool:
    if image.shape[2] not in (2, 4) or image.dtype.kind != "u":
        return False
    white = np.iinfo(image.dtype).max
    return bool(image[..., -1].min(initial=white, where=True if valid is None else valid) == white)


def swap_red_and_blue(image: np.ndarray) -> np.ndarray:
    channels = image.shape[2]
    return image.take([2, 1, 0, *range(3, channels)], axis=2) if channels >= 3 else image


def conform_image(
    image: np.ndarray, spec: ImageSpec, name: str | Path = "image", valid: np.ndarray | None = None
) -> np.ndarray:
    """H,W or H,W,C pixels in RGB order -> H,W,C as `spec` says, where the conversion is certain."""
    if image.ndim not in (2, 3) or not image.size:
        raise UserError(f"{name}: has shape {image.shape}, not height x width (x channels)")
    image = np.atleast_3d(image)
    if spec.dtype == "float32" and image.dtype.kind in "fi":
        image = image.astype(np.float32, copy=False)
    if image.dtype != spec.dtype:
        raise UserError(
            f"{name}: has {image.dtype} pixels where {spec.dtype} is needed, "
            "and the scale between the two is not known"
        )

    channels = image.shape[2]
    spare_alpha = channels in (2, 4) and spec.channels in (1, 3)
    if spare_alpha and (spec.drop_alpha or has_opaque_alpha(image, valid)):
        image = image[..., :-1]
    change = image.shape[2], spec.channels
    if change == (1, 3):
        image = image.repeat(3, axis=2)
    elif change == (3, 1) and np.array_equal(image[..., 1:], image[..., :2], equal_nan=True):
        image = image[..., :1]
    if image.shape[2] != spec.channels:
        raise UserError(f"{name}: has {channels} channel(s), not the {spec.channels} needed")
    return np.ascontiguousarray(swap_red_and_blue(image) if spec.bgr else image)


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(folder: str | Path) -> list[Path]:
    """Every image below `folder`, subfolders included, in sorted order."""
    return [Path(folder, name) for name in list_files(folder) if is_image(name)]
