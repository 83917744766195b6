"""Makes a validation split where the data has none."""

import hashlib
from collections import Counter, defaultdict

import numpy as np

from ...errors import UserError
from ...metadata.fingerprints import History, is_among
from ...regions.counting import merge_groups
from ..store.cache import Cache
from ..store.split import Split
from .copies import SAME, VERY_ALIKE, links_among, similar_pairs

_ADVICE = "Add images, or train on all with `:all` after the data set's name."


def side_of(split: Split, side: str, history: History | None, cache: Cache) -> np.ndarray:
    """The indices of the `train` or `val` side of a split made here; of all samples for ""."""
    if not side:
        return np.arange(len(split.scan.samples))
    if split.held_out is None:
        split.held_out = _hold_out(split, history, cache)
    return np.flatnonzero(split.held_out == (side == "val"))


def _hold_out(split: Split, history: History | None, cache: Cache) -> np.ndarray:
    """With no `history`, as for a format-1 checkpoint: turned and Roboflow copies go unnoticed."""
    own, description = split.fingerprints, split.source.description
    keys = own["group"] * bool(history or description.groups)
    groups = make_groups(keys, *similar_pairs([split.scan], cache, turns=bool(history)))
    if not groups.any():
        fault = "one image, or one group of images, cannot be split into training and validation"
        raise UserError(f"{description.root}: {fault}. {_ADVICE}")
    history = history or History()
    held_out = is_among(own, history.held_out)
    trained = is_among(own, history.trained) | np.isin(keys, history.trained_groups(own))
    pairs = np.unique((split.scan.owners << 16 | split.ids)[split.ids >= 0])
    presence = np.stack([pairs >> 16, pairs & 0xFFFF], axis=1)
    names = [sample.name for sample in split.scan.samples]
    chosen = choose_validation(names, groups, presence, description.val_share, trained, held_out)
    if not chosen.any():
        fault = "the model was trained on every image of it, or on its group"
        raise UserError(f"{description.root}: {fault}, so none can be held out. {_ADVICE}")
    return chosen


def make_groups(keys: np.ndarray, pairs: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """The first sample of each one's group. Equal keys, copies and near-duplicates are grouped."""
    declared = links_among(keys)
    order = np.argsort(-similarity, kind="stable")
    links = np.concatenate([declared, pairs[order]])
    strength = np.concatenate([np.full(len(declared), SAME), similarity[order]])
    # Likeness can chain through a whole set, so the weaker a link, the smaller a group it may make.
    shares = np.select([strength >= SAME, strength >= VERY_ALIKE], [1.0, 0.5], 0.1)
    if len(links):
        from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and seldom needed

        groups, kept = DisjointSet(links.ravel().tolist()), np.zeros(len(links), bool)
        for index, (first, second) in enumerate(links.tolist()):
            size = groups.subset_size(first) + groups.subset_size(second)
            kept[index] = size <= shares[index] * len(keys) and groups.merge(first, second)
        links = links[kept]
    return merge_groups(np.arange(len(keys)), *links.T)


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
    group_of = groups.tolist()
    classes_in: dict[int, Counter[int]] = defaultdict(Counter)  # Group -> class -> images
    for sample, class_id in presence.tolist():
        classes_in[group_of[sample]][class_id] += 1
    free = set(group_of) - set(groups[trained].tolist())
    order = sorted(free, key=lambda g: (hashlib.sha256(ascii(names[g]).encode()).digest(), g))
    totals = np.bincount(presence[:, 1]).tolist()
    in_val, chosen, taken = [0] * len(totals), set(), 0
    target = max(1, round(share * len(groups)))

    def lost_classes(group: int) -> int:
        return sum(in_val[c] + images == totals[c] for c, images in classes_in[group].items())

    def take(group: int) -> None:
        nonlocal taken
        chosen.add(group)
        taken += sizes[group]
        for class_id, images in classes_in[group].items():
            in_val[class_id] += images

    for group in free & set(groups[held_out].tolist()):
        take(group)
    holders = defaultdict(list)
    for group in order:
        for class_id in classes_in[group]:
            holders[class_id].append(group)
    # The rarest class first: each gets its share, and at least one group if it can spare one.
    for class_id in sorted(holders, key=lambda c: (totals[c], c)):
        for group in sorted(holders[class_id], key=lambda group: sizes[group] > target):
            has_its_share = in_val[class_id] >= share * totals[class_id]
            if in_val[class_id] and (has_its_share or taken >= target):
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
