"""Keeps training images out of the score."""

from typing import TYPE_CHECKING

import numpy as np

from ..errors import UserError
from .cache import Cache
from .duplicates import SAME, connect, similar_pairs
from .problems import Problems, some
from .splits import group_names

if TYPE_CHECKING:
    from .inspection import Members

_VERY_NEAR = 0.995


def drop_leaks(
    name: str, trained: "Members", tested: "Members", cache: Cache, problems: Problems
) -> "Members":
    """`tested` without the copies of training images. Near-duplicates stay, and are reported."""
    splits = list(dict.fromkeys(split for split, _ in trained + tested))
    samples = [sample for split in splits for sample in split.scan.samples]
    starts = dict(zip(splits, np.cumsum([0] + [len(s.scan.samples) for s in splits]), strict=False))
    pairs, similarity = similar_pairs([split.scan for split in splits], cache)
    training = np.concatenate([starts[split] + used for split, used in trained])

    def twins(least: float) -> np.ndarray:
        """For each image, a training image that it is linked to, or -1."""
        groups = connect(len(samples), pairs[similarity >= least])
        by_group = np.full(len(samples), -1)
        by_group[groups[training]] = training
        return by_group[groups]

    copies, near, kept = twins(SAME), twins(_VERY_NEAR), []
    for split, used in tested:
        at = starts[split] + used
        for index in at[copies[at] >= 0]:
            problems.warnings.append(
                f"{samples[index].image}: is also trained on, as {samples[copies[index]].image}; "
                f"it does not count toward the score of {name}"
            )
        kept.append((split, used[copies[at] < 0]))
        if alike := [samples[index].image for index in at[(near[at] >= 0) & (copies[at] < 0)]]:
            problems.warnings.append(
                f"{some(alike)}: much like a training image, which may flatter the score of {name}"
            )
        description = split.source.description
        if description.groups:
            seen = {
                g
                for s, u in trained
                if s.source is split.source
                for g in group_names([s.scan.samples[i] for i in u], description)
            }
            own = [samples[index] for index in at]
            if shared := [
                s.image
                for s, g in zip(own, group_names(own, description), strict=True)
                if g in seen
            ]:
                problems.warnings.append(
                    f"{some(shared)}: in a group that is also trained on, which may flatter the score of {name}"
                )
    if not any(len(used) for _, used in kept):
        raise UserError(f"{name}: every image of it is also trained on, so it can give no score")
    return kept
