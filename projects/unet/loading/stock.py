"""Runs Detectron2's own augmentations on the host."""

import contextlib
import copy
import logging
import random
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from detectron2.data import transforms as T

from ..augment.draws import Draws
from ..augment.recipe import Recipe
from ..data.dataset import Dataset
from ..metadata.info import DataInfo
from ..metadata.model_input import mean_pixel
from ..metadata.sizes import scale_sizes
from .resizing import resize_image, resize_mask
from .windows import Cutter

logger = logging.getLogger(__name__)

_TRIAL_DRAWS = 32
_LEAVE_GAPS = (T.PadTransform, T.RotationTransform, T.ExtentTransform)
_ONLY_VIEWS = (T.CropTransform, T.HFlipTransform, T.VFlipTransform, T.NoOpTransform)
_SLOW_AND_NOT_RANDOM = (*_LEAVE_GAPS, T.ResizeTransform, T.BlendTransform)


class _Generators:
    """One sample's states of the global generators of NumPy and `random`.

    Stock augmentations draw from those, so threads take turns to put their own states in place.
    """

    _turn = threading.Lock()

    def __init__(self, seed: int) -> None:
        self._states: Any = np.random.RandomState(seed).get_state(), random.Random(seed).getstate()

    def __enter__(self) -> "_Generators":
        self._turn.acquire()
        self._swap()
        return self

    def __exit__(self, *error: object) -> None:
        self._swap()
        self._turn.release()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def _swap(self) -> None:
        states, self._states = self._states, (np.random.get_state(), random.getstate())
        np.random.set_state(states[0])
        random.setstate(states[1])


class _Sample(T.AugInput):
    """Takes any depth and channel count, and fills gaps with the mean and the ignore value."""

    image: np.ndarray
    sem_seg: np.ndarray

    def __init__(
        self, image: np.ndarray, mask: np.ndarray, info: DataInfo, generators: _Generators
    ) -> None:
        super().__init__(image, sem_seg=mask)
        self._info, self._generators = info, generators

    def transform(self, tfm: T.Transform) -> None:
        if isinstance(tfm, T.TransformList):
            for part in tfm.transforms:
                self.transform(part)
        elif type(tfm) in _SLOW_AND_NOT_RANDOM:
            with self._generators.paused():
                self._apply(tfm)
        else:
            if type(tfm) not in _ONLY_VIEWS:  # A user's transform may write into its input.
                self.image, self.sem_seg = self.image.copy(), self.sem_seg.copy()
            self._apply(tfm)

    def _apply(self, tfm: T.Transform) -> None:
        image, mask = self.image, self.sem_seg
        suits_pillow = image.dtype == mask.dtype == np.uint8 and image.shape[2] in (1, 3)
        if isinstance(tfm, T.ResizeTransform) and not suits_pillow:
            # The stock code aliases, shifts masks or takes a fourth channel for alpha.
            self.image = resize_image(image, tfm.new_h, tfm.new_w)
            self.sem_seg = resize_mask(mask, tfm.new_h, tfm.new_w)
            return
        if isinstance(tfm, T.ExtentTransform) and not suits_pillow:
            self.image = np.dstack([tfm.apply_image(band) for band in np.moveaxis(image, 2, 0)])
        else:
            self.image = np.atleast_3d(tfm.apply_image(image))
        self.sem_seg = tfm.apply_segmentation(mask)
        if isinstance(tfm, _LEAVE_GAPS):
            probe = copy.copy(tfm)
            probe.seg_pad_value = 0
            gaps = probe.apply_segmentation(np.ones(mask.shape, np.uint8)) == 0
            self.image, self.sem_seg = self.image.copy(), self.sem_seg.copy()
            self.image[gaps] = mean_pixel(self._info, self.image.dtype)
            self.sem_seg[gaps] = self._info.ignore_value


def apply_stock(
    augmentations: T.Augmentation,
    image: np.ndarray,
    mask: np.ndarray,
    info: DataInfo,
    seed: int,
    zoom: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The augmented H,W,C image (uint8 or float32) and H,W mask: a function of the seed."""
    size = scale_sizes(np.array(mask.shape), zoom).tolist()
    image, mask = resize_image(image, *size), resize_mask(mask, *size)
    if image.dtype != np.uint8:  # Detectron2 takes no other integer type.
        image = image.astype(np.float32, copy=False)
    with _Generators(seed) as generators:
        sample = _Sample(image, mask, info, generators)
        augmentations(sample)
    dtype = np.uint8 if sample.image.dtype == np.uint8 else np.float32
    return sample.image.astype(dtype, copy=False), sample.sem_seg


class StockCutter(Cutter):
    """Fills windows with what stock augmentations give, leaving nothing for the device to do.

    Batches have one shape, so the window is the largest result of some trial draws. A smaller
    result is padded, and a larger one is cropped at random.
    """

    def __init__(self, augmentations: T.Augmentation, dataset: Dataset, zooms: np.ndarray) -> None:
        self.augmentations, info = augmentations, dataset.info
        heights, widths = dataset.sizes.T * zooms
        extremes = {int(x.argmax()) for x in (heights, widths, heights / widths, widths / heights)}
        sizes, dtypes = [], set()
        for index in extremes:
            image, mask = dataset.load(index)
            for seed in range(_TRIAL_DRAWS // len(extremes)):
                result, _ = apply_stock(augmentations, image, mask, info, seed, zooms[index])
                sizes.append(result.shape[:2])
                dtypes.add(result.dtype)
        largest = np.max(sizes, 0)[None]
        super().__init__(Recipe(flip="none"), largest, info, dtype=np.result_type(*dtypes))
        if len(set(sizes)) > 1:
            logger.warning(
                "The augmentations give several sizes. Each sample is padded or cropped to %dx%d "
                "(height x width): end the list with a crop to choose that size.",
                *self.layout.canvas,
            )

    def plan(
        self, draws: Draws, sizes: np.ndarray, anchors: np.ndarray, zooms: np.ndarray | float = 1.0
    ) -> tuple[list[Any], np.ndarray]:
        _, warp = super().plan(draws, np.tile(self.layout.canvas, (draws.count, 1)), anchors)
        jobs = np.column_stack([draws.uniform("stock", 3), zooms * np.ones(draws.count)])
        return jobs.tolist(), warp

    def cut(
        self, job: Any, image: np.ndarray, mask: np.ndarray, pixels: np.ndarray, labels: np.ndarray
    ) -> None:
        seed, place, zoom = int(job[0] * 2**32), job[1:3], job[3]
        image, mask = apply_stock(self.augmentations, image, mask, self.info, seed, zoom)
        image = image.astype(self.dtype, casting="safe", copy=False)
        size = np.minimum(mask.shape, labels.shape)
        corner = ((mask.shape - size + 1) * place).astype(np.int64)
        source, target = [*corner, *(corner + size)], [0, 0, *size.tolist()]
        super().cut((source, target), image, mask, pixels, labels)
