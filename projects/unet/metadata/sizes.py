"""The sizes that images are resized to, in training and in prediction.

Whole numbers and no branches, so that it serves arrays of sizes and an exported graph's symbols.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

Side = Any  # A number, an array or a symbol


def fitted(
    height: Side, width: Side, box: Sequence[Side], by_shorter: bool, ops: Any = np
) -> tuple[Side, Side]:
    """The largest size of this shape within a box of (height, width), or of (shorter, longer).

    `ops` has `minimum` and `maximum`.
    """
    first = ops.minimum(height, width) if by_shorter else height
    second = ops.maximum(height, width) if by_shorter else width

    def fit(side: Side) -> Side:
        return ops.minimum(rounded(side * box[0], first, ops), rounded(side * box[1], second, ops))

    return fit(height), fit(width)


def rounded(numerator: Side, denominator: Side, ops: Any = np) -> Side:
    """The nearest whole size to the quotient, and at least 1."""
    return ops.maximum((2 * numerator + denominator) // (2 * denominator), 1)


def scale_sizes(sizes: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    return rounded(sizes * factor, 1).astype(np.int64)
