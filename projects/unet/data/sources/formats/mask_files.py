"""Masks that are image files: in folders of their own or beside the images; VOC, CVAT, Roboflow."""

import re
from collections import defaultdict
from dataclasses import replace

from ....io.images import is_image
from ..description import Description
from ..legends import read_legend
from ..listing import IMAGE, MASK, ROLES, Listing, below, fold, place_of, stem_of, suffix_of
from ..pairing import bare_stem, pair
from ..raw_labels import Labels, MaskFile
from .derived import JoinedMasks

_MASK_WORD = "|".join(word for word, role in ROLES.items() if role == MASK)
_MASK_STEM = re.compile(rf"^(?:{_MASK_WORD})(?:[_\-. \d]|$)|[_\-. ](?:{_MASK_WORD})$")
_FURTHER_MASK = re.compile(rf"(.*(?:^|[/_\-. ])(?:{_MASK_WORD}))[_\- ]\d+")
_MASK_EXTENSIONS = (".png", ".gif", ".bmp", ".pgm", ".tif", ".tiff")  # The likeliest first


def read(description: Description, files: list[str]) -> Listing:
    listing = Listing("mask files", legend=read_legend(description, files))
    pictures = [name for name in files if is_image(name)]
    voc = {f.partition("SegmentationClass/")[0] for f in pictures if "SegmentationClass/" in f}
    if len(voc) == 1 and not description.masks:
        home = voc.pop()
        images_folder = description.images or home + "JPEGImages"
        description = replace(description, images=images_folder, masks=home + "SegmentationClass")

    images, masks = _sort_out(description, pictures)
    numbered = _numbered_masks(pictures, masks)
    images, masks = ([name for name in side if name not in numbered] for side in (images, masks))
    stems = {bare_stem(fold(stem_of(name))) for name in images if numbered}
    further: dict[str, list[str]] = defaultdict(list)
    for name, first in numbered.items():
        has_own_image = bare_stem(fold(stem_of(name))) in stems  # `a_1`, of `a_mask_1`
        (masks if has_own_image else further[first]).append(name)

    def labels(path: str) -> Labels:
        others = further.get(path.removeprefix(f"{description.root}/"), [])
        paths = path, *(f"{description.root}/{name}" for name in others)
        return JoinedMasks(paths) if others else MaskFile(path)

    pair(listing, description, images, masks, labels)
    return listing


def _numbered_masks(pictures: list[str], masks: list[str]) -> dict[str, str]:
    """`a_mask_1`, `a_mask_2` and so on -> the `a_mask` beside them."""
    firsts = {_split_extension(name)[0]: name for name in masks}
    return {
        name: firsts[match[1]]
        for name in pictures
        if (match := _FURTHER_MASK.fullmatch(_split_extension(name)[0])) and match[1] in firsts
    }


def _split_extension(name: str) -> tuple[str, str]:
    """In lower case, and with `.ome.tif` as one extension."""
    name = fold(name)
    stem = name.rpartition(".")[0].removesuffix(".ome")
    return stem, name[len(stem) :]


def _sort_out(description: Description, pictures: list[str]) -> tuple[list[str], list[str]]:
    """Which files are images, and which are masks."""

    def ending(names: list[str], suffixes: tuple[str, ...]) -> list[str]:
        return [name for name in names if not suffixes or suffix_of(name, suffixes)]

    def ends_as_mask(name: str) -> bool:
        of_mask = suffix_of(name, description.mask_suffix)
        of_image = suffix_of(name, description.image_suffix)
        return bool(of_mask) and not fold(of_image)[1:].endswith(fold(of_mask))  # .ome.tif, .tif

    images = below(pictures, description.images)
    if description.masks and description.masks != description.images:
        masks = below(pictures, description.masks)
    else:
        outside = set(pictures) - set(images) if description.images else pictures
        masks = sorted(name for name in outside if place_of(name, description).role == MASK)
    if not masks or set(images) <= set(masks):  # Side by side
        masks = (
            list(filter(ends_as_mask, images)) if description.mask_suffix else masks_beside(images)
        )
    taken = set(masks)
    images = [name for name in images if name not in taken]
    if description.masks and not description.images:
        roles = {name: place_of(name, description).role for name in images}
        if IMAGE in roles.values():  # Then other folders of labels are those not chosen.
            images = [name for name in images if roles[name] != MASK]
    return ending(images, description.image_suffix), ending(masks, description.mask_suffix)


def masks_beside(pictures: list[str]) -> list[str]:
    """The masks among images: by a word such as `_mask`, or else by their extension."""
    by_word = [f for f in pictures if _MASK_STEM.search(fold(stem_of(f)).removesuffix(".ome"))]
    namesakes = defaultdict(list)
    for name in pictures:
        stem, extension = _split_extension(name)
        namesakes[stem].append(extension)
    shared = [extensions for extensions in namesakes.values() if len(extensions) > 1]
    if len(shared) <= len(by_word):
        return by_word
    extension = next((e for e in _MASK_EXTENSIONS if any(e in both for both in shared)), "")
    return [name for name in pictures if _split_extension(name)[1] == extension]
