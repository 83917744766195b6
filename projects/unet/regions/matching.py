"""Whole regions found and falsely reported: what counts in inspection, where defects are small."""

import numpy as np

from .counting import merge_groups, run_beginnings, touching_runs

MIN_OVERLAP_PERCENT = 10


def count_regions(
    labels: np.ndarray, truth: np.ndarray, num_classes: int, ignore_value: int
) -> np.ndarray:
    """K rows of (true, found, false) region counts, for one image's H,W labels and truth.

    A true region is found when MIN_OVERLAP_PERCENT of it is predicted as its class. A predicted
    region is false when less than that share of its scored pixels is truly of its class.
    """
    true_begins, predicted_begins = run_beginnings(truth), run_beginnings(labels)
    pieces = np.flatnonzero(true_begins | predicted_begins)  # Along each, neither of them changes.
    lengths, true = np.diff(pieces, append=truth.size), truth.ravel()[pieces]
    scored, right = lengths * (true != ignore_value), lengths * (true == labels.ravel()[pieces])

    def confirmed(plane: np.ndarray, begins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """K counts of the regions that hold a scored pixel, and of those that are right enough."""
        starts = np.flatnonzero(begins)
        classes = plane.ravel()[starts]
        roots = merge_groups(np.arange(len(starts)), *touching_runs(starts, classes, plane.shape))
        regions = roots[begins.ravel()[pieces].cumsum() - 1]  # Of each piece
        area, overlap = (np.bincount(regions, pixels, len(starts)) for pixels in (scored, right))
        enough = (area > 0) & (100 * overlap >= MIN_OVERLAP_PERCENT * area)
        total, good = (np.bincount(classes[kept], None, num_classes) for kept in (area > 0, enough))
        return total, good

    predicted, justified = confirmed(labels, predicted_begins)
    return np.stack([*confirmed(truth, true_begins), predicted - justified], axis=1)
