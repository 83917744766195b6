"""Keeps training images out of the score."""

from dataclasses import dataclass, field

import numpy as np

from ...errors import UserError
from ...metadata.fingerprints import History, is_among
from ..problems import Problems, some
from ..store.cache import Cache
from ..store.scan import scan_samples
from ..store.split import Split, Subsets, fingerprints_of
from .copies import SAME, connect, similar_pairs

_VERY_NEAR, _PROBES = 0.995, 32


@dataclass
class Leaks:
    """What a test set shares with training."""

    left_out: dict[str, str] = field(default_factory=dict)  # File -> why it is not scored
    alike: list[str] = field(default_factory=list)  # Near-duplicates, which are scored

    def warn(self, name: str, problems: Problems) -> None:
        by_reason: dict[str, list[str]] = {}
        for file, reason in self.left_out.items():
            by_reason.setdefault(reason, []).append(file)
        problems.warnings += [
            f"{some(files)}: {reason}; it does not count toward the score of {name}"
            for reason, files in by_reason.items()
        ]
        if self.alike:
            finding = "much like a training image, which may flatter the score"
            problems.warnings.append(f"{some(self.alike)}: {finding}")


def drop_leaks(
    name: str, trained: Subsets, tested: Subsets, history: History, cache: Cache
) -> tuple[Subsets, Leaks]:
    """`tested` without the images, copies and groups that are, or ever were, trained on."""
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

    kept, leaks = [], Leaks()
    for split, used in tested:
        at, own = starts[split] + used, split.fingerprints[used]
        known = is_among(own, history.trained)
        grouped = np.isin(own["group"], _trained_groups(split, trained, history, cache))
        leaked = (copies[at] >= 0) | known | grouped
        for index, is_known in zip(at[leaked], known[leaked], strict=True):
            reason = "was trained on" if is_known else "is in a group that is also trained on"
            twin = f"is also trained on, as {paths[copies[index]]}"
            leaks.left_out[paths[index]] = twin if copies[index] >= 0 else reason
        leaks.alike += [paths[index] for index in at[~leaked & (near[at] >= 0)]]
        kept.append((split, used[~leaked]))
    if not any(len(used) for _, used in kept):
        file, reason = next(iter(leaks.left_out.items()))
        raise UserError(
            f"{name}: every image of it is also trained on, so it can give no score "
            f"({file} {reason})"
        )
    return kept, leaks


def _twins(count: int, pairs: np.ndarray, training: np.ndarray) -> np.ndarray:
    """For each image, a training image that the P,2 pairs link it to, or -1."""
    groups = connect(count, pairs)
    by_group = np.full(count, -1)
    by_group[groups[training]] = training
    return by_group[groups]


def _trained_groups(split: Split, trained: Subsets, history: History, cache: Cache) -> np.ndarray:
    now = fingerprints_of([m for m in trained if m[0].source.root == split.source.root])["group"]
    images = split.fingerprints
    if np.isin(images["group"][images["group"] != 0], history.trained["group"]).any():
        # The images that show it to be the same data may lie in a split that is not open.
        samples = split.source.listing.samples
        probe = scan_samples(
            samples[:: len(samples) // _PROBES + 1], split.scan.decoding, cache, Problems()
        )
        images = np.concatenate([images, Split(split.source, probe).fingerprints])
    return np.concatenate([now[now != 0], history.trained_groups(images)])
