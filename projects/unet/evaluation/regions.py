"""Whole regions found and falsely reported: what counts in inspection, where defects are small."""

import cv2
import numpy as np

from ..inference import regions

MIN_OVERLAP_PERCENT = 10


def count_regions(
    labels: np.ndarray, truth: np.ndarray, matrix: np.ndarray, ignore_value: int
) -> np.ndarray:
    """K rows of (true, found, false) region counts, for one image and its confusion matrix.

    A true region is found when MIN_OVERLAP_PERCENT of it is predicted as its class. A predicted
    region is false when less than that share of its scored pixels is truly of its class.
    """
    counts = np.zeros((len(matrix), 3), np.int64)
    for class_id in np.flatnonzero(matrix.sum(0) + matrix.sum(1)).tolist():
        either = (truth == class_id) | (labels == class_id)
        left, top, width, height = cv2.boundingRect(either.view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        found = _confirmed(truth[box], labels[box], class_id, ignore_value=-1)
        right = _confirmed(labels[box], truth[box], class_id, ignore_value)
        counts[class_id] = len(found), found.sum(), (~right).sum()
    return counts


def _confirmed(
    labels: np.ndarray, other: np.ndarray, class_id: int, ignore_value: int
) -> np.ndarray:
    """For each region of the class that `other` does not wholly ignore: does `other` agree?"""
    count, numbered = regions(labels, class_id)
    inside = numbered > 0
    ids, answers = numbered[inside], other[inside]
    # Count the pixels that disagree, which are few, instead of those that agree.
    area, disputed, ignored = (
        np.bincount(pixels, minlength=count + 1)[1:]
        for pixels in (ids, ids[answers != class_id], ids[answers == ignore_value])
    )
    return (100 * (area - disputed) >= MIN_OVERLAP_PERCENT * (area - ignored))[area > ignored]
