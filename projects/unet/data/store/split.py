"""A decoded split, which the later stages of the check fill in."""

import functools
import re
from dataclasses import dataclass, field

import numpy as np

from ...errors import UserError
from ...metadata.fingerprints import FINGERPRINT, NONE, History, digest
from ...metadata.info import DataInfo
from ...metadata.labels import LabelReading
from ..problems import Problems, some
from ..sources.description import Description
from ..sources.listing import Sample
from ..sources.source import Source
from .cache import Cache
from .samples import SampleStore, store_masks
from .scan import Decoding, Scan, scan_samples
from .statistics import ask_about_fill

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]+\.\w+$")


@dataclass(eq=False)
class Split:
    """One listed split, and what the check has found out about it so far."""

    source: Source
    scan: Scan
    reading: LabelReading = field(init=False)
    ids: np.ndarray = field(init=False)  # The class of each of the scan's rows
    held_out: np.ndarray | None = None  # N booleans, where validation is made from it
    _stored: tuple[SampleStore, np.ndarray] | None = None

    def store(self, info: DataInfo, cache: Cache) -> tuple[SampleStore, np.ndarray]:
        """`store_masks`, once for all the data sets that share this split."""
        self._stored = self._stored or store_masks(self.scan, self.reading, self.ids, info, cache)
        return self._stored

    def class_pixels(self, used: np.ndarray, info: DataInfo) -> np.ndarray:
        rows, pixels = np.isin(self.scan.owners, used) & (self.ids >= 0), self.scan.arrays["pixels"]
        return np.bincount(self.ids[rows], pixels[rows], info.num_classes).astype(np.int64)

    @functools.cached_property
    def fingerprints(self) -> np.ndarray:
        facts = self.scan.facts
        found = np.zeros(len(facts), FINGERPRINT)
        found["pixels"], found["lossy"] = facts["image_sum"], facts["lossy_image"]
        found["group"] = group_keys(self.scan.samples, self.source.description)
        # A sum over each mask's pixel counts, so that neither turns nor other values change it
        mixed = (self.scan.arrays["pixels"].astype(np.uint64) * np.uint64(2654435761)) ** 2 >> 16
        areas = np.add.reduceat(mixed, self.scan.first_rows)
        found["areas"] = areas * ((facts["rows"] > 1) & (facts["dtype"] == 0))
        found["means"] = self.scan.arrays["means"]
        return found


Subsets = list[tuple[Split, np.ndarray]]  # Splits, with the indices used from each


def fingerprints_of(subsets: Subsets) -> np.ndarray:
    return np.concatenate([NONE, *(s.fingerprints[used] for s, used in subsets)])


def group_keys(samples: list[Sample], description: Description) -> np.ndarray:
    keys = np.array([group_key(sample.name, description) for sample in samples], np.uint64)
    if description.groups and not keys.all():
        stray = samples[keys.argmin()].image
        raise UserError(f"{stray}: does not match `groups` in {description.where}")
    return keys


def group_key(name: str, description: Description) -> int:
    """A digest of what `groups` captures from a path, or of a Roboflow copy's original; or 0."""
    pattern = description.groups or ".rf." in name and _ROBOFLOW_COPY
    match = pattern and re.search(pattern, name)
    return digest(ascii(match.groups() or match[0]).encode()) if match else 0


@dataclass(frozen=True)
class Wanted:
    """What a config, and the model that the data is for, ask of the way it is read."""

    num_classes: int = 0
    ignore_value: int = 255
    bgr: bool = False
    saved: DataInfo | None = None
    pixel_size: float | None = None  # Of a model to fine-tune
    # None: the data of a format-1 checkpoint, to be read and split as its run did
    history: History | None = field(default_factory=History)
    unlabelled: str = ""  # A folder of images to teach on


def decode_split(
    source: Source, name: str, wanted: Wanted, cache: Cache, problems: Problems
) -> Split:
    for found in (source.listing.of(name), source.listing.of("")):
        problems.errors += found.errors
        problems.warnings += found.warnings
    if name == "train" and "" in source.splits:
        outside = some(sample.image for sample in source.splits[""])
        problems.warnings.append(f"{outside}: in no split, and so not in `train`")
    saved, no_data = wanted.saved, source.description.no_data
    # A model's own data got its no-data value from the files' tags, so it need not be told.
    is_own = saved and source.root in saved.trained_on and wanted.history is not None
    if no_data is None and saved and not is_own:
        no_data = saved.no_data
    bgr, exif = saved.image.bgr if saved else wanted.bgr, source.description.exif == "apply"
    scan = scan_samples(source.splits[name], Decoding(bgr, exif, no_data), cache, problems)
    if wanted.history is not None:
        ask_about_fill(scan, source.where)
    if turned := [scan.samples[index].image for index in np.flatnonzero(scan.facts["turned"])]:
        problems.warnings.append(
            f"{some(turned)}: turned upright by an EXIF tag, as labelling tools show it; "
            "see in the overlays of `unet check` that the labels fit"
        )
    return Split(source, scan)
