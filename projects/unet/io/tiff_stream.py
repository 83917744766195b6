"""Read a TIFF by rows, without holding it in memory."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import DTypeLike

from .files import reading
from .raster import Raster
from .threads import map_ahead
from .tiff_tags import mask_page, tagged_raster

TIFF_SUFFIXES = (".tif", ".tiff")

# GeoTIFF's pixel scale, tie points, transformation and keys, and rational polynomial coefficients.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_GREY_AND_RGB, _JPEG_READS = (1, 2), (1, 2, 6)  # JPEG's decoder also turns YCbCr into RGB.
_BLOCK_BYTES, _READ_AHEAD_BYTES, _MAX_BLOCK_BYTES = 16 << 20, 64 << 20, 256 << 20


class TiffSource:
    """A TIFF's header. If it is `streamable`, `blocks` decodes it a few rows at a time.

    `exif` says whether the orientation tag counts.
    """

    def __init__(self, path: Path, exif: bool = True) -> None:
        import tifffile

        self.path = path
        with reading(path), tifffile.TiffFile(path) as tiff:
            page, mask = tiff.pages.first, mask_page(tiff)
            self._pixels = _PageReader(page)
            self._mask = None if mask is None else _PageReader(mask)
            self._tags = tagged_raster(tiff)
            _, depth, self.height, self.width, _ = page.shaped
            self.byteorder, self.pixel_size = tiff.byteorder, self._tags.pixel_size
            upright = not exif or self._tags.orientation not in range(2, 9)
            self.geo_tags = [t.astuple() for t in page.tags if upright and t.code in _GEO_TAGS]
            sizes = (series.size for series in tiff.series if not series.keyframe.is_mask)
            is_jpeg = page.compression == 7 and page.planarconfig == 1
            self.streamable = (
                upright
                and depth == 1
                and page.bitspersample >= 8
                and page.photometric in (_JPEG_READS if is_jpeg else _GREY_AND_RGB)
                and [size for size in sizes if size >= page.size] == [page.size]
                and all(reader.fits_a_block for reader in (self._pixels, self._mask) if reader)
            )

    def blocks(self) -> Generator[Raster, None, None]:
        """Groups of rows from the top down, as `read_raster` would give them."""
        with reading(self.path), ExitStack() as stack:
            mask, top = None, 0
            if self._mask:
                blocks = stack.enter_context(closing(self._mask.blocks(self.path)))
                mask = RowWindow((b[..., 0] for b in blocks), (self.height, self.width), bool)
            for pixels in stack.enter_context(closing(self._pixels.blocks(self.path))):
                valid = mask.read(top, top + len(pixels)).copy() if mask else None
                top += len(pixels)
                yield replace(self._tags, pixels=pixels, valid=valid)


class _PageReader:
    def __init__(self, page: Any) -> None:
        self._page = page
        _, _, self.height, self.width, _ = page.shaped
        self._is_raw = page.is_final and not page.is_tiled
        self._segment_rows = 1 if self._is_raw else page.tilelength or page.rowsperstrip
        self._row_bytes = max(page.nbytes // self.height, 1)
        self._decode = page.decode  # Reads the tags it needs while the file is open.
        self.fits_a_block = self._segment_rows * self._row_bytes <= _MAX_BLOCK_BYTES

    def blocks(self, path: Path) -> Generator[np.ndarray, None, None]:
        """h,W,C pixels as stored, from the top down."""
        rows = max(_BLOCK_BYTES // self._row_bytes // self._segment_rows, 1) * self._segment_rows
        ahead = max(_READ_AHEAD_BYTES // (rows * self._row_bytes), 1)

        def read(top: int) -> np.ndarray:
            planes, _, _, _, samples = self._page.shaped
            shape = planes, min(rows, self.height - top), self.width, samples
            block = np.empty(shape, self._page.dtype)
            with path.open("rb") as file:  # Each thread has its own place in it.
                (self._read_raw if self._is_raw else self._read_segments)(file, top, block)
            return np.moveaxis(block, 0, 2).reshape(*shape[1:3], -1)

        with closing(map_ahead(read, range(0, self.height, rows), lambda: ahead)) as blocks:
            yield from (block.result() for block in blocks)

    def _read_raw(self, file: IO[bytes], top: int, block: np.ndarray) -> None:
        stored = block.dtype.newbyteorder(self._page.parent.byteorder)
        for index, plane in enumerate(block):
            offset = self._page.dataoffsets[0] + (index * self.height + top) * plane[0].nbytes
            plane[:] = np.frombuffer(_read(file, offset, plane.nbytes), stored).reshape(plane.shape)

    def _read_segments(self, file: IO[bytes], top: int, block: np.ndarray) -> None:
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
            rows_left, columns_left = len(target), self.width - x
            target[:] = page.nodata if pixels is None else pixels[0, :rows_left, :columns_left]


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    content = file.read(size)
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
