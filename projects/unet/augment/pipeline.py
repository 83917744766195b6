"""The whole augmentation of a batch, as one module."""

import logging
from typing import Any

import numpy as np
import torch
from detectron2.utils.logger import log_first_n
from torch import Tensor, nn

from ..metadata.info import DataInfo
from .colour import Blur, Brightness, Contrast, Gamma, HueSaturation, Noise
from .draws import Draws
from .layout import Layout
from .mixing import CutMix, Cutout, Mixup
from .recipe import Recipe
from .warp import Warp


class BatchAugment(nn.Module):
    """Turns a loader's batch into the network's input. It holds only the stages that are on.

    Every random choice arrives in the batch, and nothing here waits for the device, so it can be
    compiled whole and captured in a CUDA graph. `keep` names the rows to return, where the batch
    also holds a mixing partner that belongs to another rank.
    """

    mean: Tensor

    def __init__(
        self, recipe: Recipe, layout: Layout, info: DataInfo, keep: slice = slice(None)
    ) -> None:
        super().__init__()
        mean = torch.tensor(info.mean, dtype=torch.float32).view(1, -1, 1, 1)
        self.register_buffer("mean", mean, persistent=False)
        self.keep = keep
        self.white = None if info.image.dtype == "float32" else float(info.max_value)
        self.warp = Warp(layout, recipe.flip, info.ignore_value)
        self.colour = nn.ModuleDict(_colour_stages(recipe, layout, info))
        self.mixing = nn.ModuleDict()
        if recipe.mixup:
            self.mixing["mixup"] = Mixup(recipe.mixup, layout.canvas)
        if recipe.cutmix:
            self.mixing["cutmix"] = CutMix(recipe.cutmix, layout.canvas)
        if recipe.cutout:
            self.mixing["cutout"] = Cutout(recipe.cutout, layout.canvas, mean, info.ignore_value)

    def draw(self, draws: Draws) -> dict[str, np.ndarray]:
        """The N,k settings of each stage but the warp, under their keys in the batch."""
        stages: dict[str, Any] = {**self.colour, **self.mixing}
        return {key: stage.draw(draws.uniform(key, stage.columns)) for key, stage in stages.items()}

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Float N,C,H,W images in raw pixel units and channels_last, and int64 N,H,W targets."""
        images, masks, inside = self.warp(
            _unsigned(batch["image"]), _unsigned(batch["mask"]), batch["warp"]
        )
        for key, stage in self.colour.items():
            images = stage(images, batch[key][:, :, None, None], inside)
            if self.white is not None:
                images = images.clamp_(0, self.white)
        if inside is not None:
            images = torch.where(inside[:, None], images, self.mean)
        for key, stage in self.mixing.items():
            images, masks = stage(images, masks, batch[key][:, :, None, None])
        images = images[self.keep].contiguous(memory_format=torch.channels_last)
        return images, masks[self.keep].long()


def as_batch(
    pixels: np.ndarray, labels: np.ndarray, settings: dict[str, np.ndarray]
) -> dict[str, Tensor]:
    """N,h,w,C and N,h,w windows and the stages' N,k settings, as `BatchAugment` takes them."""
    arrays = {key: values.astype(np.float32) for key, values in settings.items()}
    for key, array in (("image", pixels), ("mask", labels)):
        # Few kernels accept uint16, so it travels as int16.
        arrays[key] = array.view(np.int16) if array.dtype == np.uint16 else array
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def _unsigned(values: Tensor) -> Tensor:
    return values.int() & 0xFFFF if values.dtype == torch.int16 else values


def _colour_stages(recipe: Recipe, layout: Layout, info: DataInfo) -> dict[str, nn.Module]:
    stages: dict[str, nn.Module] = {}
    if recipe.brightness is not None:
        stages["brightness"] = Brightness(recipe.brightness)
    if recipe.contrast is not None:
        stages["contrast"] = Contrast(recipe.contrast)
    if recipe.hue or recipe.saturation:
        if info.image.channels == 3:
            stages["hue_saturation"] = HueSaturation(recipe.hue, recipe.saturation)
        else:
            message = "INPUT.AUG.HUE and SATURATION are left out: they need three channels."
            log_first_n(logging.WARNING, message, name=__name__)
    if recipe.value:
        stages["value"] = Brightness((1 - recipe.value, 1 + recipe.value))
    if recipe.gamma != 1:
        stages["gamma"] = Gamma(recipe.gamma, float(info.max_value))
    if recipe.blur:
        stages["blur"] = Blur(recipe.blur)
    if recipe.noise:
        stages["noise"] = Noise(recipe.noise * np.array(info.std), layout.canvas)
    return stages
