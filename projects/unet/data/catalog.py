"""Reads data sets from Detectron2's catalogs, and enters the opened ones there."""

import os
from typing import TYPE_CHECKING

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.file_io import PathManager

from ..errors import UserError
from .description import Legend, parse_color
from .layouts import Listing, Sample
from .masks import MaskFile

if TYPE_CHECKING:
    from .dataset import Dataset

_OPENED = "unet_dataset"  # The metadata key that gives users' code the opened data set
_FILLED = "unet_filled"  # The metadata keys that came from the data, not from the user


class _Records:
    """A catalog entry made here."""

    def __init__(self, dataset: "Dataset") -> None:
        self._dataset = dataset

    def __call__(self) -> list[dict]:
        return [dict(record) for record in self._dataset.records]


def is_users(name: str) -> bool:
    return name in DatasetCatalog and not isinstance(DatasetCatalog[name], _Records)


def list_registered(name: str) -> Listing:
    metadata = MetadataCatalog.get(name).as_dict()
    for key in metadata.get(_FILLED, []):
        metadata.pop(key, None)
    names = [str(label) for label in metadata.get("stuff_classes", [])]
    colors = (parse_color([int(part) for part in c]) for c in metadata.get("stuff_colors", []))
    ignore = int(metadata.get("ignore_label", 255))
    legend = Legend(
        names=names,
        colors={label: color for label, color in zip(names, colors, strict=False) if color},
        ignore_value=None if ignore == 255 else ignore,
    )
    listing = Listing("DatasetCatalog", legend=legend)
    try:
        records = DatasetCatalog.get(name)
    except OSError as error:
        raise UserError(f"{name}: its files cannot be listed: {error}") from error
    for index, record in enumerate(records):
        missing = [key for key in ("file_name", "sem_seg_file_name") if not record.get(key)]
        if missing:
            raise UserError(f"{name}: record {index} has no `{missing[0]}`")
        image, mask = (
            os.path.abspath(PathManager.get_local_path(str(record[key])))
            for key in ("file_name", "sem_seg_file_name")
        )
        listing.samples.append(Sample(image, MaskFile(mask), image, record=record))
    if not listing.samples:
        raise UserError(f"{name}: is registered, but holds no images")
    return listing


def register(dataset: "Dataset") -> None:
    """Make an opened data set known to Detectron2. What its user registered stays as it is."""
    name, info = dataset.name, dataset.info
    if not is_users(name):
        DatasetCatalog[name] = _Records(dataset)
    metadata = MetadataCatalog.get(name)
    for key in [*metadata.get(_FILLED, []), _FILLED]:
        vars(metadata).pop(key, None)
    found = {
        "stuff_classes": list(info.class_names),
        "stuff_colors": list(info.class_colors),
        "ignore_label": info.ignore_value,
        "evaluator_type": "sem_seg",
        _OPENED: dataset,
    }
    filled = {key: value for key, value in found.items() if key not in vars(metadata)}
    metadata.set(**filled, **{_FILLED: list(filled)})


def find_opened(name: str) -> "Dataset | None":
    """For callers that follow Detectron2, and so have only a name."""
    return MetadataCatalog.get(name).get(_OPENED) if name in MetadataCatalog else None
