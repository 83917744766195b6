"""Assembles a Dataset from the samples of checked splits."""

from dataclasses import dataclass, field

import numpy as np

from .cache import Cache
from .dataset import Dataset
from .duplicates import similar_pairs
from .info import DataInfo
from .label_reading import LabelReading
from .labelling import Part, label_scan
from .scan import Scan
from .sources import Source
from .splits import choose_validation, make_groups


@dataclass(eq=False)
class Split:
    """One listed split, and what the check has found out about it so far."""

    source: Source
    scan: Scan
    reading: LabelReading = field(init=False)
    ids: np.ndarray = field(init=False)  # The class of each of the scan's rows
    made_val: np.ndarray | None = None
    labelled: tuple[Part, np.ndarray] | None = None

    def side(self, side: str, cache: Cache) -> np.ndarray:
        """The indices of the `train` or `val` side of a split made here; of all samples for ""."""
        samples, description = self.scan.samples, self.source.description
        if not side:
            return np.arange(len(samples))
        if self.made_val is None:
            groups = make_groups(samples, description, *similar_pairs([self.scan], cache))
            pairs = np.unique((self.scan.owners << 16 | self.ids)[self.ids >= 0])
            presence = np.stack([pairs >> 16, pairs & 0xFFFF], axis=1)
            names = [sample.name for sample in samples]
            self.made_val = choose_validation(names, groups, presence, description.val_share)
        return np.flatnonzero(self.made_val == (side == "val"))


Members = list[tuple[Split, np.ndarray]]  # Splits, with the indices used from each


def assemble(name: str, members: Members, info: DataInfo, cache: Cache) -> Dataset:
    parts, anchors, pixels, first = [], [], np.zeros(info.num_classes, np.int64), 0
    for split, used in members:
        scan = split.scan
        split.labelled = split.labelled or label_scan(scan, split.reading, split.ids, info, cache)
        part, points = split.labelled
        position = np.full(len(scan.samples), -1, np.int32)
        position[used] = first + np.arange(len(used))
        points = np.column_stack([position[points[:, 0]], points[:, 1:]])
        rows = (position[scan.owners] >= 0) & (split.ids >= 0)
        pixels += np.bincount(split.ids[rows], scan.arrays["pixels"][rows], len(pixels)).astype(int)
        parts.append((part, used))
        anchors.append(points[points[:, 0] >= 0])
        first += len(used)
    return Dataset(name, info, parts, pixels, np.concatenate(anchors))
