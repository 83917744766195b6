"""Pairs images with label files by name, never by order."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

from ...io.images import IMAGE_SUFFIXES
from .description import Description
from .listing import MASK, ROLES, Listing, fold, new_sample, pairing_key, place_of, read_place
from .raw_labels import Labels

_Keys = dict[str, tuple[str, str, str]]  # File -> split, folders, stem
_ROLE = "|".join(ROLES)
_AFFIX = re.compile(
    rf"^(?:{_ROLE})(?:[_\-. ]?(?=\d)|[_\- ]|$)|(?:[_\-. ](?:{_ROLE}|l))+$"
    rf"|[_\- ](?:{_ROLE})(?=[_\- ])"
    rf"|(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"
)


def bare_stem(stem: str) -> str:
    """`a_mask`, `mask_a`, `img_a`, `a.ome` and `a.jpg` (of a.jpg.png) are all `a`."""
    return _AFFIX.sub("", stem.removesuffix(".ome"))


def pair(
    listing: Listing,
    description: Description,
    images: list[str],
    label_files: list[str],
    labels: Callable[[str], Labels],
) -> None:
    """Add the pairs to `listing`, and report what is left over or could pair in two ways."""

    def key(name: str, folder: str, suffixes: tuple[str, ...]) -> tuple[str, str, str]:
        return place_of(name, description).split, *pairing_key(name, folder, suffixes)

    root, listing.images, listing.label_files = description.root, images, label_files
    # The images that are `left`, and the label files that are still `free`
    left = {name: key(name, description.images, description.image_suffix) for name in images}
    free = {name: key(name, description.masks, description.mask_suffix) for name in label_files}
    if _one_folder_each(left, free):
        left, free = ({n: (s, "", t) for n, (s, _, t) in side.items()} for side in (left, free))
    # From strict to loose. The last two are for labels of every split that lie in one folder.
    for ignore_split, spell in ((False, str), (False, bare_stem), (True, str), (True, bare_stem)):
        groups: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for name, (split, rest, stem) in left.items():
            groups["" if ignore_split else split, rest, spell(stem)][0].append(name)
        for name, (split, rest, stem) in free.items():
            groups[split, rest, spell(stem)][1].append(name)
        for its_images, its_labels in groups.values():
            if not its_images or not its_labels:
                continue
            if len(its_images) == len(its_labels) == 1:
                path = f"{root}/{its_labels[0]}"
                listing.samples.append(new_sample(description, its_images[0], labels(path)))
            else:
                listing.of(left[its_images[0]][0]).errors.append(
                    f"{root}/{its_images[0]}: cannot tell what belongs together among "
                    f"{', '.join(its_images + its_labels)}; rename or remove the extra file, or "
                    f"choose by folder or suffix in {description.where}"
                )
            for name in its_images:
                del left[name]
            for name in its_labels:
                del free[name]

    listing.unlabelled += [new_sample(description, name) for name in left]
    listing.unused = list(free)
    for name, (split, _, _) in free.items():
        listing.of(split).warnings.append(f"{root}/{name}: has no image, and is left out")
    _refuse_mismatch(listing, description, left, free)


def _one_folder_each(images: _Keys, label_files: _Keys) -> bool:
    """`scans` goes with `binary_masks`, but `images/day1` does not go with `masks/day2`."""
    if any(len({rest for _, rest, _ in side.values()}) != 1 for side in (images, label_files)):
        return False
    folders = set(next(iter(label_files)).split("/")[:-1]) - set(next(iter(images)).split("/"))
    places = map(read_place, folders)
    return all(p.role == MASK or fold(p.rest) in ("", "json", "jsons") for p in places)


def _refuse_mismatch(
    listing: Listing, description: Description, images: _Keys, label_files: _Keys
) -> None:
    """Where half of a split's label files have no image, its data lies under names that differ."""
    if not listing.samples or description.unlabelled == "skip":
        return
    totals = Counter(place_of(name, description).split for name in listing.label_files)
    for split, total in totals.items():
        strays = [name for name, key in label_files.items() if key[0] == split]
        lone = [name for name, key in images.items() if split in ("", key[0])]
        pairs = total - len(strays)
        are_few = len(strays) < pairs or len(strays) == pairs == 1
        if are_few or (description.unlabelled and len(lone) <= pairs):
            continue
        lone_images = f"{len(lone)} image(s) like {lone[0]} and " if lone else ""
        message = (
            f"{description.root}: {lone_images}{len(strays)} label file(s) like {strays[0]} do not "
            f"pair by name, and only {pairs} do. Rename or remove them, or add their images"
        )
        if pairs and not description.unlabelled:
            message += f". To use the pairs alone, add this to {description.where}:"
            message += "\n  unlabelled: skip"
        listing.of(split).errors.append(message)
