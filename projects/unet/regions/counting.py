"""Connected regions of a class. Pixels that touch by a side or a corner are connected."""

import numpy as np

_CHUNK_PIXELS = 1 << 21


def run_beginnings(labels: np.ndarray) -> np.ndarray:
    """H,W: the pixels at which a row begins, or its label changes."""
    begins = np.ones(labels.shape, bool)
    np.not_equal(labels[:, 1:], labels[:, :-1], out=begins[:, 1:])
    return begins


class RegionCounter:
    """Each class's `pixels` and `regions`, in an image that arrives in bands from the top.

    It links runs of equal labels, so one pass serves all classes and only a row is remembered.
    Labels past the last class are not counted.
    """

    def __init__(self, num_classes: int) -> None:
        self.pixels = np.zeros(num_classes, np.int64)
        self.regions = np.zeros(num_classes, np.int64)
        self._last_row: np.ndarray | None = None
        self._last_regions = np.zeros(0, np.int64)

    def add(self, labels: np.ndarray) -> None:
        """Count the next h,W band."""
        step = max(_CHUNK_PIXELS // labels.shape[1], 1)
        for top in range(0, len(labels), step):
            self._add_rows(labels[top : top + step])

    def _add_rows(self, labels: np.ndarray) -> None:
        if self._last_row is not None:
            labels = np.concatenate([self._last_row, labels])
        width, known = labels.shape[1], len(self._last_regions)
        starts = np.flatnonzero(run_beginnings(labels))
        classes = labels.ravel()[starts]

        # The remembered row's runs are counted already, and may be linked through earlier rows.
        roots = np.arange(len(starts))
        roots[:known] = self._last_regions
        self.regions -= self._count(classes[:known][roots[:known] == np.arange(known)])
        roots = merge_groups(roots, *touching_runs(starts, classes, labels.shape))
        self.regions += self._count(classes[roots == np.arange(len(roots))])
        self.pixels += self._count(classes[known:], np.diff(starts[known:], append=labels.size))

        in_last_row = roots[starts >= labels.size - width]
        _, first, which = np.unique(in_last_row, return_index=True, return_inverse=True)
        self._last_row, self._last_regions = labels[-1:].copy(), first[which]

    def _count(self, classes: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(classes, weights, len(self.pixels))[: len(self.pixels)].astype(np.int64)


def touching_runs(
    starts: np.ndarray, classes: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of runs of one class in neighbouring rows, given each run's flat start and class.

    When two runs touch, the first pixel of one of them is beside or diagonal to the other.
    """
    height, width = shape
    pairs = []
    for row_step in (-width, width):
        runs = np.flatnonzero((starts + row_step >= 0) & (starts + row_step < height * width))
        for column_step in (0, -1):
            runs = runs[starts[runs] % width + column_step >= 0]
            others = np.searchsorted(starts, starts[runs] + row_step + column_step, "right") - 1
            same = classes[runs] == classes[others]
            pairs.append((runs[same], others[same]))
    first, second = map(np.concatenate, zip(*pairs, strict=True))
    return first, second


def merge_groups(roots: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Union-find on all pairs at once: each item's root becomes the lowest item of its group."""
    while (apart := roots[first] != roots[second]).any():
        first, second = roots[first[apart]], roots[second[apart]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(shortcut := roots[roots], roots):
            roots = shortcut
    return roots
