"""Every pixel metric, from one K,K confusion matrix whose rows are the truth."""

from collections.abc import Sequence

import numpy as np


def percent(part: np.ndarray, whole: np.ndarray | np.integer) -> np.ndarray:
    """100 * part / whole, and NaN for 0 / 0."""
    with np.errstate(invalid="ignore"):
        return 100 * (part / whole)


def class_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """K values of each metric, in percent; NaN where there is nothing to divide by."""
    hits, true, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    return {
        "IoU": percent(hits, true + predicted - hits),
        "Dice": percent(2 * hits, true + predicted),
        "Precision": percent(hits, predicted),
        "Recall": percent(hits, true),
    }


def overall_scores(matrix: np.ndarray) -> dict[str, float]:
    """Detectron2's four means in its order, then the mean Dice. The matrix must not be empty."""
    scores = class_scores(matrix)
    return {
        "mIoU": float(np.nanmean(scores["IoU"])),
        "fwIoU": float(np.nansum(scores["IoU"] * matrix.sum(1)) / matrix.sum()),
        "mACC": float(np.nanmean(scores["Recall"])),
        "pACC": float(percent(matrix.trace(), matrix.sum())),
        "mDice": float(np.nanmean(scores["Dice"])),
    }


def named_scores(matrix: np.ndarray, class_names: Sequence[str]) -> dict[str, float]:
    """The means, and `<metric>-<class>` for each class. ACC is Detectron2's name for recall."""
    scores = class_scores(matrix)
    return overall_scores(matrix) | {
        f"{metric}-{name}": float(value)
        for metric, values in {**scores, "ACC": scores["Recall"]}.items()
        for name, value in zip(class_names, values, strict=True)
    }


def class_warnings(matrix: np.ndarray, class_names: Sequence[str]) -> list[str]:
    """What a mean hides: classes that are never predicted, or predicted and never true."""
    classes = list(zip(class_names, matrix.sum(1), matrix.sum(0), strict=True))
    missed = [name for name, true, predicted in classes if true and not predicted]
    stray = [f"{name} ({pixels:,} px)" for name, true, pixels in classes if pixels and not true]
    findings = {
        "In the truth but never predicted": missed,
        "Predicted but absent from the truth, so counted with IoU 0": stray,
    }
    return [f"{finding}: {', '.join(names)}." for finding, names in findings.items() if names]
