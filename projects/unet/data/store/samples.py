"""Applies a reading to a scanned split: its cached masks, and where each class lies."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from ...errors import UserError
from ...io.images import conform_image
from ...io.raster import Raster
from ...metadata.info import DataInfo
from ...metadata.labels import NO_DATA, UNKNOWN, VOID, LabelReading, name_key
from ...metadata.model_input import filled
from ..sources.listing import Sample
from ..sources.raw_labels import Kind, MaskFile
from .cache import ABSENT, Arrays, Blob, Cache, Writer, cache_key
from .parallel import map_on_all_cores
from .scan import Scan, read_labels

_ANCHORS = 8  # For each class of an image; fewer in a large split


@dataclass
class SampleStore:
    """One split's samples, ready to load."""

    scan: Scan
    reading: LabelReading
    info: DataInfo
    masks: Blob  # Also holds the images whose invalid pixels are filled
    masks_at: np.ndarray
    filled_at: np.ndarray
    has_no_data: bool  # In an image or a mask
    key: str  # Changes with any pixel or label

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        scan, spec = self.scan, self.info.image
        sample, facts = scan.samples[index], scan.facts[index]
        size = facts["height"], facts["width"]
        mask = self.masks.view(self.masks_at[index], size, self.info.mask_dtype)
        image = self.masks.view(self.filled_at[index], (*size, spec.channels), spec.dtype)
        if image is not None and mask is not None:
            return image, mask
        raster = scan.decode_again(index) if facts["invalid"] else Raster(scan.image(index))
        image = _conformed(raster, self.info, sample)
        return image, self._decode_mask(sample, raster) if mask is None else mask

    @property
    def files_hold_ids(self) -> bool:
        reading, ignore = self.reading, self.info.ignore_value
        return bool(
            (reading.kind, reading.other) == ("index", UNKNOWN)
            and (self.scan.facts["kind"] == Kind.GREY).all()
            and all(isinstance(sample.labels, MaskFile) for sample in self.scan.samples)
            and self.scan.decoding.exif
            and not (self.has_no_data or reading.no_data)
            and all(key in (i if i >= 0 else ignore, 65535) for key, i in reading.table.items())
        )

    def _decode_mask(self, sample: Sample, image: Raster) -> np.ndarray:
        raw = read_labels(sample, image)
        ids = self.reading.classify(raw.values, raw.colors, name_key(sample.folder))
        if raw.kind == Kind.EMPTY:
            ids[raw.values != NO_DATA] = self.reading.background
        if (ids == UNKNOWN).any():
            raise UserError(f"{sample.labels.path}: holds a value that belongs to no class")
        return np.repeat(_mask_values(ids, self.info)[raw.codes], raw.lengths).reshape(raw.shape)


def _conformed(image: Raster, info: DataInfo, sample: Sample) -> np.ndarray:
    pixels, spec = image.pixels, info.image
    if pixels.shape[2] != spec.channels or pixels.dtype != spec.dtype:
        # The channels are already in the model's order.
        pixels = conform_image(pixels, replace(spec, bgr=False), sample.image, image.valid)
    return filled(pixels, image.valid, info)


def _mask_values(ids: np.ndarray, info: DataInfo) -> np.ndarray:
    return np.where(ids <= VOID, info.ignore_value, ids).astype(info.mask_dtype)


def store_masks(
    scan: Scan, reading: LabelReading, ids: np.ndarray, info: DataInfo, cache: Cache
) -> tuple[SampleStore, np.ndarray]:
    """The store, and a few pixels of each class in each mask: rows of (sample, class, y, x)."""
    stored, facts = _mask_values(ids, info), scan.facts
    per_class = _ANCHORS if len(facts) <= 20_000 else 2

    def build(writer: Writer) -> Arrays:
        def work(index: int) -> tuple[tuple[int, int], np.ndarray]:
            sample, fact, filled_at = scan.samples[index], facts[index], ABSENT
            codes = scan.blob.view(fact["codes_at"], (fact["runs"],), np.uint16)
            lengths = scan.blob.view(fact["lengths_at"], (fact["runs"],), np.int32)
            if fact["invalid"]:
                image = scan.decode_again(index)
                with suppress(UserError):  # The check names an image that does not fit.
                    filled_at = writer.write(_conformed(image, info, sample))
            else:
                image = Raster(np.empty((fact["height"], fact["width"], 0)))  # Its size is enough.
            if codes is None or lengths is None:
                raw = read_labels(sample, image)
                codes, lengths = raw.codes, raw.lengths
            runs = stored[scan.rows_of(index)].take(codes)
            offsets = writer.write(np.repeat(runs, lengths)), filled_at
            return offsets, pick_anchors(runs, lengths, per_class)

        # Nearly all of this is writing, so forking would cost more than it saves.
        results = map_on_all_cores(work, len(facts), "Caching masks", fork=False)
        owners = np.repeat(np.arange(len(facts)), [points.shape[1] for _, points in results])
        classes, pixels = np.concatenate([points for _, points in results], axis=1)
        anchors = np.stack([owners, classes, *np.divmod(pixels, facts["width"][owners])], axis=1)
        return {
            "offsets": np.array([offsets for offsets, _ in results], np.int64),
            "anchors": anchors[classes != info.ignore_value].astype(np.int32),
        }

    fill = (info.image, info.mean) if facts["invalid"].any() else None
    key = cache_key([scan.key, stored.dtype, info.ignore_value, stored, fill])
    arrays, masks = cache.entry(key, build)
    masks_at, filled_at = arrays["offsets"].T
    has_no_data = NO_DATA in scan.arrays["values"]
    lean = replace(scan, arrays={"facts": facts})  # Workers get a copy, and need no thumbnails.
    store = SampleStore(lean, reading, info, masks, masks_at, filled_at, has_no_data, key)
    return store, arrays["anchors"]


def pick_anchors(runs: np.ndarray, lengths: np.ndarray, per_class: int) -> np.ndarray:
    """2,A: classes and flat pixel positions. Counting runs, not pixels, favours small regions."""
    counts = np.bincount(runs)
    classes = counts.nonzero()[0]
    counts = counts[classes, None]
    ranks = counts.cumsum(0) - counts + counts * np.arange(1, 2 * per_class, 2) // (2 * per_class)
    chosen = runs.argsort(kind="stable")[ranks.ravel()]
    return np.array(
        [classes.repeat(per_class), lengths.cumsum()[chosen] - lengths[chosen] // 2 - 1]
    )
