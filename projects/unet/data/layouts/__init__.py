"""Finds a folder's images, labels and splits. Each format is one `read(description, files)`."""

import re
from dataclasses import fields, replace
from typing import Any

from ...errors import UserError
from ..description import Description, Legend
from ..images import is_image, list_files, reading
from ..problems import some
from . import coco, folders, labelme, yolo
from .listing import MASK, Listing, Sample, below, place_of, split_name, stem_of
from .lists import apply_lists

__all__ = ["Listing", "Sample", "list_samples"]

_READERS = {"masks": folders.read, "coco": coco.read, "labelme": labelme.read, "yolo": yolo.read}
_PEEK_BYTES = 2**16


def list_samples(description: Description) -> Listing:
    files = list_files(description.root)
    for key in ("images", "masks"):
        folder = getattr(description, key)
        if folder and folder not in files and not below(files, folder):
            raise UserError(
                f"{description.root / folder}: `{key}` must be a folder of files below the root"
            )

    formats = [description.format] if description.format else _likely_formats(description, files)
    listings = {name: _read(name, description, files) for name in formats}
    usable = [name for name, listing in listings.items() if listing.samples]
    if len(usable) > 1:
        raise UserError(
            f"{description.root}: holds labels in more than one format. Add one of these lines to "
            f"{description.where}:\n" + "\n".join(f"  format: {name}" for name in usable)
        )
    if not usable:
        for listing in listings.values():
            for problems in listing.problems.values():
                problems.raise_errors()
        raise UserError(
            f"{description.root}: found {sum(map(is_image, files))} image file(s), but none paired "
            "with labels. Put them in images/ and masks/ under the same names, or add "
            f"`images: FOLDER` and `masks: FOLDER` (or `mask_suffix:`) to {description.where}"
        )
    listing = listings[usable[0]]
    listing.samples.sort(key=lambda sample: sample.name)
    _check_declared_splits(listing, description, files)
    given: dict[str, Any] = {f.name: getattr(description.legend, f.name) for f in fields(Legend)}
    if given["names"]:
        listing.legend = Legend()
    given = {key: value for key, value in given.items() if value or value is False}
    listing.legend = replace(listing.legend, **given)
    return listing


def _check_declared_splits(listing: Listing, description: Description, files: list[str]) -> None:
    for split, entries in description.splits.items():
        folders = [e.strip("/") for e in entries if not (description.root / e).is_file()]
        exist = all(any(f"/{folder}/" in f"/{name}" for name in files) for folder in folders)
        if not exist or not any(sample.split == split_name(split) for sample in listing.samples):
            listing.of(split_name(split)).raise_errors()
            raise UserError(
                f"{description.where}: `{split}: {some(entries)}` is missing, "
                "or has no labelled image"
            )


def _read(name: str, description: Description, files: list[str]) -> Listing:
    if name == "yolo":
        description = yolo.with_declared_splits(description, files)
    listing = _READERS[name](description, files)
    # YOLO defines an image with no text file as background, unless its whole split has none.
    default = "background" if name == "yolo" else "skip"
    if listing.samples and (description.unlabelled or default) == "background":
        labelled = {sample.split for sample in listing.samples}
        listing.samples += [s for s in listing.unlabelled if s.split in labelled]
        listing.unlabelled = [s for s in listing.unlabelled if s.split not in labelled]
    apply_lists(listing, description, files)
    _report_unlabelled(listing, description)
    return listing


def _report_unlabelled(listing: Listing, description: Description) -> None:
    labelled = {sample.split for sample in listing.samples}
    for split in {sample.split for sample in listing.unlabelled}:
        images = [sample.image for sample in listing.unlabelled if sample.split == split]
        if split not in labelled:
            listing.of("").warnings.append(f"{some(images, 3)}: no labels, and so left out")
        elif not description.unlabelled:
            listing.of(split).warnings += [
                f"{image}: has no labels, and is left out (`unlabelled: background` uses it)"
                for image in images
            ]


def _likely_formats(description: Description, files: list[str]) -> list[str]:
    formats = {"masks"}
    stems = {stem_of(name) for name in files if is_image(name)}
    candidates = below(files, description.masks) or [description.masks]
    jsons = [name for name in candidates if name.lower().endswith(".json")]
    beside = [name for name in jsons if stem_of(name) in stems]
    for name in beside[:3] + sorted(set(jsons) - set(beside))[:20]:
        head = _peek(description, name)
        if b'"shapes"' in head or b'"imageData"' in head:
            formats.add("labelme")
        elif re.search(rb'"(categories|file_name|category_id|segmentation)"', head):
            formats.add("coco")
    texts = [
        name for name in candidates if name.lower().endswith(".txt") and stem_of(name) in stems
    ]
    texts.sort(key=lambda name: place_of(name, description).role != MASK)
    if any(re.search(rb"\d\s+\d*\.\d", _peek(description, name)) for name in texts[:100]):
        formats.add("yolo")
    return [name for name in _READERS if name in formats]


def _peek(description: Description, name: str) -> bytes:
    with reading(description.root / name), open(description.root / name, "rb") as file:
        return file.read(_PEEK_BYTES)
