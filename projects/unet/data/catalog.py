"""Enters opened data sets in Detectron2's catalogs, for users' code."""

from detectron2.data import DatasetCatalog, MetadataCatalog

from .dataset import Data, Dataset
from .sources.catalog import FILLED, OwnRecords, is_users

_OPENED = "unet_dataset"  # The metadata key of the opened data set


def enter_in_catalogs(data: Data) -> None:
    for dataset in filter(None, [*data.train_parts, *data.test, data.train]):
        _register(dataset)


def _register(dataset: Dataset) -> None:
    """Make an opened data set known to Detectron2. What its user registered stays as it is."""
    name, info = dataset.name, dataset.info
    if not is_users(name):
        DatasetCatalog[name] = OwnRecords(dataset)
    metadata = MetadataCatalog.get(name)
    for key in [*metadata.get(FILLED, []), FILLED]:
        vars(metadata).pop(key, None)
    found = {
        "stuff_classes": list(info.class_names),
        "stuff_colors": list(info.class_colors),
        "ignore_label": info.ignore_value,
        "evaluator_type": "sem_seg",
        _OPENED: dataset,
    }
    filled = {key: value for key, value in found.items() if key not in vars(metadata)}
    metadata.set(**filled, **{FILLED: list(filled)})


def find_opened(name: str) -> Dataset | None:
    """For callers that follow Detectron2, and so have only a name."""
    return MetadataCatalog.get(name).get(_OPENED) if name in MetadataCatalog else None
