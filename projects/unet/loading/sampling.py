"""Which image each slot of a batch shows."""

import functools

import numpy as np

from ..augment.draws import Draws
from ..data.dataset import Dataset


class Sampler:
    """Walks through shuffled epochs, and aims `rare_share` of the slots at a pixel of a class.

    A class is drawn in inverse proportion to the square root of its pixel count, which favours rare
    classes without giving every draw to the rarest.
    """

    def __init__(self, dataset: Dataset, batch_size: int, rare_share: float) -> None:
        self.length, self.batch_size = len(dataset), batch_size
        anchors = dataset.anchors if rare_share else []
        classes = [class_id for class_id, rows in enumerate(anchors) if len(rows)]
        self.rare_share = rare_share if classes else 0.0
        if classes:
            weights = np.maximum(np.asarray(dataset.class_pixels)[classes], 1) ** -0.5
            self.bounds = np.cumsum(weights / weights.sum())[:-1]
            self.anchors = np.concatenate([anchors[class_id] for class_id in classes])
            self.counts = np.array([len(anchors[class_id]) for class_id in classes])
            self.firsts = np.cumsum(self.counts) - self.counts

    def __call__(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """N image indices, and N,2 pixels (y, x) that the crops must hold: NaN for anywhere."""
        first = draws.iteration * self.batch_size
        epochs, places = np.divmod(np.arange(first, first + draws.count), self.length)
        indices = np.empty(draws.count, np.int64)
        for epoch in range(epochs[0], epochs[-1] + 1):
            within = epochs == epoch
            indices[within] = _shuffled(self.length, draws.seed, epoch)[places[within]]

        points = np.full((draws.count, 2), np.nan)
        if self.rare_share:
            for_slot, for_class, for_anchor = draws.uniform("rare classes", 3).T
            classes = np.searchsorted(self.bounds, for_class)
            rows = self.firsts[classes] + (for_anchor * self.counts[classes]).astype(np.int64)
            rare = for_slot < self.rare_share
            anchors = self.anchors[rows[rare]]
            indices[rare], points[rare] = anchors[:, 0], anchors[:, 1:]
        return indices, points


@functools.lru_cache(maxsize=4)
def _shuffled(length: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([epoch, seed]).permutation(length)
