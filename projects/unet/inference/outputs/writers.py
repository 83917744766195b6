"""Masks, overlays and probabilities as files. Labels are class ids or `no_data_label`."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ...io.tiff_stream import RowWindow, TiffSource
from ...metadata.info import DataInfo
from ...metadata.labels import VOID, unpack_color
from ..no_data import no_data_label
from .drawing import overlay

_JPEG_MAX_SIDE = 65_500
_TILE, _BUFFER_BYTES = 256, 16 << 20


def write_png_mask(path: Path, labels: np.ndarray, info: DataInfo) -> None:
    """H,W labels as a palette PNG, or a 16-bit grey one for values past 255."""
    has_gaps = labels.max() == no_data_label(info.num_classes)
    dtype = np.min_scalar_type(max(*info.mask_values, info.mask_no_data if has_gaps else 0))
    picture = Image.fromarray(_as_values(labels, info, dtype))
    if dtype == np.uint8:
        picture.putpalette(_mask_palette(info)[:256].tobytes())
    options = {"transparency": info.mask_no_data} if has_gaps else {}
    picture.save(path, "PNG", compress_level=1, compress_type=zlib.Z_RLE, **options)


def write_tiff_mask(
    path: Path, bands: Iterable[np.ndarray], source: TiffSource, info: DataInfo
) -> None:
    """Write h,W bands of labels as a tiled, compressed TIFF with the source's geo-referencing."""
    import tifffile

    shape, no_data = (source.height, source.width), info.mask_no_data
    dtype = np.min_scalar_type(max(*info.mask_values, no_data))

    def tiles() -> Iterator[np.ndarray]:
        values = RowWindow((_as_values(band, info, dtype) for band in bands), shape, dtype)
        for top in range(0, source.height, _TILE):
            row = values.read(top, top + _TILE).copy()
            yield from (row[:, left : left + _TILE] for left in range(0, source.width, _TILE))

    tifffile.imwrite(
        path,
        tiles(),
        shape=shape,
        dtype=dtype,
        tile=(_TILE, _TILE),
        photometric="palette",
        colormap=_mask_palette(info).T.astype(np.uint16) * 257,
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=source.height * source.width * dtype.itemsize >= 2**31,
        byteorder=source.byteorder,
        extratags=[*source.geo_tags, ("GDAL_NODATA", "s", 0, str(no_data), True)],
        metadata=None,
        buffersize=_BUFFER_BYTES,
    )


def write_overlay(path: Path, image: np.ndarray, labels: np.ndarray, info: DataInfo) -> None:
    step = -(-max(labels.shape) // _JPEG_MAX_SIDE)
    picture = overlay(image[::step, ::step], labels[::step, ::step], info)
    cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, picture)
    path.write_bytes(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].data)


@contextmanager
def probability_writer(
    path: Path, shape: tuple[int, ...]
) -> Iterator[Callable[[int, np.ndarray], None]]:
    """A function of a top row and a K,h,W band, which fills a K,H,W float32 `.npy` file."""
    # A memory map would count the whole file as resident memory.
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()

        def write(top: int, band: np.ndarray) -> None:
            for class_id, plane in enumerate(band):
                file.seek(start + (class_id * shape[1] + top) * plane[0].nbytes)
                file.write(plane.data)

        yield write


def _as_values(labels: np.ndarray, info: DataInfo, dtype: np.dtype) -> np.ndarray:
    values = np.full(no_data_label(info.num_classes) + 1, info.mask_no_data).astype(dtype)
    values[: info.num_classes] = info.mask_values
    return cv2.LUT(labels, values) if labels.dtype == np.uint8 else values[labels]


def _mask_palette(info: DataInfo) -> np.ndarray:
    """Rows of RGB uint8 by mask value: 256 of them, or 65,536."""
    no_data, reading = info.mask_no_data, info.reading
    colors = np.zeros((256 if max(*info.mask_values, no_data) < 256 else 65536, 3), np.uint8)
    colors[info.mask_values] = info.mask_colors
    if reading.kind == "color":  # So that it reads back as void
        colors[no_data] = unpack_color(next((k for k, i in reading.table.items() if i == VOID), 0))
    return colors
