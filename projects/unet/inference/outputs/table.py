"""The table of areas."""

import csv
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from .record import Entry, is_inside

_COLUMNS = [
    "image",
    "mask",
    "class_id",
    "class",
    "pixels",
    "share",
    "regions",
    "mask_value",
    "status",
]


def write_table(path: Path, images: Iterable[tuple[Entry, str]]) -> None:
    """A row for each class of each entry, which comes with its status."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for entry, status in images:
            total = sum(pixels for _, _, pixels, _ in entry.classes) or 1
            table.writerows(
                [_as_text(entry.image), entry.mask, class_id, _as_text(name), pixels]
                + [f"{pixels / total:.8f}", regions, value, status]
                for class_id, (name, value, pixels, regions) in enumerate(entry.classes)
            )


def read_table(path: Path) -> Iterator[Entry]:
    """An entry without files for each image, as far as the table can still be read."""
    with (
        suppress(OSError, csv.Error, KeyError, ValueError),
        path.open(newline="", encoding="utf-8-sig", errors="replace") as file,
    ):
        images = groupby(csv.DictReader(file, restval=""), lambda row: (row["image"], row["mask"]))
        for (cell, mask), rows in images:
            image, name = _from_text(cell), os.path.splitext(mask)[0].removeprefix("masks/")
            classes = [
                (_from_text(row["class"]), int(row.get("mask_value", row["class_id"])))
                + (int(row["pixels"]), int(row["regions"]))
                for row in rows
            ]
            if name and mask.startswith("masks/") and is_inside(mask):
                yield Entry(name, image, os.path.realpath(image), mask=mask, classes=classes)


def _as_text(cell: str) -> str:
    """Stop a spreadsheet from reading the cell as a formula."""
    formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell


def _from_text(cell: str) -> str:
    return cell[1:] if _as_text(cell[1:]) == cell else cell
