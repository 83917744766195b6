"""Applies a reading to a scanned split: its cached masks, and where each class lies."""

from dataclasses import dataclass

import numpy as np

from ..errors import UserError
from .cache import Arrays, Blob, Cache, Writer, cache_key
from .images import ImageSpec, conform_image
from .info import DataInfo
from .label_reading import UNKNOWN, VOID, LabelReading, name_key
from .layouts import Sample
from .masks import Kind
from .parallel import map_on_all_cores
from .scan import Decoding, Scan, read_labels, stored_image

_ANCHORS = 8  # For each class of an image; fewer in a large split


@dataclass
class Part:
    """One split's samples, ready to load."""

    samples: list[Sample]
    facts: np.ndarray
    decoding: Decoding
    reading: LabelReading
    info: DataInfo
    images: Blob
    masks: Blob
    masks_at: np.ndarray

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        sample, spec = self.samples[index], self.info.image
        image = stored_image(self.images, self.facts[index], self.decoding, sample)
        if image.shape[2] != spec.channels or image.dtype != spec.dtype:
            # The channels are already in the model's order.
            unswapped = ImageSpec(spec.channels, spec.dtype, drop_alpha=spec.drop_alpha)
            image = conform_image(image, unswapped, sample.image)
        mask = self.masks.view(self.masks_at[index], image.shape[:2], self.info.mask_dtype)
        return image, self._decode_mask(sample, *image.shape[:2]) if mask is None else mask

    def _decode_mask(self, sample: Sample, height: int, width: int) -> np.ndarray:
        raw = read_labels(sample, height, width)
        ids = self.reading.classify(raw.values, raw.colors, name_key(sample.folder))
        if raw.kind == Kind.EMPTY:
            ids[:] = self.reading.background
        if (ids == UNKNOWN).any():
            raise UserError(f"{sample.labels.path}: holds a value that belongs to no class")
        return np.repeat(_stored(ids, self.info)[raw.codes], raw.lengths).reshape(height, width)


def _stored(ids: np.ndarray, info: DataInfo) -> np.ndarray:
    return np.where(ids <= VOID, info.ignore_value, ids).astype(info.mask_dtype)


def label_scan(
    scan: Scan, reading: LabelReading, ids: np.ndarray, info: DataInfo, cache: Cache
) -> tuple[Part, np.ndarray]:
    """The loadable part, and its anchors: rows of (sample, class, y, x)."""
    stored, facts = _stored(ids, info), scan.facts
    first_rows = np.cumsum(facts["rows"]) - facts["rows"]
    per_class = _ANCHORS if len(facts) <= 20_000 else 2

    def build(writer: Writer) -> Arrays:
        def work(index: int) -> tuple[int, np.ndarray]:
            fact = facts[index]
            codes = scan.blob.view(fact["codes_at"], (fact["runs"],), np.uint16)
            lengths = scan.blob.view(fact["lengths_at"], (fact["runs"],), np.int32)
            if codes is None or lengths is None:
                raw = read_labels(scan.samples[index], int(fact["height"]), int(fact["width"]))
                codes, lengths = raw.codes, raw.lengths
            runs = stored[first_rows[index] :].take(codes)
            return writer.write(np.repeat(runs, lengths)), _anchors(runs, lengths, per_class)

        # Nearly all of this is writing, so forking would cost more than it saves.
        results = map_on_all_cores(work, len(facts), "Caching masks", fork=False)
        owners = np.repeat(np.arange(len(facts)), [points.shape[1] for _, points in results])
        classes, pixels = np.concatenate([points for _, points in results], axis=1)
        anchors = np.stack([owners, classes, *np.divmod(pixels, facts["width"][owners])], axis=1)
        return {
            "masks_at": np.array([offset for offset, _ in results], np.int64),
            "anchors": anchors[classes != info.ignore_value].astype(np.int32),
        }

    arrays, masks = cache.entry(
        cache_key([scan.key, stored.dtype, info.ignore_value, stored]), build
    )
    part = Part(
        scan.samples, facts, scan.decoding, reading, info, scan.blob, masks, arrays["masks_at"]
    )
    return part, arrays["anchors"]


def _anchors(runs: np.ndarray, lengths: np.ndarray, per_class: int) -> np.ndarray:
    """2,A: classes and flat pixel positions. Counting runs, not pixels, favours small regions."""
    counts = np.bincount(runs)
    classes = counts.nonzero()[0]
    counts = counts[classes, None]
    ranks = counts.cumsum(0) - counts + counts * np.arange(1, 2 * per_class, 2) // (2 * per_class)
    chosen = runs.argsort(kind="stable")[ranks.ravel()]
    return np.array(
        [classes.repeat(per_class), lengths.cumsum()[chosen] - lengths[chosen] // 2 - 1]
    )
