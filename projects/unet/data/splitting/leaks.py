"""Keeps training images out of the score."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ...errors import UserError
from ...metadata.fingerprints import History, is_among
from ...regions.counting import merge_groups
from ..problems import Problems, some
from ..store.cache import Cache
from ..store.scan import scan_samples
from ..store.split import Split, Subsets, fingerprints_of
from .copies import SAME, similar_pairs

_VERY_NEAR, _PROBES = 0.995, 32


def drop_leaks(
    name: str, trained: Subsets, tested: Subsets, history: History, cache: Cache
) -> tuple[Subsets, dict[str, str], list[str]]:
    """`tested` without the images, copies and groups that are, or ever were, trained on.

    Also the reason for each file left out, and the near-duplicates that stay in.
    """
    splits = list(dict.fromkeys(split for split, _ in trained + tested))
    paths = [sample.image for split in splits for sample in split.scan.samples]
    starts = dict(zip(splits, np.cumsum([0] + [len(s.scan.samples) for s in splits]), strict=False))
    copies = near = np.full(len(paths), -1)
    if trained:
        pairs, similarity = similar_pairs([split.scan for split in splits], cache)
        training = np.concatenate([starts[split] + used for split, used in trained])
        copies, near = (
            _twins(len(paths), pairs[similarity >= least], training) for least in (SAME, _VERY_NEAR)
        )

    kept, left_out, alike = [], {}, []
    for split, used in tested:
        at, own = starts[split] + used, split.fingerprints[used]
        known = is_among(own, history.trained)
        grouped = np.isin(own["group"], _trained_groups(split, trained, history, cache))
        leaked = (copies[at] >= 0) | known | grouped
        for index, is_known in zip(at[leaked], known[leaked], strict=True):
            reason = "was trained on" if is_known else "is in a group that is also trained on"
            twin = f"is also trained on, as {paths[copies[index]]}"
            left_out[paths[index]] = twin if copies[index] >= 0 else reason
        alike += [paths[index] for index in at[~leaked & (near[at] >= 0)]]
        kept.append((split, used[~leaked]))
    if not any(len(used) for _, used in kept):
        file, reason = next(iter(left_out.items()))
        raise UserError(
            f"{name}: every image of it is also trained on, so it can give no score "
            f"({file} {reason})"
        )
    return kept, left_out, alike


def leak_warnings(name: str, left_out: dict[str, str], alike: list[str]) -> Iterator[str]:
    by_reason = defaultdict(list)
    for file, reason in left_out.items():
        by_reason[reason].append(file)
    for reason, files in by_reason.items():
        yield f"{some(files)}: {reason}; it does not count toward the score of {name}"
    if alike:
        yield f"{some(alike)}: much like a training image, which may flatter the score"


def _twins(count: int, pairs: np.ndarray, training: np.ndarray) -> np.ndarray:
    """For each image, a training image that the P,2 pairs link it to, or -1."""
    groups = merge_groups(np.arange(count), *pairs.T)
    by_group = np.full(count, -1)
    by_group[groups[training]] = training
    return by_group[groups]


def _trained_groups(split: Split, trained: Subsets, history: History, cache: Cache) -> np.ndarray:
    same_root = [(s, used) for s, used in trained if s.source.root == split.source.root]
    now = fingerprints_of(same_root)["group"]
    images = split.fingerprints
    if np.isin(images["group"][images["group"] != 0], history.trained["group"]).any():
        # The images that show it to be the same data may lie in a split that is not open.
        samples = split.source.listing.samples
        few = samples[:: len(samples) // _PROBES + 1]
        probe = scan_samples(few, split.scan.decoding, cache, Problems())
        images = np.concatenate([images, Split(split.source, probe).fingerprints])
    return np.concatenate([now[now != 0], history.trained_groups(images)])
