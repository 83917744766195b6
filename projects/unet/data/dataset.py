"""A checked data set that loads samples by index."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UserError
from ..metadata.fingerprints import History
from ..metadata.info import DataInfo
from ..metadata.model_input import pixel_zoom
from .sources.raw_labels import MaskFile
from .store.cache import Cache, cache_key
from .store.split import Subsets, fingerprints_of


def _record_key(record: dict[str, Any]) -> tuple[str, str]:
    return str(record["file_name"]), str(record.get("sem_seg_file_name"))


class Dataset:
    """Picklable, and safe to load from many threads."""

    def __init__(self, name: str, subsets: Subsets, info: DataInfo, cache: Cache) -> None:
        self.name, self.info, self.fingerprints = name, info, fingerprints_of(subsets)
        self._stores = [split.store(info, cache)[0] for split, _ in subsets]
        self._store_of = np.repeat(np.arange(len(subsets)), [len(used) for _, used in subsets])
        self._index_in = np.concatenate([used for _, used in subsets])
        facts = np.concatenate([split.scan.facts[used] for split, used in subsets])
        self.sizes = np.stack([facts["height"], facts["width"]], axis=1).astype(np.int64)
        self._pixel_sizes = facts["pixel_size"]
        self.has_no_data = any(store.has_no_data for store in self._stores)
        self.class_pixels = np.sum([s.class_pixels(used, info) for s, used in subsets], axis=0)
        # For each class, rows of (sample, y, x): a few of its pixels, for crops to aim at
        self.anchors = _anchors_by_class(subsets, info, cache)
        # What the check found of a test set: the files that it does not score, and why; and those
        # that it does although they are much like a training image.
        self.left_out: dict[str, str] = {}
        self.near_duplicates: list[str] = []

    def __len__(self) -> int:
        return len(self._index_in)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The H,W,C image and its H,W mask of class ids. Do not write to them."""
        return self._stores[self._store_of[index]].load(self._index_in[index])

    @property
    def typical_index(self) -> int:
        """Of the image with the median count of pixels."""
        return int(self.sizes.prod(1).argsort()[len(self) // 2])

    @property
    def key(self) -> str:
        """Of all that `load` gives, for caching what is made from it."""
        stores = [store.key for store in self._stores]
        return cache_key([stores, self._store_of, self._index_in, self.info.image, self.info.mean])

    @functools.cached_property
    def zooms(self) -> np.ndarray:
        """N factors that bring the images to the model's pixel size."""
        zooms = np.ones(len(self))
        for index in np.flatnonzero(self._pixel_sizes > 0).tolist():
            name = self.records[index]["file_name"]
            zooms[index] = pixel_zoom(self._pixel_sizes[index], self.info, name)
        return zooms

    def __contains__(self, record: dict[str, Any]) -> bool:
        """False for a registered record that was left out because it is also trained on."""
        return _record_key(record) in self._indices

    def index_of(self, record: dict[str, Any]) -> int:
        if record not in self:
            raise UserError(f"{record['file_name']}: is not in {self.name}, or was left out of it")
        return self._indices[_record_key(record)]

    def load_record(self, record: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        return self.load(self.index_of(record))

    @functools.cached_property
    def records(self) -> list[dict[str, Any]]:
        """Detectron2's dicts. Labels that are shapes have no `sem_seg_file_name`."""
        records = []
        for index, (height, width) in enumerate(self.sizes.tolist()):
            sample = self._stores[self._store_of[index]].scan.samples[self._index_in[index]]
            record: dict[str, Any] = {"file_name": sample.image, "image_id": sample.name}
            if isinstance(sample.labels, MaskFile):
                record["sem_seg_file_name"] = sample.labels.path
            records.append({**record, **(sample.record or {}), "height": height, "width": width})
        return records

    @functools.cached_property
    def _indices(self) -> dict[tuple[str, str], int]:
        return {_record_key(record): index for index, record in enumerate(self.records)}

    @property
    def readable_by_stock_mapper(self) -> bool:
        """Whether the mask files already hold the class ids, as Detectron2's own mapper assumes."""
        return (self.zooms == 1).all() and all(store.files_hold_ids for store in self._stores)


def _anchors_by_class(subsets: Subsets, info: DataInfo, cache: Cache) -> list[np.ndarray]:
    found, first = [], 0
    for split, used in subsets:
        _, points = split.store(info, cache)
        position = np.full(len(split.scan.samples), -1, np.int32)  # In the data set
        position[used] = first + np.arange(len(used))
        found.append(np.column_stack([position[points[:, 0]], points[:, 1:]]))
        first += len(used)
    anchors = np.concatenate(found)  # Rows of (sample, class, y, x)
    anchors = anchors[anchors[:, 0] >= 0]
    ends = np.cumsum(np.bincount(anchors[:, 1], minlength=info.num_classes))
    return np.split(anchors[np.argsort(anchors[:, 1], kind="stable")][:, [0, 2, 3]], ends[:-1])


@dataclass
class Data:
    """A run's opened data sets, which are all read alike."""

    info: DataInfo
    train: Dataset | None
    test: list[Dataset]
    train_parts: list[Dataset]  # `train`, one for each name
    history: History  # The model's, once it has trained on this data
    ancestry: History | None  # The model's before that; None for a format-1 checkpoint
    measured_mean: list[float]  # Of these images, where `info.mean` may be a saved model's
    unlabelled: Dataset | None = None  # Its masks are void.
