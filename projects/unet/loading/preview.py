import contextlib

import numpy as np
from torch import Tensor

from ..augment.recipe import Recipe
from ..data.dataset import Dataset
from .loader import TrainLoader
from .mapper import UnetDatasetMapper

_LARGEST_SIDE = 256


def preview_crops(dataset: Dataset, count: int) -> tuple[Tensor, Tensor]:
    """Typical augmented crops to look at: float N,C,H,W raw pixels, and N,H,W targets."""
    side = min(int(np.median(dataset.sizes.min(1))), _LARGEST_SIDE)
    recipe = Recipe(
        crop_size=(side, side),
        rare_class_share=0.5,
        scale=(0.7, 1.4),
        rotate=15.0,
        brightness=(0.8, 1.2),
        contrast=(0.8, 1.2),
    )
    mapper = UnetDatasetMapper(dataset=dataset, recipe=recipe)
    loader = TrainLoader(mapper, total_batch_size=count, pin_memory=False)
    with contextlib.closing(loader.batches(0)) as batches:
        return loader.augment(next(batches))
