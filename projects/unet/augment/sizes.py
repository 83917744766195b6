"""The sizes that images are scaled to, in training and in prediction."""

import statistics
from collections.abc import Sequence

import numpy as np
from detectron2.config import CfgNode


def test_size(cfg: CfgNode) -> tuple[int, int]:
    """The shorter side to predict at (0: native), and the limit of the longer side.

    `MIN_SIZE_TEST` 0 means the training scale: the median of `MIN_SIZE_TRAIN`.
    """
    inputs = cfg.INPUT
    if inputs.MIN_SIZE_TEST:
        return inputs.MIN_SIZE_TEST, inputs.MAX_SIZE_TEST
    return round(statistics.median(inputs.MIN_SIZE_TRAIN)), inputs.MAX_SIZE_TRAIN


def fit_into(sizes: np.ndarray, box: Sequence[int]) -> np.ndarray:
    """The largest N,2 sizes of the same shapes that fit in the box."""
    return scale_sizes(sizes, (np.asarray(box) / sizes).min(1, keepdims=True))


def fit_shorter_side(sizes: np.ndarray, shorter: np.ndarray | int, max_size: int) -> np.ndarray:
    """Detectron2's ResizeShortestEdge on N,2 sizes. A shorter side of 0 keeps the size."""
    factor = np.minimum(shorter / sizes.min(1), max_size / sizes.max(1))
    return scale_sizes(sizes, np.where(factor > 0, factor, 1)[:, None])


def scale_sizes(sizes: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    return np.maximum((sizes * factor + 0.5).astype(np.int64), 1)
