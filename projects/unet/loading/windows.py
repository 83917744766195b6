"""Cuts from each image only the window that its augmented sample will show."""

from typing import Any

import numpy as np
from torch import Tensor

from ..augment.draws import Draws
from ..augment.layout import plan_layout
from ..augment.pipeline import BatchAugment, as_batch
from ..augment.placement import place
from ..augment.recipe import Recipe
from ..metadata.info import DataInfo
from ..metadata.model_input import mean_pixel
from .resizing import shrink


class Cutter:
    """Fills fixed-size windows on the host, for `BatchAugment(recipe, layout, ...)` to finish."""

    def __init__(
        self,
        recipe: Recipe,
        sizes: np.ndarray,
        info: DataInfo,
        zooms: np.ndarray | float = 1.0,
        dtype: np.dtype | None = None,
    ) -> None:
        self.recipe, self.info = recipe, info
        self.layout = plan_layout(recipe, sizes, zooms)
        self.dtype = np.dtype(info.image.dtype) if dtype is None else dtype
        self._blank_row = mean_pixel(info, self.dtype)[None].repeat(self.layout.window[1], 0)

    def plan(
        self, draws: Draws, sizes: np.ndarray, anchors: np.ndarray, zooms: np.ndarray | float = 1.0
    ) -> tuple[list[Any], np.ndarray]:
        """For N,2 image sizes and anchors: each sample's job for `cut`, and the batch's "warp"."""
        source, target, warp = place(self.recipe, self.layout, draws, sizes, anchors, zooms)
        return list(zip(source.tolist(), target.tolist(), strict=True)), warp

    def empty_windows(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """N,h,w,C pixels and N,h,w labels for `cut` to fill."""
        shape = (count, *self.layout.window)
        pixels = np.empty((*shape, self.info.image.channels), self.dtype)
        return pixels, np.empty(shape, self.info.mask_dtype)

    def cut(
        self, job: Any, image: np.ndarray, mask: np.ndarray, pixels: np.ndarray, labels: np.ndarray
    ) -> None:
        """Overwrite all of h,w,C `pixels` and h,w `labels` from an image and its mask."""
        source, (top, left, bottom, right) = job
        height, width = bottom - top, right - left
        if (height, width) != labels.shape:
            # A whole row at a time: NumPy is slow to repeat a single pixel.
            pixels[:] = self._blank_row
            labels[:] = self.info.ignore_value
        if height and width:
            part = np.s_[source[0] : source[2], source[1] : source[3]]
            into = np.s_[top:bottom, left:right]
            pixels[into], labels[into] = shrink(image[part], mask[part], height, width)


def augment_one(
    recipe: Recipe,
    info: DataInfo,
    image: np.ndarray,
    mask: np.ndarray,
    draws: Draws,
    zoom: float,
    anchor: np.ndarray | float = np.nan,
) -> tuple[Tensor, Tensor]:
    """An H,W,C image and its mask to one sample, on the host: float C,h,w and int64 h,w."""
    sizes = np.array([mask.shape])
    cutter = Cutter(recipe, sizes, info, zoom)
    augment = BatchAugment(recipe, cutter.layout, info)
    jobs, warp = cutter.plan(draws, sizes, np.full((1, 2), anchor), zoom)
    pixels, labels = cutter.empty_windows(1)
    cutter.cut(jobs[0], image, mask, pixels[0], labels[0])
    images, targets = augment(as_batch(pixels, labels, {"warp": warp, **augment.draw(draws)}))
    return images[0], targets[0]
