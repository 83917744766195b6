"""Makes a validation split where the data has none."""

import hashlib

import numpy as np

from ...errors import UserError
from ...metadata.fingerprints import History, is_among
from ..store.cache import Cache
from ..store.split import Split
from .copies import SAME, VERY_ALIKE, connect, links_among, similar_pairs


def side_of(split: Split, side: str, history: History | None, cache: Cache) -> np.ndarray:
    """The indices of the `train` or `val` side of a split made here; of all samples for ""."""
    if not side:
        return np.arange(len(split.scan.samples))
    if split.held_out is None:
        split.held_out = _hold_out(split, history, cache)
    return np.flatnonzero(split.held_out == (side == "val"))


def _hold_out(split: Split, history: History | None, cache: Cache) -> np.ndarray:
    """With no `history`, the split of a format-1 run, which knew of no turned or named copy."""
    own, description = split.fingerprints, split.source.description
    keys = own["group"] * bool(history or description.groups)
    groups = make_groups(keys, *similar_pairs([split.scan], cache, turns=bool(history)))
    if not groups.any():
        raise UserError(
            f"{description.root}: one image, or one group of images, cannot be split into "
            "training and validation. Add images, or train on all with `:all` after the data "
            "set's name."
        )
    history = history or History()
    held_out = is_among(own, history.held_out)
    trained = is_among(own, history.trained) | np.isin(keys, history.trained_groups(own))
    pairs = np.unique((split.scan.owners << 16 | split.ids)[split.ids >= 0])
    presence = np.stack([pairs >> 16, pairs & 0xFFFF], axis=1)
    names = [sample.name for sample in split.scan.samples]
    chosen = choose_validation(names, groups, presence, description.val_share, trained, held_out)
    if not chosen.any():
        raise UserError(
            f"{description.root}: the model was trained on every image of it, or on its group, "
            "so none can be held out. Add images, or train on all with `:all` after the data "
            "set's name."
        )
    return chosen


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
