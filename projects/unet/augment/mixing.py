"""Stages that change images and labels together. They draw as the colour stages do.

Slots 0 and 1 of the global batch are partners, as are 2 and 3, and so on. Such pairs rarely span
two ranks, so it costs little to keep a batch the same for any number of processes.
"""

from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor, nn

from .draws import between, log_between, whole_between
from .noise import NoiseTable
from .warp import pixel_centres, within


class _Rectangles(nn.Module):
    columns = 5
    areas: tuple[float, float]  # Range of a rectangle's share of the canvas

    def __init__(self, share: float, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.share, self.canvas = share, canvas

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """N,4 boxes within the canvas, empty for the samples left alone."""
        chosen = uniform[:, :1] < self.share
        area = between(*self.areas, uniform[:, 1:2])
        stretch = log_between(0.5, 2, uniform[:, 2:3])
        size = np.rint(np.sqrt(area * stretch ** [1, -1]) * self.canvas)
        corner = whole_between(0, self.canvas - size, uniform[:, 3:])
        return np.concatenate([corner, corner + size], 1) * chosen

    def covered(self, boxes: Tensor) -> Tensor:
        return within(boxes, *pixel_centres(self.canvas, boxes.device))


class Cutout(_Rectangles):
    """Blanks a rectangle with the mean, and ignores its labels."""

    areas = (0.02, 0.25)
    mean: Tensor

    def __init__(
        self, share: float, canvas: tuple[int, int], mean: Tensor, ignore_value: int
    ) -> None:
        super().__init__(share, canvas)
        self.register_buffer("mean", mean, persistent=False)
        self.ignore_value = ignore_value

    def forward(self, images: Tensor, masks: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        covered = self.covered(boxes)
        images = torch.where(covered[:, None], self.mean, images)
        return images, torch.where(covered, self.ignore_value, masks)


class CutMix(_Rectangles):
    """Takes a rectangle, with its labels, from the same place in the partner."""

    areas = (0.1, 0.5)

    def forward(self, images: Tensor, masks: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        covered = self.covered(boxes)
        images = torch.where(covered[:, None], _partners(images), images)
        return images, torch.where(covered, _partners(masks), masks)


class Mixup(nn.Module):
    """Blends in up to half of the partner.

    Each pixel takes the partner's label with the blend's probability. Labels stay hard, and the
    expected cross-entropy is that of blended labels.
    """

    columns = 3

    def __init__(self, share: float, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.share = share
        self.table = NoiseTable(canvas, 1)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        weights = uniform[:, 1] / 2 * (uniform[:, 0] < self.share)
        thresholds = [NormalDist().inv_cdf(weight) if weight else -np.inf for weight in weights]
        return np.stack([weights, np.array(thresholds), NoiseTable.starts(uniform[:, 2])], 1)

    def forward(self, images: Tensor, masks: Tensor, settings: Tensor) -> tuple[Tensor, Tensor]:
        weight, threshold, start = settings.unbind(1)
        swapped = self.table(start)[:, 0] < threshold
        images = torch.lerp(images, _partners(images), weight[:, None])
        return images, torch.where(swapped, _partners(masks), masks)


def _partners(batch: Tensor) -> Tensor:
    return batch.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)
