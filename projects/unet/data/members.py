"""Assembles a Dataset from the samples of checked splits."""

import functools
from dataclasses import dataclass, field

import numpy as np

from ..errors import UserError
from .cache import Cache
from .dataset import Dataset
from .duplicates import similar_pairs
from .fingerprints import FINGERPRINT, NONE, History, is_among
from .info import DataInfo
from .label_reading import LabelReading
from .labelling import Part, label_scan
from .scan import Scan
from .sources import Source
from .splits import choose_validation, group_keys, make_groups


@dataclass(eq=False)
class Split:
    """One listed split, and what the check has found out about it so far."""

    source: Source
    scan: Scan
    reading: LabelReading = field(init=False)
    ids: np.ndarray = field(init=False)  # The class of each of the scan's rows
    made_val: np.ndarray | None = None
    labelled: tuple[Part, np.ndarray] | None = None

    @functools.cached_property
    def fingerprints(self) -> np.ndarray:
        facts = self.scan.facts
        found = np.zeros(len(facts), FINGERPRINT)
        found["pixels"], found["lossy"] = facts["image_sum"], facts["lossy_image"]
        found["group"] = group_keys(self.scan.samples, self.source.description)
        found["outlines"] = facts["mask_sum"] * ((facts["runs"] > 1) & (facts["dtype"] == 0))
        found["means"] = self.scan.arrays["means"]
        return found

    def side(self, side: str, history: History | None, cache: Cache) -> np.ndarray:
        """The indices of the `train` or `val` side of a split made here; of all samples for ""."""
        if not side:
            return np.arange(len(self.scan.samples))
        if self.made_val is None:
            self.made_val = self._hold_out(history, cache)
        return np.flatnonzero(self.made_val == (side == "val"))

    def _hold_out(self, history: History | None, cache: Cache) -> np.ndarray:
        """With no `history`, the split of a format-1 run, which knew of no turned or named copy."""
        own, description = self.fingerprints, self.source.description
        keys = own["group"] * bool(history or description.groups)
        groups = make_groups(keys, *similar_pairs([self.scan], cache, turns=bool(history)))
        if not groups.any():
            raise UserError(
                f"{description.root}: one image, or one group of images, cannot be split into "
                "training and validation. Add images, or train on all with `:all` after the data "
                "set's name."
            )
        history = history or History()
        held_out = is_among(own, history.held_out)
        trained = is_among(own, history.trained) | np.isin(keys, history.trained_groups(own))
        pairs = np.unique((self.scan.owners << 16 | self.ids)[self.ids >= 0])
        presence = np.stack([pairs >> 16, pairs & 0xFFFF], axis=1)
        names = [sample.name for sample in self.scan.samples]
        chosen = choose_validation(
            names, groups, presence, description.val_share, trained, held_out
        )
        if not chosen.any():
            raise UserError(
                f"{description.root}: the model was trained on every image of it, or on its group, "
                "so none can be held out. Add images, or train on all with `:all` after the data "
                "set's name."
            )
        return chosen


Members = list[tuple[Split, np.ndarray]]  # Splits, with the indices used from each


def fingerprints_of(members: Members) -> np.ndarray:
    return np.concatenate([NONE, *(s.fingerprints[used] for s, used in members)])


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
    return Dataset(name, info, parts, pixels, np.concatenate(anchors), fingerprints_of(members))
