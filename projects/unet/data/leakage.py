"""Keeps training images out of the score."""

import numpy as np

from ..errors import UserError
from .cache import Cache
from .duplicates import SAME, connect, similar_pairs
from .members import Members, Split
from .problems import Problems, some
from .splits import group_names

_VERY_NEAR = 0.995


def drop_leaks(
    name: str, trained: Members, tested: Members, cache: Cache, problems: Problems
) -> Members:
    """`tested` without the copies of training images. Near-duplicates stay, and are reported."""
    splits = list(dict.fromkeys(split for split, _ in trained + tested))
    paths = [sample.image for split in splits for sample in split.scan.samples]
    starts = dict(zip(splits, np.cumsum([0] + [len(s.scan.samples) for s in splits]), strict=False))
    pairs, similarity = similar_pairs([split.scan for split in splits], cache)
    training = np.concatenate([starts[split] + used for split, used in trained])

    def twins(least: float) -> np.ndarray:
        """For each image, a training image that it is linked to, or -1."""
        groups = connect(len(paths), pairs[similarity >= least])
        by_group = np.full(len(paths), -1)
        by_group[groups[training]] = training
        return by_group[groups]

    copies, near, kept = twins(SAME), twins(_VERY_NEAR), []
    for split, used in tested:
        at = starts[split] + used
        for index in at[copies[at] >= 0]:
            problems.warnings.append(
                f"{paths[index]}: is also trained on, as {paths[copies[index]]}; "
                f"it does not count toward the score of {name}"
            )
        used, at = used[copies[at] < 0], at[copies[at] < 0]
        kept.append((split, used))
        for files, finding in (
            ([paths[index] for index in at[near[at] >= 0]], "much like a training image"),
            (_in_trained_groups(split, used, trained), "in a group that is also trained on"),
        ):
            if files:
                problems.warnings.append(f"{some(files)}: {finding}, which may flatter the score")
    if not any(len(used) for _, used in kept):
        raise UserError(f"{name}: every image of it is also trained on, so it can give no score")
    return kept


def _in_trained_groups(split: Split, used: np.ndarray, trained: Members) -> list[str]:
    description = split.source.description
    if not description.groups:
        return []
    training = [s.scan.samples[i] for s, its in trained if s.source is split.source for i in its]
    seen = set(group_names(training, description))
    own = [split.scan.samples[index] for index in used]
    return [s.image for s, g in zip(own, group_names(own, description), strict=True) if g in seen]
