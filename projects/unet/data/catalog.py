"""Enters opened data sets in Detectron2's catalogs, for users' code."""

from detectron2.data import DatasetCatalog, MetadataCatalog

from .dataset import Data, Dataset
from .sources.registered import FROM_DATA, OpenedRecords, is_registered

_OPENED = "unet_dataset"  # The metadata key of the opened data set


def enter_in_catalogs(data: Data) -> None:
    """What a user has registered, records or metadata, stays as it is."""
    for dataset in filter(None, [*data.train_parts, *data.test, data.train]):
        if not is_registered(dataset.name):
            DatasetCatalog[dataset.name] = OpenedRecords(dataset)
        metadata = MetadataCatalog.get(dataset.name)
        for key in [*metadata.get(FROM_DATA, []), FROM_DATA]:
            vars(metadata).pop(key, None)
        found = {
            "stuff_classes": list(dataset.info.class_names),
            "stuff_colors": list(dataset.info.class_colors),
            "ignore_label": dataset.info.ignore_value,
            "evaluator_type": "sem_seg",
            _OPENED: dataset,
        }
        added = {key: value for key, value in found.items() if key not in vars(metadata)}
        metadata.set(**added, **{FROM_DATA: list(added)})


def find_opened(name: str) -> Dataset | None:
    """For callers that follow Detectron2, and so have only a name."""
    return MetadataCatalog.get(name).get(_OPENED) if name in MetadataCatalog else None
