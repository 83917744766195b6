"""Images with no labels, for a teacher to label. None may show what is scored."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import UserError
from ...io.images import list_images
from ...metadata.fingerprints import History
from ...metadata.info import DataInfo
from ...metadata.labels import VOID
from ..problems import Problems, some
from ..sources.formats.mask_files import masks_beside
from ..sources.listing import MASK, Listing, Sample, fold, read_place, stem_of
from ..sources.pairing import bare_stem
from ..sources.raw_labels import NoLabels
from ..sources.source import Source
from ..store.cache import Cache
from ..store.scan import label_files, scan_samples
from ..store.split import Split, Subsets, group_key
from ..store.statistics import report_misfits, report_outliers
from .copies import VERY_ALIKE, closest


def open_unlabelled(
    folder: str,
    trained: Subsets,
    tested: Subsets,
    history: History,
    info: DataInfo,
    cache: Cache,
    problems: Problems,
) -> Subsets:
    """The folder's images, less those that are, or are like, any that the data holds out."""
    first = trained[0][0]
    sources = [split.source for split, _ in trained + tested]
    samples = _list(Path(folder), sources, trained, problems)
    scan = scan_samples(samples, first.scan.decoding, cache, problems)
    if not scan.samples:
        raise UserError(f"{folder}: holds no image that can be taught on")
    report_misfits(scan, info.image, problems)
    report_outliers(scan, np.arange(len(scan.samples)), info, problems)
    description = replace(first.source.description, groups="")  # These names need not match.
    split = Split(Source(folder, description, Listing("images", scan.samples)), scan)
    split.reading, split.ids = first.reading, np.full(len(scan.owners), VOID)

    leaks = np.isin(split.fingerprints["pixels"], history.held_out["pixels"])
    for other, used in tested:
        leaks |= _are_alike(split, other, used) | _share_a_group(split, other, used)
    if leaks.all():
        raise UserError(f"{folder}: every image of it is, or is like, a validation image")
    if leaks.any():
        files = some(scan.samples[index].image for index in np.flatnonzero(leaks))
        problems.warnings.append(f"{files}: is, or is like, a validation image; not taught on")
    problems.notes.append(f"{folder}: {np.count_nonzero(~leaks)} unlabelled images")
    return [(split, np.flatnonzero(~leaks))]


def _list(
    folder: Path, sources: list[Source], trained: Subsets, problems: Problems
) -> list[Sample]:
    """The folder may be the data's own, with its masks and its other splits."""
    if not folder.is_dir():
        raise UserError(f"{folder}: is no folder of unlabelled images")
    known = [sample for source in sources for sample in source.listing.samples]
    masks = {os.path.realpath(path) for sample in known for path in label_files(sample.labels)}
    training = {sample.split for split, _ in trained for sample in split.scan.samples}
    others = {os.path.realpath(s.image) for s in known if s.split not in {"", *training}}
    samples, held_out = [], []
    for name in _without_masks([p.relative_to(folder).as_posix() for p in list_images(folder)]):
        path = folder / name
        real = os.path.realpath(path)
        if real in others:
            held_out.append(path)
        elif real not in masks and read_place(name.rpartition("/")[0]).role != MASK:
            samples.append(Sample(os.path.abspath(path), NoLabels(), name))
    if held_out:
        problems.warnings.append(f"{some(held_out)}: is in a split for scoring; not taught on")
    return samples


def _without_masks(names: list[str]) -> list[str]:
    """Less those that are named as the mask of another: `a_mask.png`, or `a.png` by `a.jpg`."""
    masks = set(masks_beside(names))
    stems = {bare_stem(fold(stem_of(name))) for name in names if name not in masks}
    return [
        name for name in names if name not in masks or bare_stem(fold(stem_of(name))) not in stems
    ]


def _are_alike(split: Split, other: Split, used: np.ndarray) -> np.ndarray:
    """Looser than a copy: with no labels to compare, a resized or brightened one must count too."""
    own, held_out = split.scan.arrays["centred"], other.scan.arrays["centred"][used]
    similarity = np.maximum(closest(own, held_out), closest(_ranks(own), _ranks(held_out)))
    return similarity >= VERY_ALIKE


def _ranks(thumbnails: np.ndarray) -> np.ndarray:
    """N,P of unit length, as they would be under any curve of brightness."""
    from scipy.stats import rankdata

    ranks = rankdata(thumbnails, axis=1).astype(np.float32)
    ranks -= ranks.mean(1, keepdims=True)
    return ranks / np.linalg.norm(ranks, axis=1, keepdims=True).clip(1e-6)


def _share_a_group(split: Split, other: Split, used: np.ndarray) -> np.ndarray:
    """The pattern is written for paths below the data's root, so each end of a path is tried."""
    held_out = set(other.fingerprints["group"][used].tolist()) - {0}

    def shares(path: str) -> bool:
        parts = Path(path).parts
        ends = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return any(group_key(end, other.source.description) in held_out for end in ends)

    return np.array([bool(held_out) and shares(sample.image) for sample in split.scan.samples])
