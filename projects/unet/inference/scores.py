"""From the network's scores to labels. The best class of NaN is 0, so NaN must not pass."""

from collections.abc import Iterable

import numpy as np

from .arrays import Array, best_class, library, softmax


def best_class_of_groups(groups: Iterable[Array], dtype: str) -> Array:
    """H,W class ids, from K,H,W scores that arrive a few classes at a time."""
    seen = 0
    for group in groups:
        module = library(group)
        scores, ids = module.amax(group, 0), best_class(group, dtype)
        if seen == 0:
            best, labels = scores, ids
        else:
            labels = module.where(scores > best, ids + seen, labels)
            module.maximum(best, scores, out=best)
        seen += len(group)
    return labels


def enlarged_labels(logits: np.ndarray, factor: int, dtype: str) -> np.ndarray:
    """The best classes of K,h,w logits that are enlarged bilinearly by an even `factor`.

    Between four logits with one best class, every pixel has that class. So only the few cells
    along the borders of regions are interpolated.
    """
    logits = np.pad(logits, ((0, 0), (1, 1), (1, 1)), "edge")
    coarse = best_class(logits, dtype)
    first = coarse[:-1, :-1]
    mixed = (first != coarse[1:, :-1]) | (first != coarse[:-1, 1:]) | (first != coarse[1:, 1:])
    rows, columns = np.nonzero(mixed)
    labels = first.repeat(factor, 1).repeat(factor, 0)
    cells = labels.reshape(len(first), factor, -1, factor)

    far = (np.arange(factor, dtype=np.float32) + 0.5) / factor
    weights = np.kron(*[np.stack([1 - far, far], 1)] * 2)  # Of the four corners, for each pixel
    width, flat = coarse.shape[1], logits.reshape(len(logits), -1)
    step = max((1 << 18) // (len(logits) * factor**2), 1)  # So that they stay in the cache
    for at in range(0, len(rows), step):
        row, column = rows[at : at + step], columns[at : at + step]
        corners = flat.take(row * width + column + np.array([[0], [1], [width], [width + 1]]), 1)
        best = best_class(weights @ corners, dtype)
        cells[row, :, column] = best.T.reshape(-1, factor, factor)
    half = factor // 2
    return labels[half:-half, half:-half]


def average_logits(first: Array, second: Array) -> Array:
    """The log of the mean probability of two ...,K,H,W logits."""
    return as_logits((softmax(first) + softmax(second)) / 2)


def as_logits(probabilities: Array) -> Array:
    """The logarithm, kept finite."""
    return library(probabilities).log(probabilities.clip(min=float(np.finfo(np.float32).tiny)))
