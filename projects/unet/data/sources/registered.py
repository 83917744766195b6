"""Data sets that users have registered in Detectron2's catalogs."""

import os
from dataclasses import dataclass
from typing import Any

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.file_io import PathManager

from ...errors import UserError
from .description import Legend, parse_color
from .listing import Listing, Sample
from .raw_labels import MaskFile

FROM_DATA = "unet_filled"  # The metadata keys that came from the data, not from the user
_FILE_KEYS = "file_name", "sem_seg_file_name"


@dataclass(eq=False)
class OpenedRecords:
    """A catalog entry made by this project."""

    dataset: Any

    def __call__(self) -> list[dict]:
        return [dict(record) for record in self.dataset.records]


def is_registered(name: str) -> bool:
    """By a user, not by opening it here."""
    return name in DatasetCatalog and not isinstance(DatasetCatalog[name], OpenedRecords)


def list_registered(name: str) -> Listing:
    metadata = MetadataCatalog.get(name).as_dict()
    for key in metadata.get(FROM_DATA, []):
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
        if missing := [key for key in _FILE_KEYS if not record.get(key)]:
            raise UserError(f"{name}: record {index} has no `{missing[0]}`")
        local = (PathManager.get_local_path(str(record[key])) for key in _FILE_KEYS)
        image, mask = map(os.path.abspath, local)
        listing.samples.append(Sample(image, MaskFile(mask), image, record=record))
    if not listing.samples:
        raise UserError(f"{name}: is registered, but holds no images")
    return listing
