"""Questions about undeclared labels that can be read, but hardly as their maker meant them."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import cv2
import numpy as np

from .census import Census
from .decision import Classes, Decision
from .label_reading import BACKGROUND, key_text
from .offers import MOST_LISTED, classes_line, one_foreground, void_line
from .scan import Scan

_LOOKED_AT = 8  # Samples that are opened again, once the counts have raised a doubt
_POINTS = 4096  # Pixels that are compared, of each class in each of them


def ask_about_objects(decision: Decision, kind: str, void: Sequence[int] = ()) -> None:
    """A value for each object would make a class of each. `void`: values that seem to be so."""
    census, left_out = decision.census, [*decision.void_keys(kind), *void]
    owners, keys, shares = census.marks(kind, left_out)
    count = len(np.unique(keys))
    if count < 5:
        return
    _, starts, held = np.unique(owners, return_index=True, return_counts=True)
    highest = np.maximum.reduceat(keys, starts)
    gapless = (held == highest)[highest > 2].sum() >= 0.9 * (highest > 2).sum()
    # Classes are there or not, whatever their ids. Objects are counted up from 1 in each mask.
    counted = gapless and len(set(held)) >= 3 and np.bincount(held).max() <= 0.6 * len(held)
    many = count >= 100 or (count >= 16 and gapless) or (count >= 32 and np.median(held) >= 8)
    if counted or (many and np.median(shares) < 0.01):
        tally = census.tally(kind, left_out)
        options = [one_foreground(decision, kind, void)] * (0 in tally.keys)
        if kind == "index" and not gapless and not tally.filling[tally.keys > 0].any():
            options.append(("encoding: threshold", "two classes with soft edges, cut at half"))
        if kind == "color" or keys.max() < 4 * count:
            options.append((f"encoding: {kind}", "each value is a class"))
        if options:
            decision.ask(
                f"{census.file_with(keys.max(), kind)}: the masks hold {count:,} values, which "
                "seem to number objects, not classes",
                *options,
            )


def ask_about_unlikely(decision: Decision, classes: Classes) -> None:
    census, reading, names = decision.census, classes.reading, classes.names
    if decision.is_declared or reading.kind not in ("index", "color", "binary"):
        return
    kind = reading.kind
    groups = [[key] for key, class_id in reading.table.items() if class_id >= 0]
    if kind == "binary":
        confirm = "encoding: threshold"
    elif len(names) <= MOST_LISTED and reading.other < 0:
        confirm = classes_line(
            kind, names if BACKGROUND in names or kind == "index" else [], groups
        )
    else:
        confirm = f"encoding: {kind}"

    if _are_all_alike(census, classes):
        decision.ask(
            f"{census.scans[0].samples[0].labels.path}: every image has much the same mask, "
            "like that of a field of view",
            ("masks: FOLDER", "the labels lie there"),
            (confirm, "these are the labels"),
        )
    if kind != "binary" and reading.table.get(0) == 0 and _are_scribbles(census, classes):
        unpainted = [[key] for (key,) in groups if key]
        decision.ask(
            f"The masks hold thin strokes, and what they leave at {key_text(0, kind)} looks like "
            "what they mark",
            (
                void_line(decision, kind, 0)
                if reading.other < 0
                else f"{classes_line(kind, [], unpainted)}\n  void: other",
                "only the strokes are labelled",
            ),
            (confirm, "the rest is a class"),
        )


def _resized(ids: np.ndarray, height: int, width: int) -> np.ndarray:
    return cv2.resize(ids, (width, height), interpolation=cv2.INTER_NEAREST)


def _opened(
    census: Census, classes: Classes, samples: np.ndarray
) -> Iterator[tuple[Scan, int, np.ndarray]]:
    """The scan, the index in it and the H,W class ids of a few of these samples."""
    starts = np.cumsum([0, *(len(scan.samples) for scan in census.scans)])
    for sample in samples[:: -(-len(samples) // _LOOKED_AT)]:
        at = np.searchsorted(starts, sample, "right") - 1
        scan, index = census.scans[at], sample - starts[at]
        height, width = int(scan.facts["height"][index]), int(scan.facts["width"][index])
        raw = scan.samples[index].labels.read(height, width)
        ids = classes.reading.classify(raw.values, raw.colors, 0).astype(np.int16)
        yield scan, index, _resized(ids[raw.plane()], height, width)


def _are_all_alike(census: Census, classes: Classes) -> bool:
    owners, _, shares = census.marks("color" if classes.reading.kind == "color" else "index")
    marked = np.bincount(owners, shares, sum(len(scan.samples) for scan in census.scans))
    if len(marked) < _LOOKED_AT or not marked.min() > 0.9 * marked.max():
        return False
    first, *others = (
        _resized(ids, 256, 256) for _, _, ids in _opened(census, classes, np.arange(len(marked)))
    )
    sizes = np.unique(first, return_counts=True)[1]
    # Measured by all but the largest class, or masks with little in them would always agree
    return all((ids != first).sum() < 0.1 * (first.size - sizes.max()) for ids in others)


def _are_scribbles(census: Census, classes: Classes) -> bool:
    """Cracks and vessels are thin too, but unlike the pixels around them."""
    reading = classes.reading
    tally = census.tally(reading.kind)
    ids = reading.classify(tally.keys, tally.keys, 0)
    owners, keys, _ = census.marks(reading.kind, tally.keys[ids <= 0].tolist())
    samples, held = np.unique(owners, return_counts=True)
    is_sparse = tally.pixels[ids == 0].sum() > 0.75 * tally.pixels.sum()
    if not is_sparse or not (held >= 2).any():
        return False
    if np.unique(keys, return_counts=True)[1].max() < 0.75 * len(samples):
        return False  # Strokes on the background would be in every mask.

    colors, labels = [], []
    for scan, index, plane in _opened(census, classes, samples[held >= 2]):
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
