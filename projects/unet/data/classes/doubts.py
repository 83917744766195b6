"""Questions about undeclared labels that can be read, but hardly as their maker meant them."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import cv2
import numpy as np

from ...metadata.labels import BACKGROUND, key_text
from ..store.scan import Scan
from .evidence import Classes, Evidence
from .offers import MOST_LISTED, classes_line, one_foreground, void_line
from .summary import MaskSummary

_LOOKED_AT = 8  # Samples that are opened again, once the counts have raised a doubt
_POINTS = 4096  # Pixels that are compared, of each class in each of them


def ask_about_objects(evidence: Evidence, kind: str, void: Sequence[int] = ()) -> None:
    """A value for each object would make a class of each. `void`: values that seem void."""
    summary, left_out = evidence.summary, [*evidence.void_keys(kind), *void]
    owners, keys, shares = summary.marks(kind, left_out)
    count = len(np.unique(keys))
    if count < 5:
        return
    _, starts, held = np.unique(owners, return_index=True, return_counts=True)
    highest = np.maximum.reduceat(keys, starts)
    gapless = (held == highest)[highest > 2].sum() >= 0.9 * (highest > 2).sum()
    # Classes are there or not, whatever their ids. Objects are counted up from 1 in each mask.
    counted = gapless and len(set(held)) >= 3 and np.bincount(held).max() <= 0.6 * len(held)
    many = count >= 100 or (count >= 16 and gapless) or (count >= 32 and np.median(held) >= 8)
    unshared = count == len(keys) >= 16  # Numbered through the whole data set
    if counted or unshared or (many and np.median(shares) < 0.01):
        tally = summary.tally(kind, left_out)
        options = [one_foreground(evidence, kind, void)] * (0 in tally.keys)
        if kind == "index" and not gapless and not tally.filling[tally.keys > 0].any():
            options.append(("encoding: threshold", "two classes with soft edges, cut at half"))
        if kind == "color" or keys.max() < 4 * count:
            options.append((f"encoding: {kind}", "each value is a class"))
        if options:
            evidence.ask(
                f"{summary.file_with(keys.max(), kind)}: the masks hold {count:,} values, which "
                "seem to number objects, not classes",
                *options,
            )


def ask_about_palettes(evidence: Evidence, how: str) -> None:
    evidence.ask(
        f"The masks' palettes differ {how}",
        ("encoding: index", "the same index is the same class"),
        ("encoding: color", "the same colour is the same class"),
    )


def ask_about_unlikely(evidence: Evidence, classes: Classes) -> None:
    summary, reading, names = evidence.summary, classes.reading, classes.names
    if evidence.is_declared or reading.kind not in ("index", "color", "binary"):
        return
    kind = reading.kind
    groups = [[key] for key, class_id in reading.table.items() if class_id >= 0]
    if kind == "binary":
        confirm = "encoding: threshold"
    elif len(names) <= MOST_LISTED and reading.other < 0:
        own_names = names if BACKGROUND in names or kind == "index" else []
        confirm = classes_line(kind, own_names, groups)
    else:
        confirm = f"encoding: {kind}"

    if _are_all_alike(summary, classes):
        evidence.ask(
            f"{summary.samples[0].labels.path}: every image has much the same mask, "
            "like that of a field of view",
            ("masks: FOLDER", "the labels lie there"),
            (confirm, "these are the labels"),
        )
    if kind != "binary" and reading.table.get(0) == 0 and _are_scribbles(summary, classes):
        if reading.other < 0:
            only_strokes = void_line(evidence, kind, 0)
        else:
            painted = [[key] for (key,) in groups if key]
            only_strokes = f"{classes_line(kind, [], painted)}\n  void: other"
        evidence.ask(
            f"The masks hold thin strokes, and what they leave at {key_text(0, kind)} looks like "
            "what they mark",
            (only_strokes, "only the strokes are labelled"),
            (confirm, "the rest is a class"),
        )


def _resized(ids: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(ids, (width, height), interpolation=cv2.INTER_NEAREST)


def _reread(
    summary: MaskSummary, classes: Classes, samples: np.ndarray
) -> Iterator[tuple[Scan, int, np.ndarray]]:
    """The scan, the index in it and the H,W class ids of a few of these samples."""
    places = [(scan, index) for scan in summary.scans for index in range(len(scan.samples))]
    for sample in samples[:: -(-len(samples) // _LOOKED_AT)]:
        scan, index = places[sample]
        height, width = int(scan.facts["height"][index]), int(scan.facts["width"][index])
        raw = scan.samples[index].labels.read(height, width)
        ids = classes.reading.classify(raw.values, raw.colors, 0).astype(np.int16)
        yield scan, index, _resized(ids[raw.plane()], height, width)


def _are_all_alike(summary: MaskSummary, classes: Classes) -> bool:
    owners, _, shares = summary.marks("color" if classes.reading.kind == "color" else "index")
    marked = np.bincount(owners, shares, len(summary.samples))
    if len(marked) < _LOOKED_AT or not marked.min() > 0.9 * marked.max():
        return False
    first, *others = (
        _resized(ids, 256, 256) for _, _, ids in _reread(summary, classes, np.arange(len(marked)))
    )
    sizes = np.unique(first, return_counts=True)[1]
    # Measured by all but the largest class, or masks with little in them would always agree
    return all((ids != first).sum() < 0.1 * (first.size - sizes.max()) for ids in others)


def _are_scribbles(summary: MaskSummary, classes: Classes) -> bool:
    """Cracks and vessels are thin too, but unlike the pixels around them."""
    reading = classes.reading
    tally = summary.tally(reading.kind)
    ids = reading.classify(tally.keys, tally.keys, 0)
    owners, keys, _ = summary.marks(reading.kind, tally.keys[ids <= 0].tolist())
    samples, held = np.unique(owners, return_counts=True)
    is_sparse = tally.pixels[ids == 0].sum() > 0.75 * tally.pixels.sum()
    if not is_sparse or not (held >= 2).any():
        return False
    if np.unique(keys, return_counts=True)[1].max() < 0.75 * len(samples):
        return False  # Strokes on the background would be in every mask.

    colors, labels = [], []
    for scan, index, plane in _reread(summary, classes, samples[held >= 2]):
        marked, side = (plane > 0).astype(np.uint8), max(5, min(plane.shape) // 24)
        if cv2.erode(marked, np.ones((side, side), np.uint8)).sum() > 0.2 * marked.sum():
            return False
        image = scan.image(index)
        for where in (marked > 0, plane == 0):
            at = np.flatnonzero(where)
            y, x = np.divmod(at[:: len(at) // _POINTS + 1], plane.shape[1])
            colors.append(image[y, x, :3])
            labels.append(plane[y, x])
    unmarked, *marks = _histograms(np.concatenate(colors), np.concatenate(labels))
    differ = any(np.minimum(a, b).sum() < 0.5 for a, b in combinations(marks, 2))
    return differ and np.minimum(unmarked, np.max(marks, axis=0)).sum() > 0.7


def _histograms(colors: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Of N,C colours: for class 0 and each other class that is among the N labels."""
    colors = np.nan_to_num(colors.astype(np.float64))
    steps = 12 if colors.shape[1] == 1 else 4
    low, high = np.percentile(colors, [1, 99], axis=0)
    levels = ((colors - low) / (high - low + 1e-12) * steps).clip(0, steps - 1).astype(int)
    bins, size = levels @ steps ** np.arange(colors.shape[1]), steps ** colors.shape[1]
    counts = [np.bincount(bins[labels == i], minlength=size) for i in np.union1d(0, labels)]
    return [count / count.sum().clip(1) for count in counts]
