"""A guard for loaders that a user builds from Detectron2's own parts."""

import logging
from collections.abc import Sequence
from typing import Any

from detectron2.data import DatasetMapper, MapDataset

from ..data.dataset import Dataset
from ..errors import UserError
from ..loading.mapper import UnetDatasetMapper

logger = logging.getLogger(__name__)


def check_stock_loader(loader: Any, datasets: Sequence[Dataset], scale_factor: float) -> None:
    """The stock mapper takes a mask's brightness for its ids, and clips deep images to 8 bits."""
    mapper = _find_mapper(loader)
    for dataset in datasets:
        plain = dataset.readable_by_stock_mapper and dataset.info.image.dtype == "uint8"
        if (plain and scale_factor == 1) or isinstance(mapper, UnetDatasetMapper):
            continue
        problem = f"{dataset.name} is not stored as 8-bit images with masks of plain class ids"
        problem = "INPUT.SCALE_FACTOR resizes the data" if plain else problem
        if type(mapper) is DatasetMapper:
            raise UserError(
                f"{problem}, so Detectron2's DatasetMapper would misread it. Give the loader "
                "mapper=UnetDatasetMapper(cfg, augmentations=[...]), which takes the same list."
            )
        logger.warning("%s. Your loader must read it as UnetDatasetMapper does.", problem)


def _find_mapper(loader: Any) -> Any:
    while loader is not None and not isinstance(loader, MapDataset):
        loader = getattr(loader, "dataset", None)
    return None if loader is None else loader._map_func._obj
