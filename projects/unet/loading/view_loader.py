"""Batches of crops from cached views, each with its share of the frozen network's output."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..augment.draws import Draws, between, whole_between
from ..augment.layout import Layout
from ..augment.pipeline import BatchAugment
from ..augment.placement import ANCHOR_INSET, draw_orientation
from ..augment.recipe import Recipe
from ..metadata.model_input import mean_pixel
from .loader import Batch, TrainLoader
from .mapper import UnetDatasetMapper
from .views import Views
from .windows import Cutter

_NO_WARP = 14  # The columns of a placement, which `Warp` has no use for here


class ViewCutter(Cutter):
    """Cuts along the output's grid, and mirrors and turns pixels, labels and output alike."""

    def __init__(self, recipe: Recipe, views: Views) -> None:
        super().__init__(replace(recipe, flip="none"), views.sizes, views.info)
        assert recipe.crop_size
        self._stride, self._oriented = views.network.stride, recipe
        largest = -(-views.sizes.max(0) // self._stride) * self._stride
        largest = largest.max() if recipe.quarter_turns else largest
        height, width = np.minimum(recipe.crop_size, largest).astype(int).tolist()
        self.layout = Layout((height, width), (height, width))
        self._blanks = mean_pixel(self.info, self.dtype), self.info.ignore_value, 0

    def plan(
        self, draws: Draws, sizes: np.ndarray, anchors: np.ndarray, zooms: Any = 1.0
    ) -> tuple[list[Any], np.ndarray]:
        transposed, flips = draw_orientation(self._oriented, draws)
        crops = np.where(transposed[:, None], self.layout.canvas[::-1], self.layout.canvas)
        room, uniform = -(-(sizes - crops).clip(0) // self._stride), draws.uniform("position", 2)
        aimed = (anchors - crops * between(ANCHOR_INSET, 1 - ANCHOR_INSET, uniform)) / self._stride
        cells = np.where(np.isnan(anchors), whole_between(0, room, uniform), aimed.round())
        corners = cells.clip(0, room).astype(np.int64) * self._stride
        jobs = list(zip(corners, crops, transposed, flips, strict=True))
        return jobs, np.zeros((len(jobs), _NO_WARP))

    def cut_view(self, job: Any, view: list[np.ndarray], windows: list[np.ndarray]) -> None:
        """Overwrite the `windows` for an image, a mask and an output, from those of a view."""
        corner, crop, transposed, flips = job
        units = 1, 1, self._stride
        for source, window, unit, blank in zip(view, windows, units, self._blanks, strict=True):
            (top, left), (bottom, right) = corner // unit, (corner + crop) // unit
            part = source[top:bottom, left:right]
            window = np.flip(window, tuple(np.flatnonzero(flips)))
            window = window.swapaxes(0, 1) if transposed else window
            if part.shape != window.shape:
                window[:] = blank
            window[: len(part), : part.shape[1]] = part


class ViewAugment(BatchAugment):
    """Changes only the colours, which the output does not see, and passes that on: N,width,h,w."""

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        return *super().forward(batch), batch["output"].permute(0, 3, 1, 2).float()


class _ViewMapper(UnetDatasetMapper):
    dataset: Any

    def build_cutter(self) -> ViewCutter:
        return ViewCutter(self.recipe, self.dataset)


class ViewLoader(TrainLoader):
    """Takes the place of `loader`, whose images the `views` show."""

    dataset: Any
    _cutter: ViewCutter
    _augment_type = ViewAugment

    def __init__(self, loader: TrainLoader, views: Views) -> None:
        super().__init__(
            _ViewMapper(dataset=views, recipe=loader.mapper.recipe),
            total_batch_size=loader.total_batch_size,
            seed=loader.seed,
            num_workers=loader.threads,
            pin_memory=loader.pin_memory,
        )

    def _empty_batch(self) -> Batch:
        network = self.dataset.network
        grid = (side // network.stride for side in self._cutter.layout.canvas)
        output = torch.empty(len(self._slots), *grid, network.width, dtype=torch.float16)
        return super()._empty_batch() | {"output": output}

    def _cut(self, job: Any, index: int, batch: Batch, row: int) -> None:
        windows = [*self._windows(batch, row), batch["output"].numpy()[row]]
        self._cutter.cut_view(job, self.dataset.load(index), windows)
