"""How results mark the pixels at which there is no image."""

import numpy as np


def no_data_label(num_classes: int) -> int:
    """The index that is no class: the largest of the labels' type, uint8 or int16."""
    return 255 if num_classes < 256 else 32767


def mark_labels(labels: np.ndarray, valid: np.ndarray | None, num_classes: int) -> np.ndarray:
    """H,W `labels`, changed in place outside the H,W `valid` pixels."""
    if valid is not None:
        np.copyto(labels, no_data_label(num_classes), where=~valid)
    return labels


def mark_scores(scores: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """The same for K,H,W logits or probabilities."""
    if valid is not None:
        np.copyto(scores, np.nan, where=~valid)
    return scores
