"""The project's DatasetMapper."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data import transforms as T

from ..augment.draws import Draws
from ..augment.layout import resize
from ..augment.recipe import Recipe
from ..data.dataset import Dataset
from ..data.opening import test_dataset, train_dataset
from ..metadata.model_input import model_input, pixel_zoom
from ..metadata.settings import test_size
from .resizing import resize_image
from .stock import StockCutter, apply_stock
from .windows import Cutter, augment_one

logger = logging.getLogger(__name__)


class UnetDatasetMapper(DatasetMapper):
    """Says how a data set's records become samples, for `TrainLoader` or for a stock loader.

    Args:
        dataset: reads the records' files, and knows their channels, mean and ignore value.
        recipe: the augmentation. Outside training only its `min_size[0]`, `max_size` and
            `letterbox` count.
        scale_factor: INPUT.SCALE_FACTOR. Outside training the model applies it.
        augmentations: stock Detectron2 ones, to run in place of the recipe.
    """

    @configurable
    def __init__(
        self,
        is_train: bool = True,
        *,
        dataset: Dataset,
        recipe: Recipe | None = None,
        scale_factor: float = 1.0,
        augmentations: Sequence[T.Augmentation | T.Transform] | None = None,
    ) -> None:
        # Not the stock constructor, which would log that no augmentation is used.
        self.is_train, self.dataset, self.recipe = is_train, dataset, recipe or Recipe()
        self.zooms = dataset.zooms * scale_factor
        self.image_format = "BGR" if dataset.info.image.bgr else "RGB"
        self.augmentations = None if augmentations is None else T.AugmentationList(augmentations)

    @classmethod
    def from_config(
        cls, cfg: CfgNode, is_train: bool = True, dataset: Dataset | None = None
    ) -> dict[str, Any]:
        if is_train:
            return {
                "dataset": dataset or train_dataset(cfg),
                "recipe": Recipe.from_config(cfg),
                "scale_factor": cfg.INPUT.SCALE_FACTOR,
            }
        names = cfg.DATASETS.TEST
        dataset = dataset or (test_dataset(cfg, names[0]) if names else train_dataset(cfg))
        shorter, longer = test_size(cfg)
        recipe = Recipe(min_size=(shorter,), max_size=longer, letterbox=cfg.INPUT.LETTERBOX)
        return {"is_train": False, "dataset": dataset, "recipe": recipe}

    def build_cutter(self) -> Cutter:
        """The batched form of this mapper, which `TrainLoader` runs."""
        if self.augmentations is not None:
            return StockCutter(self.augmentations, self.dataset, self.zooms)
        return Cutter(self.recipe, self.dataset.sizes, self.dataset.info, self.zooms)

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        """A copy of the record with a float C,H,W "image" and, in training, an H,W "sem_seg"."""
        if not self.is_train:
            return self._for_prediction(dataset_dict)
        index = self.dataset.index_of(dataset_dict)
        (image, mask), info, zoom = self.dataset.load(index), self.dataset.info, self.zooms[index]
        seed = np.random.randint(2**31)  # A stock loader seeds this generator in each worker.
        if self.augmentations is None:
            recipe, draws = self._unmixed_recipe, Draws(seed, 0, 1)
            pixels, labels = augment_one(recipe, info, image, mask, draws, zoom)
        else:
            image, mask = apply_stock(self.augmentations, image, mask, info, seed, zoom)
            pixels, labels = _to_tensor(image), torch.from_numpy(mask.astype(np.int64))
        return {**dataset_dict, "image": pixels, "sem_seg": labels}

    def _for_prediction(self, record: dict[str, Any]) -> dict[str, Any]:
        info, path = self.dataset.info, record["file_name"]
        if record in self.dataset:
            index = self.dataset.index_of(record)
            image, zoom = self.dataset.load(index)[0], self.dataset.zooms[index]
        else:
            raster = model_input(path, info)
            image, zoom = raster.pixels, pixel_zoom(raster.pixel_size, info, path)
        height, width = image.shape[:2]
        if self.augmentations is None:
            # With no bars for a letterbox: the stock model could not take them off again.
            sizes = resize(self.recipe, np.array([[height, width]]), self.recipe.min_size[0], zoom)
            image = resize_image(image, *sizes[0].tolist())
        else:
            no_labels = np.zeros((height, width), info.mask_dtype)
            image, _ = apply_stock(self.augmentations, image, no_labels, info, 0, zoom)
        return {**record, "image": _to_tensor(image), "height": height, "width": width}

    @functools.cached_property
    def _unmixed_recipe(self) -> Recipe:
        if self.recipe.mixes:
            logger.warning("CutMix and Mixup are left out: a stock loader maps samples one by one.")
        return replace(self.recipe, cutmix=0.0, mixup=0.0)


def _to_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image.transpose(2, 0, 1).astype(np.float32, order="C"))
