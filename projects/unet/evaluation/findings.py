"""What a report needs from each image, kept small: counts, and pictures of a few images."""

from dataclasses import dataclass

import numpy as np

from ..metadata.info import DataInfo
from ..regions.matching import count_regions
from .metrics import overall_scores
from .pictures import Panels, draw_views

WORST_SHOWN, BEST_SHOWN = 8, 4


@dataclass
class Example:
    """One image: its confusion matrix is cut down to the classes that it holds."""

    name: str
    score: float
    classes: np.ndarray
    matrix: np.ndarray
    views: dict[str, Panels]


class Findings:
    """Sums over any set of images. They merge to the same result in any order."""

    def __init__(self, info: DataInfo) -> None:
        classes = len(info.class_names)
        self.info = info
        self.images = 0
        self.timings: list[tuple[float, int]] = []  # Each image's seconds and pixels
        self.matrix = np.zeros((classes, classes), np.int64)
        self.regions = np.zeros((classes, 3), np.int64)
        self.worst: list[Example] = []
        self.best: list[Example] = []

    def add(
        self,
        name: str,
        image: np.ndarray,
        truth: np.ndarray,
        labels: np.ndarray,
        matrix: np.ndarray,
    ) -> None:
        """Add an image (H,W,C) with its truth and labels (H,W) and their confusion matrix (K,K)."""
        classes = np.flatnonzero(matrix.sum(0) + matrix.sum(1))
        if not len(classes):
            return
        self.images += 1
        self.matrix += matrix
        self.regions += count_regions(labels, truth, len(matrix), self.info.ignore_value)
        own = matrix[np.ix_(classes, classes)]
        example = Example(name, overall_scores(own)["mIoU"], classes, own, views={})
        self._keep([example])
        if any(kept is example for kept in self.worst + self.best):
            example.views = draw_views(image, truth, labels, matrix, self.info)

    def merge(self, other: "Findings") -> None:
        self.images += other.images
        self.timings += other.timings
        self.matrix += other.matrix
        self.regions += other.regions
        self._keep(other.worst + other.best)

    def _keep(self, candidates: list[Example]) -> None:
        examples = {id(example): example for example in self.worst + self.best + candidates}
        self.worst = sorted(examples.values(), key=lambda e: (e.score, e.name))[:WORST_SHOWN]
        # Images with a single class, such as flawless parts, score 100 and show nothing.
        self.best = sorted(
            examples.values(), key=lambda e: (len(e.classes) == 1, -e.score, e.name)
        )[:BEST_SHOWN]
