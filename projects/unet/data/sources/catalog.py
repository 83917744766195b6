"""Data sets that users have registered in Detectron2's catalogs."""

import os
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.file_io import PathManager

from ...errors import UserError
from .description import Legend, parse_color
from .listing import Listing, Sample
from .raw_labels import MaskFile

FILLED = "unet_filled"  # The metadata keys that came from the data, not from the user


class OwnRecords:
    """A catalog entry made by this project."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __call__(self) -> list[dict]:
        return [dict(record) for record in self._dataset.records]


def is_users(name: str) -> bool:
    return name in DatasetCatalog and not isinstance(DatasetCatalog[name], OwnRecords)


def list_registered(name: str) -> Listing:
    metadata = MetadataCatalog.get(name).as_dict()
    for key in metadata.get(FILLED, []):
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
