"""The one pass over the files: decode, check, measure and cache each sample."""

import os
import zlib
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ..errors import UserError
from .cache import Arrays, Blob, Cache, Writer, cache_key
from .images import has_opaque_alpha, read_raster, swap_red_and_blue
from .label_reading import name_key
from .layouts import Sample
from .masks import RawLabels
from .parallel import map_on_all_cores
from .problems import Problems

DTYPES = ("uint8", "uint16", "float32")
THUMBNAIL = 16
_GRID = 96  # Statistics and thumbnails come from at most this many rows and columns.

FACTS = np.dtype(
    [
        ("sample", "i4"),
        *[(name, "i4") for name in ("height", "width", "channels", "rows", "runs")],
        *[(name, "u1") for name in ("dtype", "kind", "lossy", "opaque", "turned")],
        ("brightest", "f8"),
        ("mask_no_data", "f8"),  # The value that the mask's tag calls no-data, or NaN
        ("image_sum", "u4"),  # Checksums: of the grid, and of the mask's outlines
        ("mask_sum", "u4"),
        *[(name, "i8") for name in ("image_at", "codes_at", "lengths_at")],
    ]
)
_COLUMNS = {
    **{"thumbnails": "f4", "moments": "f8"},
    **{"values": "i8", "colors": "i4", "pixels": "i4", "solid": "i4"},  # Of each row
}


@dataclass(frozen=True)
class Decoding:
    bgr: bool = False
    exif: bool = True

    def image(self, path: str) -> tuple[np.ndarray, int]:
        """H,W,C pixels, and the EXIF orientation that was applied."""
        raster = read_raster(path)
        image = raster.as_image(self.exif).pixels
        return swap_red_and_blue(
            image
        ) if self.bgr else image, raster.orientation if self.exif else 1


def read_labels(sample: Sample, height: int, width: int, orientation: int = 1) -> RawLabels:
    raw = sample.labels.read(height, width)
    if raw.shape != (height, width):
        message = (
            f"{sample.labels.path}: is {raw.shape[1]}x{raw.shape[0]}, "
            f"but {sample.image} is {width}x{height}"
        )
        if orientation > 4 and raw.shape == (width, height):
            message += (
                " once turned by its EXIF tag. If the labels were drawn on the unturned pixels, "
                "add `exif: ignore` to the description"
            )
        raise UserError(message)
    return raw


@dataclass
class Scan:
    """The N readable samples of one split. A "row" is one distinct value of one mask."""

    key: str
    samples: list[Sample]
    decoding: Decoding
    arrays: Arrays  # Of each sample, channel or row: see _gather
    blob: Blob

    @property
    def facts(self) -> np.ndarray:
        return self.arrays["facts"]

    @property
    def owners(self) -> np.ndarray:
        """The sample of each row."""
        return self.per_row(np.arange(len(self.samples)))

    def per_row(self, per_sample: np.ndarray) -> np.ndarray:
        return np.repeat(per_sample, self.facts["rows"])

    def folder_keys(self) -> np.ndarray:
        """N keys of the samples' folders."""
        keys = {folder: name_key(folder) for folder in {sample.folder for sample in self.samples}}
        return np.array([keys[sample.folder] for sample in self.samples], np.int64)

    def image(self, index: int) -> np.ndarray:
        return stored_image(self.blob, self.facts[index], self.decoding, self.samples[index])


def stored_image(blob: Blob, facts: np.void, decoding: Decoding, sample: Sample) -> np.ndarray:
    shape = facts["height"], facts["width"], facts["channels"]
    image = blob.view(facts["image_at"], shape, DTYPES[facts["dtype"]])
    if image is None:
        image, _ = decoding.image(sample.image)
        if image.shape != shape:
            raise UserError(f"{sample.image}: has changed since it was checked")
    return image


def scan_samples(
    samples: list[Sample], decoding: Decoding, cache: Cache, problems: Problems
) -> Scan:
    """Samples that cannot be used are reported, and left out of the result."""

    def build(writer: Writer) -> Arrays:
        def work(index: int) -> tuple[Any, ...] | str:
            try:
                return _measure(index, samples[index], decoding, writer)
            except UserError as error:
                return str(error)

        results = map_on_all_cores(work, len(samples), "Checking")
        errors = [result for result in results if isinstance(result, str)]
        problems.errors += [line for error in errors for line in error.split("\n")]
        writer.keep = not errors  # The cause may lie outside the file: a decoder, a network disk.
        return _gather([result for result in results if not isinstance(result, str)])

    stamps = ((s.image, _stamp(s.image), s.labels, _stamp(s.labels.path)) for s in samples)
    key = cache_key([decoding, *stamps])
    arrays, blob = cache.entry(key, build)
    readable = [samples[index] for index in arrays["facts"]["sample"].tolist()]
    for side in ("height", "width"):
        for sample, size in zip(readable, arrays["facts"][side].tolist(), strict=True):
            if sample.record and (stated := sample.record.get(side)) not in (None, size):
                problems.errors.append(f"{sample.image}: has {side} {size}, its record {stated}")
    return Scan(cache_key([key, len(readable)]), readable, decoding, arrays, blob)


def _stamp(path: str) -> tuple[int, ...]:
    """The change time also shows a file that was replaced with its old date kept."""
    try:
        stat = os.stat(path)
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _measure(index: int, sample: Sample, decoding: Decoding, writer: Writer) -> tuple[Any, ...]:
    try:
        image, orientation = decoding.image(sample.image)
    except UserError as error:
        try:
            sample.labels.read(1, 1)
        except UserError as second:
            raise UserError(f"{error}\n{second}") from second
        raise
    height, width, channels = image.shape
    raw = read_labels(sample, height, width, orientation)

    size = min(width, _GRID), min(height, _GRID)
    grid = cv2.resize(image, size, interpolation=cv2.INTER_NEAREST).reshape(size[1], size[0], -1)
    moments = np.concatenate(cv2.meanStdDev(grid), axis=1)
    green = grid[..., 1 if channels > 2 else 0].astype(np.float32)
    thumbnail = cv2.resize(green, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    opaque = has_opaque_alpha(image)
    facts = (
        *(index, height, width, channels, len(raw.values), len(raw.codes)),
        *(DTYPES.index(image.dtype.type.__name__), raw.kind, raw.lossy, opaque),
        orientation in range(2, 9),
        255 if image.dtype == np.uint8 else image[..., : channels - opaque].max(),
        np.nan if raw.no_data is None else raw.no_data,
        *(zlib.crc32(grid.data), zlib.crc32(raw.lengths.data)),
        writer.write(image, later=height * width),
        *(writer.write(raw.codes), writer.write(raw.lengths)),
    )
    columns = thumbnail, moments, raw.values, raw.colors, *raw.pixel_counts()
    # Bytes leave a worker process several times faster than small arrays.
    packed = [
        column.astype(dtype, copy=False).tobytes()
        for column, dtype in zip(columns, _COLUMNS.values(), strict=True)
    ]
    return facts, raw.names, packed


def _gather(results: list[tuple[Any, ...]]) -> Arrays:
    arrays = {
        name: np.frombuffer(bytearray().join(packed[at] for *_, packed in results), dtype)
        for at, (name, dtype) in enumerate(_COLUMNS.items())
    }
    return arrays | {
        "facts": np.array([facts for facts, *_ in results], FACTS),
        "thumbnails": _standardize(arrays["thumbnails"].reshape(-1, THUMBNAIL**2)),
        "moments": arrays["moments"].reshape(-1, 2),  # Mean and deviation of each channel
        "names": np.array(sorted({name for _, names, _ in results for name in names}), str),
    }


def _standardize(thumbnails: np.ndarray) -> np.ndarray:
    """Zero mean and unit length, which takes out exposure; stored in half precision."""
    thumbnails -= thumbnails.mean(axis=1, keepdims=True)
    thumbnails /= np.linalg.norm(thumbnails, axis=1, keepdims=True).clip(min=1e-12)
    return thumbnails.astype(np.float16)
