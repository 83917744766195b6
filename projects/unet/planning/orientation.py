"""Whether a data set may be mirrored, flipped and turned, judged by fixed random filters."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.dataset import Dataset

_IMAGES, _LEAST_IMAGES, _SIDE, _WIDTH = 32, 12, 64, 20
_PATCHES, _MOST_CLASSES = 16, 32
_MOST_TWINS = 64  # Classes. Among more, some pair would keep an order by chance.
_LEAST_PAIRS, _AGREEMENT = 8, 0.8  # Images that hold both classes; 0.8 is nine of ten on one side
_TWINS = 3  # The most times by which their areas differ
_MARGIN = 0.3  # Sets with an up gave 2 or more, and others 0.15 or less.


class Symmetries(NamedTuple):
    """How images may be shown."""

    mirrored: bool = True
    upside_down: bool = False
    turned: bool = False  # By quarters


def symmetries(dataset: Dataset) -> Symmetries:
    classes = [k for k, rows in enumerate(dataset.anchors) if len(rows)]
    if len(classes) > _MOST_TWINS:
        return Symmetries()
    above, beside, twins = _keep_an_order(dataset, classes)
    if above or len(dataset) < _LEAST_IMAGES or len(classes) > _MOST_CLASSES or _has_up(dataset):
        return Symmetries(not twins)
    patches = [_patches(dataset, class_id) for class_id in classes]
    plain = [_features(x) for x in patches]
    if _confuses(plain, [_features(x.flip(2)) for x in patches]):
        return Symmetries(not twins)
    turned = not beside and not _confuses(plain, [_features(x.mT) for x in patches])
    return Symmetries(not twins, True, turned)


def _has_up(dataset: Dataset) -> bool:
    """Whether the images differ more surely from their upside-down than their mirrored selves."""
    indices = _spaced(len(dataset), _IMAGES)
    images = torch.stack([_thumbnail(dataset.load(index)[0]) for index in indices])[:, None]
    plain = _features(images)
    upside_down, mirrored = (_effect(plain - _features(images.flip(dim))) for dim in (2, 3))
    return upside_down - mirrored > _MARGIN


def _keep_an_order(dataset: Dataset, classes: list[int]) -> tuple[bool, bool, bool]:
    """Whether some class keeps above another, as layers do, and whether one keeps to its left.

    And whether such a pair is twins, of like areas and heights, as a left and a right lung are.
    """
    indices = np.unique([row[0] for k in classes for row in _some_anchors(dataset, k)])
    indices = indices[_spaced(len(indices), _PATCHES * _MOST_CLASSES)]
    centres = np.full((len(indices), len(classes), 2), np.nan)
    areas = np.zeros(len(classes))
    for row, index in zip(centres, indices, strict=True):
        mask = dataset.load(index)[1]
        step = max(min(mask.shape) // (4 * _SIDE), 1)
        mask = mask[::step, ::step]
        for place, class_id in enumerate(classes):
            moments = cv2.moments((mask == class_id).astype(np.uint8))
            areas[place] += moments["m00"]
            if moments["m00"]:
                row[place] = np.divide([moments["m01"], moments["m10"]], moments["m00"])
    offsets = np.nan_to_num(centres[:, :, None] - centres[:, None])
    sides = np.sign(offsets.round())
    count = np.abs(sides).sum(0)
    ordered = (count >= _LEAST_PAIRS) & (np.abs(sides.sum(0)) >= _AGREEMENT * count)
    down, across = np.moveaxis(abs(offsets).sum(0), 2, 0)
    alike = areas[:, None] <= _TWINS * areas
    twins = ordered[..., 1] & alike & alike.T & (down < across)
    return bool(ordered[..., 0].any()), bool(ordered[..., 1].any()), bool(twins.any())


def _some_anchors(dataset: Dataset, class_id: int) -> np.ndarray:
    anchors = dataset.anchors[class_id]
    return anchors[_spaced(len(anchors), _PATCHES)]


def _spaced(length: int, most: int) -> np.ndarray:
    return np.unique(np.linspace(0, length - 1, most).astype(int))


def _confuses(plain: list[Tensor], changed: list[Tensor]) -> bool:
    """Whether a change makes one class's N,F features another's, as a turn does to cracks."""
    spread = torch.cat([x - x.mean(0) for x in plain]).square().mean(0).sqrt()
    spread = spread + 0.01 * spread.mean() + 1e-12
    before, after = (torch.stack([x.mean(0) for x in side]) / spread for side in (plain, changed))
    after += (before - after).mean(0)  # What all classes undergo, such as a grain, confuses none.
    return bool((torch.cdist(after, before).argmin(1) != torch.arange(len(plain))).any())


def _patches(dataset: Dataset, class_id: int) -> Tensor:
    """N,2,side,side around pixels of the class: the grey image, and where the class is."""
    patches = []
    for index, y, x in _some_anchors(dataset, class_id):
        image, mask = dataset.load(index)
        side = min(_SIDE, *mask.shape)
        top, left = np.clip([y - side // 2, x - side // 2], 0, np.subtract(mask.shape, side))
        window = np.s_[top : top + side, left : left + side]
        inside = mask[window][..., None] == class_id
        patches.append(torch.stack([_thumbnail(image[window]), _thumbnail(inside)]))
    return torch.stack(patches)


def _thumbnail(image: np.ndarray) -> Tensor:
    """H,W,C to a grey side,side of unit deviation."""
    step = max(min(image.shape[:2]) // (4 * _SIDE), 1)
    grey = image[::step, ::step].mean(2, dtype=np.float32)
    small = torch.from_numpy(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))
    return (small - small.mean()) / small.std().clamp(min=1e-12)


def _features(images: Tensor) -> Tensor:
    """N,C,H,W to N,F: each channel's mean responses to three layers of filters."""
    generator, x, means = torch.Generator().manual_seed(0), images.flatten(0, 1)[:, None], []
    for _ in range(3):
        filters = torch.randn(_WIDTH, x.shape[1], 3, 3, generator=generator)
        filters -= filters.mean((2, 3), keepdim=True)
        x = F.avg_pool2d(F.conv2d(x, filters / filters[0].norm(), padding=1).relu(), 2)
        means.append(x.mean((2, 3)))
    return torch.cat(means, 1).view(len(images), -1)


def _effect(differences: Tensor) -> float:
    """The typical size of N,F differences' mean, in deviations, beyond what chance gives."""
    sizes = differences.mean(0) / differences.std(0).clamp(min=1e-12)
    return float((sizes.square().mean() - 1 / len(differences)).clamp(min=0).sqrt())
