"""A checked data set that loads samples by index."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import UserError
from ..metadata.fingerprints import History
from ..metadata.info import DataInfo
from ..metadata.labels import UNKNOWN
from ..metadata.model_input import pixel_zoom
from .sources.raw_labels import Kind, MaskFile
from .store.cache import Cache
from .store.samples import SampleStore, store_masks
from .store.split import Subsets, fingerprints_of


def _record_key(record: dict[str, Any]) -> tuple[str, str]:
    return str(record["file_name"]), str(record.get("sem_seg_file_name"))


class Dataset:
    """Picklable, and safe to load from many threads."""

    def __init__(
        self,
        name: str,
        info: DataInfo,
        subsets: list[tuple[SampleStore, np.ndarray]],
        class_pixels: np.ndarray,
        anchors: np.ndarray,
        fingerprints: np.ndarray,
    ) -> None:
        """`subsets`: parts, with the indices used. `anchors`: rows of (sample, class, y, x)."""
        self.name, self.info, self.class_pixels = name, info, class_pixels
        self.fingerprints = fingerprints
        self._parts = [part for part, _ in subsets]
        self._part_of = np.repeat(np.arange(len(subsets)), [len(used) for _, used in subsets])
        self._index_in = np.concatenate([used for _, used in subsets])
        facts = np.concatenate([part.facts[used] for part, used in subsets])
        self.sizes = np.stack([facts["height"], facts["width"]], axis=1).astype(np.int64)
        self.has_no_data = any(part.has_no_data for part in self._parts)
        self._pixel_sizes = facts["pixel_size"]
        # What the check found of a test set: the files that it does not score, and why; and those
        # that it does although they are much like a training image.
        self.left_out: dict[str, str] = {}
        self.near_duplicates: list[str] = []
        ends = np.cumsum(np.bincount(anchors[:, 1], minlength=info.num_classes))
        by_class = anchors[np.argsort(anchors[:, 1], kind="stable")][:, [0, 2, 3]]
        self.anchors = np.split(by_class, ends[:-1])  # K arrays of rows (sample, y, x)

    def __len__(self) -> int:
        return len(self._index_in)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The H,W,C image and its H,W mask of class ids. Do not write to them."""
        return self._parts[self._part_of[index]].load(self._index_in[index])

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
        for part, index, (height, width) in zip(
            self._part_of, self._index_in, self.sizes.tolist(), strict=True
        ):
            sample = self._parts[part].samples[index]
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
        ignore = self.info.ignore_value
        return (self.zooms == 1).all() and all(
            part.reading.kind == "index"
            and (part.facts["kind"] == Kind.GREY).all()
            and all(isinstance(sample.labels, MaskFile) for sample in part.samples)
            and part.decoding.exif
            and not (part.has_no_data or part.reading.no_data)
            and all(
                key == (i if i >= 0 else ignore)
                for key, i in part.reading.table.items()
                if key != 65535
            )
            and part.reading.other == UNKNOWN
            for part in self._parts
        )


def assemble(name: str, subsets: Subsets, info: DataInfo, cache: Cache) -> Dataset:
    parts, anchors, pixels, first = [], [], np.zeros(info.num_classes, np.int64), 0
    for split, used in subsets:
        scan = split.scan
        split.stored = split.stored or store_masks(scan, split.reading, split.ids, info, cache)
        part, points = split.stored
        position = np.full(len(scan.samples), -1, np.int32)
        position[used] = first + np.arange(len(used))
        points = np.column_stack([position[points[:, 0]], points[:, 1:]])
        rows = (position[scan.owners] >= 0) & (split.ids >= 0)
        pixels += np.bincount(split.ids[rows], scan.arrays["pixels"][rows], len(pixels)).astype(int)
        parts.append((part, used))
        anchors.append(points[points[:, 0] >= 0])
        first += len(used)
    return Dataset(name, info, parts, pixels, np.concatenate(anchors), fingerprints_of(subsets))


@dataclass
class Data:
    """A run's opened data sets, which are all read alike."""

    info: DataInfo
    train: Dataset | None
    test: list[Dataset]
    train_parts: list[Dataset]  # `train`, one for each name
    history: History  # Once a model has trained on this
    ancestry: History | None  # Before that, as it was opened with
    measured_mean: list[float]  # `info` may hold a saved model's
