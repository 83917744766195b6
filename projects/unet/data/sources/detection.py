"""Finds a folder's images, labels and splits."""

import re
from collections import defaultdict
from dataclasses import fields, replace
from functools import partial
from typing import Any

from ...errors import UserError
from ...io.files import list_files
from ...io.images import is_image
from ..problems import Problems, some
from .description import Description, Legend
from .formats import READERS, likely_formats
from .formats.derived import ResizedLabels
from .formats.ultralytics import DataYaml
from .listing import Listing, below, place_of, split_name
from .lists import apply_lists
from .questions import ask_about_pairs


def list_samples(description: Description) -> Listing:
    if description.format not in ("", *READERS):
        raise UserError(f"{description.where}: `format`: expected {' or '.join(READERS)}")
    files = list_files(description.root)
    for key in ("images", "masks"):
        folder = getattr(description, key)
        if folder and folder not in files and not below(files, folder):
            raise UserError(
                f"{description.root / folder}: `{key}` must be a folder of files below the root"
            )

    listing = _choose_listing(description, files)
    listing.samples.sort(key=lambda sample: sample.name)
    _check_declared_splits(listing, description, files)
    if description.resize_masks:
        listing.samples = [replace(s, labels=ResizedLabels(s.labels)) for s in listing.samples]
    given: dict[str, Any] = {f.name: getattr(description.legend, f.name) for f in fields(Legend)}
    if given["names"]:
        listing.legend = Legend()
    given["void"] = listing.legend.void + given["void"]
    given = {key: value for key, value in given.items() if value or value is False}
    listing.legend = replace(listing.legend, **given)
    return listing


def _choose_listing(description: Description, files: list[str]) -> Listing:
    """The listing in the one format that the folder's labels have."""
    nnunet = _nnunet_warnings(description, files)
    data_yaml = DataYaml(description, files)
    likely = likely_formats(description, files)
    yaml_for_masks = data_yaml.has_names and (data_yaml.has_masks or "yolo" not in likely)
    formats = [description.format] if description.format else likely
    # A data.yaml given by name arrives as `yolo`, with no description file.
    if yaml_for_masks and not (description.format and description.file):
        formats = ["masks"] if data_yaml.has_masks else list(dict.fromkeys(["masks", *formats]))

    described = dict.fromkeys(formats, description)
    if "yolo" in formats:
        described["yolo"] = data_yaml.with_splits(description)
    if "masks" in formats and yaml_for_masks:
        masks = description.masks or data_yaml.masks_dir
        if not below(files, masks):
            raise UserError(f"{data_yaml.path}: its `masks_dir`, {masks}, is missing or empty")
        described["masks"] = replace(data_yaml.with_splits(description), masks=masks)
    listings = {name: _read(name, files, described[name]) for name in formats}
    usable = [name for name in formats if listings[name].samples]
    if len(usable) > 1:
        raise UserError(
            f"{description.root}: holds labels in more than one format. Add one of these lines to "
            f"{description.where}:\n" + "\n".join(f"  format: {name}" for name in usable)
        )
    for name in usable or formats:
        if listings[name].label_files:
            ask_about_pairs(listings[name], described[name], partial(_read, name, files))
    if not usable:
        _refuse_unpaired(list(listings.values()), description, files)

    name, listing = usable[0], listings[usable[0]]
    lacks_legend = not description.legend.names and (data_yaml.has_masks or not listing.legend)
    if name == "masks" and yaml_for_masks and lacks_legend:
        listing.legend = data_yaml.mask_legend()
    listing.of("").warnings += nnunet
    _report_left_out(listing, described[name], files)
    return listing


def _nnunet_warnings(description: Description, files: list[str]) -> list[str]:
    """Refuses nnU-Net's layout, unless the description picks one channel of it."""
    channels = [f for f in files if re.search(r"(^|/)imagesTr/[^/]+_\d{4}\.[^/]+$", f)]
    if not channels or not below(files, "labelsTr"):
        return []
    fault = f"{description.root}: is in nnU-Net's layout, whose channel files and dataset.json"
    if not description.image_suffix:
        raise UserError(
            f"{fault} are not read. Save each case as one image in images/, and its mask under the "
            "same name in masks/; give the labels under `classes:`, and `ignore` under `void:`"
        )
    return [f"{fault} are not read: only one channel is used, and `ignore` needs `void:`"]


def _refuse_unpaired(listings: list[Listing], description: Description, files: list[str]) -> None:
    for listing in listings:
        for problems in listing.problems.values():
            problems.raise_errors()
    sides = next(((one.images, one.unused) for one in listings if one.images and one.unused), None)
    advice = (
        f"The names of {sides[0][0]} and {sides[1][0]}, for one, do not match: give each image "
        "one label file, of its own name and subfolder"
        if sides
        else "Put them in images/ and masks/ under the same names, or say where they are with "
        f"`images:` and `masks:` (or `mask_suffix:`) in {description.where}"
    )
    raise UserError(
        f"{description.root}: found {sum(map(is_image, files))} image file(s), but none paired "
        f"with labels. {advice}"
    )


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


def _read(name: str, files: list[str], description: Description) -> Listing:
    listing = READERS[name](description, files)
    # YOLO defines an image with no text file as background, unless its whole split has none.
    default = "background" if name == "yolo" else "skip"
    if listing.samples and (description.unlabelled or default) == "background":
        labelled = {sample.split for sample in listing.samples}
        listing.samples += [s for s in listing.unlabelled if s.split in labelled]
        listing.unlabelled = [s for s in listing.unlabelled if s.split not in labelled]
    apply_lists(listing, description, files)
    return listing


def _report_left_out(listing: Listing, description: Description, files: list[str]) -> None:
    labelled = {sample.split for sample in listing.samples}
    # Where label files are left over too, an image's labels may only be misnamed.
    advice = "" if listing.unused else " (`unlabelled: background` uses it)"
    lost = defaultdict(list)
    for sample in listing.unlabelled:
        if sample.split not in labelled:
            lost[sample.split].append(sample.image)
        elif not description.unlabelled:
            warning = f"{sample.image}: has no labels, and is left out{advice}"
            listing.of(sample.split).warnings.append(warning)

    used = {path for sample in listing.samples for path in (sample.image, sample.labels.path)}
    announced = {"", *labelled, *lost}
    for name in filter(is_image, files):  # Such as those that a suffix passes over
        split, path = place_of(name, description).split, f"{description.root}/{name}"
        if split not in announced and path not in used:
            lost[split].append(path)
    # No run opens a split that has no samples, so its findings are told with the others'.
    for split in sorted({*lost, *listing.problems} - labelled):
        found = listing.of(split) if split else Problems()
        images = [f"{some(lost[split], 3)}: no labels"] if lost[split] else []
        for cause in (found.errors + images + found.warnings)[:1]:
            note = f"The split `{split}` is left out. {cause}"
            listing.of("").warnings.append(note if split else f"{cause}, and so left out")
