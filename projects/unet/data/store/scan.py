"""The one pass over the files: decode, check, measure and cache each sample."""

import functools
import os
import zlib
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from ...errors import UserError
from ...io.images import has_opaque_alpha, read_raster, swap_red_and_blue
from ...io.raster import Raster
from ...metadata.fingerprints import centred_grid, pixel_digest
from ...metadata.levels import Levels, measure_levels, sample_grid
from ..problems import Problems
from ..sources.formats.derived import same_proportions
from ..sources.listing import Sample
from ..sources.raw_labels import Labels, RawLabels
from .cache import ABSENT, Arrays, Blob, Cache, Writer, cache_key
from .parallel import map_on_all_cores

DTYPES = ("uint8", "uint16", "float32")
THUMBNAIL = 16
_PLACEMENT_ERROR = 0.75  # Pixels. Tools disagree by half of one on where a pixel's origin is.

# Of each sample. `rows` and `runs` count its mask's distinct values and runs, `invalid` its no-data
# pixels. `dtype` indexes DTYPES, and `..._at` are offsets into the blob.
FACTS = np.dtype(
    [
        ("sample", "i4"),
        *[(name, "i4") for name in ("height", "width", "channels", "rows", "runs", "invalid")],
        *[(name, "u1") for name in ("dtype", "kind", "lossy", "opaque", "turned", "lossy_image")],
        ("brightest", "f8"),
        ("levels", "f8", (len(Levels._fields),)),  # Zeros for 8 bits
        # NaN where the files state none
        *[(name, "f8") for name in ("pixel_size", "no_data", "mask_no_data")],
        ("image_sum", "u8"),  # Checksums: `pixel_digest`, and of the mask's outlines
        ("mask_sum", "u4"),
        *[(name, "i8") for name in ("image_at", "codes_at", "lengths_at")],
    ]
)
_COLUMNS = {
    **{"thumbnails": "f4", "centred": "f4", "moments": "f8"},
    **{"values": "i8", "colors": "i4", "pixels": "i4", "solid": "i4"},  # Of each row
}


@dataclass(frozen=True)
class Decoding:
    bgr: bool = False
    exif: bool = True
    no_data: float | None = None

    def ordered(self, pixels: np.ndarray) -> np.ndarray:
        return swap_red_and_blue(pixels) if self.bgr else pixels


def read_labels(sample: Sample, image: Raster, orientation: int = 1) -> RawLabels:
    """The labels that fit an image. `orientation` is the one that it was turned by."""
    height, width = image.pixels.shape[:2]
    raw, path = sample.labels.read(height, width), sample.labels.path
    if raw.shape != (height, width):
        its_size = f"{raw.shape[1]}x{raw.shape[0]}"
        message = f"{path}: is {its_size}, but {sample.image} is {width}x{height}"
        if orientation > 4 and raw.shape == (width, height):
            message += (
                " once turned by its EXIF tag. If the labels were drawn on the unturned pixels, "
                "add `exif: ignore` to the description"
            )
        elif same_proportions(raw.shape, (height, width)):
            message += ". If it covers the whole image, add `resize_masks: true` to the description"
        raise UserError(message)
    if raw.geo and image.geo:
        offset, systems = image.geo.offset(raw.geo, height, width), {raw.geo.crs, image.geo.crs}
        if offset > _PLACEMENT_ERROR or len(systems - {0}) > 1:
            how = f"EPSG:{raw.geo.crs} against EPSG:{image.geo.crs}"
            how = f"{offset:,.1f} pixels off" if offset > _PLACEMENT_ERROR else how
            raise UserError(
                f"{path}: is georeferenced elsewhere than {sample.image} ({how}); pair it with its "
                "own image, or warp it onto this one's grid"
            )
    return raw if image.valid is None else raw.only_where(image.valid)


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

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        return np.cumsum(self.facts["rows"]) - self.facts["rows"]

    def rows_of(self, index: int) -> slice:
        return slice(self.first_rows[index], self.first_rows[index] + self.facts["rows"][index])

    def image(self, index: int) -> np.ndarray:
        """H,W,C pixels, from the cache if it has them."""
        facts = self.facts[index]
        shape = facts["height"], facts["width"], facts["channels"]
        image = self.blob.view(facts["image_at"], shape, DTYPES[facts["dtype"]])
        return self.decode_again(index).pixels if image is None else image

    def decode_again(self, index: int) -> Raster:
        path, facts = self.samples[index].image, self.facts[index]
        image = read_raster(path).as_image(self.decoding.exif, self.decoding.no_data)
        if image.pixels.shape != (facts["height"], facts["width"], facts["channels"]):
            raise UserError(f"{path}: has changed since it was checked")
        if image.valid is not None:
            image.pixels = np.where(image.valid[..., None], image.pixels, 0)
        return replace(image, pixels=self.decoding.ordered(image.pixels))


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

    stamps = (
        (s.image, _stamp(s.image), s.labels, *map(_stamp, label_files(s.labels))) for s in samples
    )
    key = cache_key([decoding, *stamps])
    arrays, blob = cache.entry(key, build)
    readable = [samples[index] for index in arrays["facts"]["sample"].tolist()]
    for side in ("height", "width"):
        for sample, size in zip(readable, arrays["facts"][side].tolist(), strict=True):
            if sample.record and (stated := sample.record.get(side)) not in (None, size):
                problems.errors.append(f"{sample.image}: has {side} {size}, its record {stated}")
    return Scan(cache_key([key, len(readable)]), readable, decoding, arrays, blob)


def label_files(labels: Labels) -> tuple[str, ...]:
    return getattr(labels, "paths", (labels.path,))


def _stamp(path: str) -> tuple[int, ...]:
    """The change time also shows a file that was replaced with its old date kept."""
    try:
        stat = os.stat(path)
    except OSError:
        return ()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _measure(index: int, sample: Sample, decoding: Decoding, writer: Writer) -> tuple[Any, ...]:
    try:
        stored = read_raster(sample.image)
    except UserError as error:
        try:
            sample.labels.read(1, 1)
        except UserError as second:
            raise UserError(f"{error}\n{second}") from second
        raise
    image = stored.as_image(decoding.exif, decoding.no_data)
    orientation = stored.orientation if decoding.exif else 1
    raw = read_labels(sample, image, orientation)

    pixels, valid = image.pixels, image.valid
    height, width, channels = pixels.shape
    opaque, is_deep = has_opaque_alpha(pixels, valid), pixels.dtype != np.uint8
    shown = np.ascontiguousarray(pixels[..., :-1]) if opaque else pixels
    samples, centred = sample_grid(pixels, valid), centred_grid(shown)
    moments = np.zeros((channels, 2))
    if samples.size:
        moments = np.concatenate(cv2.meanStdDev(decoding.ordered(samples)), axis=1)
    facts = (
        *(index, height, width, channels, len(raw.values), len(raw.codes)),
        0 if valid is None else valid.size - np.count_nonzero(valid),
        *(DTYPES.index(pixels.dtype.type.__name__), raw.kind, raw.lossy, opaque),
        *(orientation in range(2, 9), image.lossy or sample.image.lower().endswith(".webp")),
        shown.max(initial=0, where=True if valid is None else valid[..., None]) if is_deep else 255,
        measure_levels(samples[..., : channels - opaque]) if is_deep else (0, 0, 0, np.nan),
        *(np.nan if n is None else n for n in (image.pixel_size, stored.no_data, raw.no_data)),
        *(pixel_digest(shown, centred), zlib.crc32(raw.lengths.data)),
        # With invalid pixels, it is cached once the mean that fills them is known.
        writer.write(decoding.ordered(pixels), later=height * width) if valid is None else ABSENT,
        *(writer.write(raw.codes), writer.write(raw.lengths)),
    )
    if valid is not None:  # No-data must not make images look alike.
        mean = moments[: channels - opaque, 0]
        samples = centred = np.where(centred_grid(valid[..., None]), centred, mean)
    thumbnail = _thumbnail(samples)
    centred_thumbnail = thumbnail if centred is samples else _thumbnail(centred)
    columns = thumbnail, centred_thumbnail, moments, raw.values, raw.colors, *raw.pixel_counts()
    # Bytes leave a worker process several times faster than small arrays.
    packed = [
        column.astype(dtype, copy=False).tobytes()
        for column, dtype in zip(columns, _COLUMNS.values(), strict=True)
    ]
    return facts, raw.names, packed


def _thumbnail(grid: np.ndarray) -> np.ndarray:
    green = grid[..., 1 if grid.shape[2] > 2 else 0].astype(np.float32)
    return cv2.resize(green, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)


def _gather(results: list[tuple[Any, ...]]) -> Arrays:
    arrays = {
        name: np.frombuffer(bytearray().join(packed[at] for *_, packed in results), dtype)
        for at, (name, dtype) in enumerate(_COLUMNS.items())
    }
    halved = arrays["centred"].reshape(-1, 2, THUMBNAIL).sum(1).reshape(-1, THUMBNAIL**2 // 4, 2)
    return arrays | {
        "means": np.einsum("nbi->nb", halved / 4).clip(0, 255).round().astype(np.uint8),
        "centred": _standardize(arrays["centred"].reshape(-1, THUMBNAIL**2)),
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
