"""Makes a validation split where the data has none."""

import hashlib
import re

import numpy as np

from ..errors import UserError
from .description import Description
from .duplicates import SAME, connect
from .layouts import Sample

_VERY_ALIKE = 0.98


def group_names(samples: list[Sample], description: Description) -> list[str]:
    """What the description's `groups` pattern captures from each image's path."""
    names = []
    for sample in samples:
        match = re.search(description.groups, sample.name)
        if not match:
            raise UserError(f"{sample.image}: does not match `groups` in {description.where}")
        names.append(str(match.groups() or match[0]))
    return names


def make_groups(
    samples: list[Sample], description: Description, pairs: np.ndarray, similarity: np.ndarray
) -> np.ndarray:
    """N group numbers that keep declared groups, copies and near-duplicates together."""
    declared = np.zeros((0, 2), np.int64)
    if description.groups:
        _, firsts, which = np.unique(group_names(samples, description), True, True)
        declared = np.stack([firsts[which], np.arange(len(samples))], axis=1)
    order = np.argsort(-similarity, kind="stable")
    links = np.concatenate([declared, pairs[order]])
    strength = np.concatenate([np.full(len(declared), SAME), similarity[order]])
    # Likeness can chain through a whole set, so the weaker a link, the smaller a group it may make.
    shares = np.select([strength >= SAME, strength >= _VERY_ALIKE], [1.0, 0.5], 0.1)
    groups = connect(len(samples), links, shares * len(samples))
    if not groups.any():
        raise UserError(
            f"{description.root}: one image, or one group of images, cannot be split into training "
            "and validation. Add images, or train on all with `:all` after the data set's name."
        )
    return groups


def choose_validation(
    names: list[str], groups: np.ndarray, presence: np.ndarray, share: float
) -> np.ndarray:
    """N booleans. `presence` has a row (sample, class) for each class in each sample.

    Groups are taken in the order of their names' hashes, so added images move few others.
    """
    sizes = np.bincount(groups)
    held: dict[int, dict[int, int]] = {group: {} for group in np.flatnonzero(sizes).tolist()}
    for group, class_id in zip(
        groups[presence[:, 0]].tolist(), presence[:, 1].tolist(), strict=True
    ):
        held[group][class_id] = held[group].get(class_id, 0) + 1
    order = sorted(held, key=lambda group: hashlib.sha256(ascii(names[group]).encode()).digest())
    totals = np.bincount(presence[:, 1]).tolist()
    in_val, chosen, taken = [0] * len(totals), set(), 0
    target = max(1, round(share * len(groups)))

    def lost_classes(group: int) -> int:
        return sum(in_val[c] + images == totals[c] for c, images in held[group].items())

    def take(group: int) -> None:
        nonlocal taken
        chosen.add(group)
        taken += sizes[group]
        for class_id, images in held[group].items():
            in_val[class_id] += images

    holders: dict[int, list[int]] = {}
    for group in order:
        for class_id in held[group]:
            holders.setdefault(class_id, []).append(group)
    # The rarest class first: each gets its share, and at least one group if it can spare one.
    for class_id in sorted(holders, key=lambda c: (totals[c], c)):
        for group in sorted(holders[class_id], key=lambda group: sizes[group] > target):
            if in_val[class_id] and (
                in_val[class_id] >= share * totals[class_id] or taken >= target
            ):
                break
            fits = not in_val[class_id] or taken + sizes[group] / 2 <= target
            if group not in chosen and fits and not lost_classes(group):
                take(group)
    for group in order:
        if group not in chosen and taken + sizes[group] / 2 < target and not lost_classes(group):
            take(group)
    if not chosen:
        take(min(order, key=lost_classes))
    return np.isin(groups, list(chosen))
