"""Masks that are image files: in folders of their own or beside the images; VOC, CVAT, Roboflow."""

import re
from collections import defaultdict
from dataclasses import replace

from ..description import Description
from ..images import is_image
from ..masks import MaskFile
from .legends import read_legend
from .listing import IMAGE, MASK, ROLES, Listing, below, fold, has_suffix, place_of, stem_of
from .pairing import pair

_MASK_WORD = "|".join(word for word, role in ROLES.items() if role == MASK)
_MASK_STEM = re.compile(rf"^(?:{_MASK_WORD})(?:[_\-. \d]|$)|[_\-. ](?:{_MASK_WORD})$")
_MASK_EXTENSIONS = (".png", ".gif", ".bmp", ".pgm", ".tif", ".tiff")  # The likeliest first


def read(description: Description, files: list[str]) -> Listing:
    listing = Listing("mask files", legend=read_legend(description, files))
    pictures = [name for name in files if is_image(name)]
    voc = {
        name.partition("SegmentationClass/")[0] for name in pictures if "SegmentationClass/" in name
    }
    if len(voc) == 1 and not description.masks:
        home = voc.pop()
        images_folder = description.images or home + "JPEGImages"
        description = replace(description, images=images_folder, masks=home + "SegmentationClass")

    images, masks = _sort_out(description, pictures)
    pair(listing, description, images, masks, MaskFile)
    return listing


def _sort_out(description: Description, pictures: list[str]) -> tuple[list[str], list[str]]:
    """Which files are images, and which are masks."""

    def ending(names: list[str], suffix: str) -> list[str]:
        return [name for name in names if has_suffix(name, suffix)]

    images = below(pictures, description.images)
    if description.masks and description.masks != description.images:
        masks = below(pictures, description.masks)
    else:
        outside = set(pictures) - set(images) if description.images else pictures
        masks = sorted(name for name in outside if place_of(name, description).role == MASK)
    if not masks or set(images) <= set(masks):  # Side by side
        masks = (
            ending(images, description.mask_suffix) if description.mask_suffix else _beside(images)
        )
    taken = set(masks)
    images = [name for name in images if name not in taken]
    if description.masks and not description.images:
        roles = {name: place_of(name, description).role for name in images}
        if IMAGE in roles.values():  # Then other folders of labels are those not chosen.
            images = [name for name in images if roles[name] != MASK]
    return ending(images, description.image_suffix), ending(masks, description.mask_suffix)


def _beside(pictures: list[str]) -> list[str]:
    """The masks among images: by a word such as `_mask`, or else by their extension."""
    by_word = [name for name in pictures if _MASK_STEM.search(fold(stem_of(name)))]
    namesakes = defaultdict(list)
    for name in pictures:
        stem, _, extension = fold(name).rpartition(".")
        namesakes[stem].append(f".{extension}")
    shared = [extensions for extensions in namesakes.values() if len(extensions) > 1]
    if len(shared) <= len(by_word):
        return by_word
    extension = next((e for e in _MASK_EXTENSIONS if any(e in both for both in shared)), "")
    return [name for name in pictures if extension and name.lower().endswith(extension)]
