"""Makes a validation split where the data has none."""

import hashlib
import re

import numpy as np

from ..errors import UserError
from .description import Description
from .duplicates import SAME, VERY_ALIKE, connect, links_among
from .fingerprints import digest
from .layouts import Sample

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9a-zA-Z]+\.\w+$")


def group_keys(samples: list[Sample], description: Description) -> np.ndarray:
    """N digests of what `groups` captures from each path, or else of a Roboflow copy's original."""
    keys = np.zeros(len(samples), np.uint64)
    pattern = re.compile(description.groups or _ROBOFLOW_COPY)
    for index, sample in enumerate(samples):
        match = (description.groups or ".rf." in sample.name) and pattern.search(sample.name)
        if match:
            keys[index] = digest(ascii(match.groups() or match[0]).encode())
        elif description.groups:
            raise UserError(f"{sample.image}: does not match `groups` in {description.where}")
    return keys


def make_groups(keys: np.ndarray, pairs: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """N group numbers that keep equal `group_keys`, copies and near-duplicates together."""
    declared = links_among(keys)
    order = np.argsort(-similarity, kind="stable")
    links = np.concatenate([declared, pairs[order]])
    strength = np.concatenate([np.full(len(declared), SAME), similarity[order]])
    # Likeness can chain through a whole set, so the weaker a link, the smaller a group it may make.
    shares = np.select([strength >= SAME, strength >= VERY_ALIKE], [1.0, 0.5], 0.1)
    return connect(len(keys), links, shares * len(keys))


def choose_validation(
    names: list[str],
    groups: np.ndarray,
    presence: np.ndarray,
    share: float,
    trained: np.ndarray,
    held_out: np.ndarray,
) -> np.ndarray:
    """N booleans. `presence` has a row (sample, class) for each class in each sample.

    Groups are taken in the order of their names' hashes, so added images move few others.
    The N `trained` and `held_out` images stay on their sides, and draw their groups along.
    """
    sizes = np.bincount(groups)
    held: dict[int, dict[int, int]] = {group: {} for group in np.flatnonzero(sizes).tolist()}
    for group, class_id in zip(
        groups[presence[:, 0]].tolist(), presence[:, 1].tolist(), strict=True
    ):
        held[group][class_id] = held[group].get(class_id, 0) + 1
    free = set(held) - set(groups[trained].tolist())
    order = sorted(
        sorted(free), key=lambda group: hashlib.sha256(ascii(names[group]).encode()).digest()
    )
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

    for group in free & set(groups[held_out].tolist()):
        take(group)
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
    if order and not chosen:
        take(min(order, key=lost_classes))
    return np.isin(groups, list(chosen)) | (held_out & ~trained)
