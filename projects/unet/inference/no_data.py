"""How results mark the pixels at which there is no image."""

import numpy as np


def label_dtype(num_classes: int) -> np.dtype:
    """Of predicted labels. PyTorch has little arithmetic for uint16."""
    return np.dtype(np.uint8 if num_classes < 256 else np.int16)


def no_data_label(num_classes: int) -> int:
    """The index that is no class."""
    return np.iinfo(label_dtype(num_classes)).max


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
