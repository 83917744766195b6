"""Read a TIFF by rows and write a tiled one, with neither in memory."""

import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from torch import Tensor

from ..data import DataInfo
from ..data.images import reading
from ..data.raster import Raster
from .background import map_ahead
from .drawing import palette
from .transfer import as_tensor

TIFF_SUFFIXES = (".tif", ".tiff")

# GeoTIFF's pixel scale, tie points, transformation and keys, and rational polynomial coefficients.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_TILE = 256
_BLOCK_BYTES, _READ_AHEAD_BYTES, _MAX_BLOCK_BYTES = 16 << 20, 64 << 20, 256 << 20


class TiffSource:
    """A TIFF's header. If it is `streamable`, `blocks` decodes it a few rows at a time."""

    def __init__(self, path: Path) -> None:
        import tifffile

        self.path = path
        with reading(path), tifffile.TiffFile(path) as tiff:
            page = self._page = tiff.pages.first
            planes, depth, self.height, self.width, samples = page.shaped
            self.channels, self.byteorder = planes * samples, tiff.byteorder
            upright = page.tags.valueof("Orientation", 1) == 1
            self.geo_tags = [t.astuple() for t in page.tags if upright and t.code in _GEO_TAGS]

            self._is_raw = page.is_final and not page.is_tiled
            self._segment_rows = 1 if self._is_raw else page.tilelength or page.rowsperstrip
            self._row_bytes = max(page.nbytes // self.height, 1)
            self._decode = page.decode  # Reads the tags it needs while the file is open.
            self.streamable = (
                upright
                and depth == 1
                and page.bitspersample >= 8
                and page.photometric in _plain_photometrics(page)
                and [series.size for series in tiff.series if series.size >= page.size]
                == [page.size]
                and self._segment_rows * self._row_bytes <= _MAX_BLOCK_BYTES
            )

    def blocks(self) -> Generator[np.ndarray, None, None]:
        """h,W,C pixels from the top down, as `read_image` would give them."""
        rows = max(_BLOCK_BYTES // self._row_bytes // self._segment_rows, 1) * self._segment_rows
        ahead = max(_READ_AHEAD_BYTES // (rows * self._row_bytes), 1)
        with reading(self.path), self.path.open("rb") as file:

            def read(top: int) -> np.ndarray:
                fill = self._read_raw if self._is_raw else self._read_segments
                planes, _, _, _, samples = self._page.shaped
                shape = planes, min(rows, self.height - top), self.width, samples
                block = np.empty(shape, self._page.dtype)
                fill(file.fileno(), top, block)
                return Raster(np.moveaxis(block, 0, 2).reshape(*shape[1:3], -1)).as_image().pixels

            with closing(map_ahead(read, range(0, self.height, rows), lambda: ahead)) as blocks:
                yield from (block.result() for block in blocks)

    def _read_raw(self, file: int, top: int, block: np.ndarray) -> None:
        stored = block.dtype.newbyteorder(self.byteorder)
        for index, plane in enumerate(block):
            offset = self._page.dataoffsets[0] + (index * self.height + top) * plane[0].nbytes
            plane[:] = np.frombuffer(_read(file, offset, plane.nbytes), stored).reshape(plane.shape)

    def _read_segments(self, file: int, top: int, block: np.ndarray) -> None:
        page, rows = self._page, self._segment_rows
        grid = len(block), -(-self.height // rows), -1
        indices = np.arange(np.prod(page.chunked)).reshape(grid)
        for index in indices[:, top // rows : -(-(top + block.shape[1]) // rows)].ravel().tolist():
            offset, size = page.dataoffsets[index], page.databytecounts[index]
            pixels, (plane, _, y, x, _), (_, height, width, _) = self._decode(
                _read(file, offset, size) if offset and size else None,
                index,
                jpegtables=page.jpegtables,
                jpegheader=page.jpegheader,
            )
            target = block[plane, y - top : y - top + height, x : x + width]
            target[:] = (
                page.nodata if pixels is None else pixels[0, : len(target), : self.width - x]
            )


def _plain_photometrics(page: Any) -> tuple[int, ...]:
    """Grey and RGB; and YCbCr under JPEG, whose decoder turns it into RGB."""
    return (1, 2, 6) if page.compression == 7 else (1, 2)


def _read(file: int, offset: int, size: int) -> bytes:
    content = os.pread(file, size, offset)
    if len(content) < size:
        raise EOFError("it is truncated")
    return content


class RowWindow:
    """An H,W,... image out of its blocks of rows, to be read from the top down with no gaps.

    A read is valid until the next one. They share a buffer, as fresh ones would fragment the heap.
    """

    def __init__(
        self, blocks: Iterable[np.ndarray], shape: tuple[int, ...], dtype: DTypeLike
    ) -> None:
        self.shape = shape
        self._blocks = iter(blocks)
        self._buffer = self._unread = np.empty((0, *shape[1:]), dtype)
        self._top = self._bottom = 0

    def __getitem__(self, rows: slice) -> Tensor:
        return as_tensor(self.read(rows.start, rows.stop))

    def read(self, top: int, bottom: int) -> np.ndarray:
        bottom = min(bottom, self.shape[0])
        if not self._top <= top <= self._bottom <= bottom:
            raise IndexError(f"Rows {top}:{bottom} cannot follow {self._top}:{self._bottom}.")
        kept = self._buffer[top - self._top : self._bottom - self._top]
        if len(self._buffer) < bottom - top:
            # Later bands are taller by a margin; pages that are never used cost nothing.
            self._buffer = np.empty((2 * (bottom - top), *self.shape[1:]), self._buffer.dtype)
        rows, filled = self._buffer[: bottom - top], len(kept)
        rows[:filled] = kept
        while filled < len(rows):
            block = self._unread if len(self._unread) else next(self._blocks)
            taken, self._unread = np.split(block, [len(rows) - filled])
            rows[filled : filled + len(taken)] = taken
            filled += len(taken)
        self._top, self._bottom = top, bottom
        return rows


def write_tiff_mask(
    path: Path, bands: Iterable[np.ndarray], source: TiffSource, info: DataInfo
) -> None:
    """Write h,W bands of labels as a tiled, compressed TIFF with the source's geo-referencing."""
    import tifffile

    shape = source.height, source.width
    dtype = np.dtype(np.uint8 if info.num_classes <= 256 else np.uint16)

    def tiles() -> Iterator[np.ndarray]:
        labels = RowWindow(bands, shape, dtype)
        for top in range(0, source.height, _TILE):
            row = labels.read(top, top + _TILE).copy()
            yield from (row[:, left : left + _TILE] for left in range(0, source.width, _TILE))

    tifffile.imwrite(
        path,
        tiles(),
        shape=shape,
        dtype=dtype,
        tile=(_TILE, _TILE),
        photometric="palette",
        colormap=palette(info).T.astype(np.uint16) * 257,
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=source.height * source.width * dtype.itemsize >= 2**31,
        byteorder=source.byteorder,
        extratags=source.geo_tags,
        metadata=None,
        buffersize=_BLOCK_BYTES,
    )
