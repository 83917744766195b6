"""Pairs images with label files by name, never by order."""

import re
from collections import defaultdict
from collections.abc import Callable

from ..description import Description
from ..images import IMAGE_SUFFIXES, is_image
from ..masks import Labels
from .listing import ROLES, Listing, fold, new_sample, place_of, read_place, stem_of

_ROLE = "|".join(ROLES)
_AFFIX = re.compile(
    rf"^(?:{_ROLE})[_\-. ]?(?=\d)|^(?:{_ROLE})[_\- ]|(?:[_\-. ](?:{_ROLE}|l))+$"
    rf"|(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})$"
)


def bare_stem(stem: str) -> str:
    """`a_mask`, `mask_a`, `img_a` and `a.jpg` (of a.jpg.png) are all `a`."""
    return _AFFIX.sub("", stem)


def pair(
    listing: Listing,
    description: Description,
    images: list[str],
    label_files: list[str],
    labels: Callable[[str], Labels],
) -> None:
    """Add the pairs to `listing`, and report what is left over or could pair in two ways."""

    def key(name: str, folder: str, suffix: str) -> tuple[str, str, str]:
        inner = name.removeprefix(folder.removeprefix("./").rstrip("/") + "/")
        rest = read_place(inner.rpartition("/")[0]).rest
        stem = fold(stem_of(name)).removesuffix(
            fold(stem_of(suffix) if is_image(suffix) else suffix)
        )
        return place_of(name, description).split, fold(rest), stem

    root = description.root
    left = {name: key(name, description.images, description.image_suffix) for name in images}
    free = {name: key(name, description.masks, description.mask_suffix) for name in label_files}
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
                    f"add `images:`, `masks:` or `mask_suffix:` to {description.where}"
                )
            for name in its_images:
                del left[name]
            for name in its_labels:
                del free[name]

    listing.unlabelled += [new_sample(description, name) for name in left]
    for name, (split, _, _) in free.items():
        listing.of(split).warnings.append(f"{root}/{name}: has no image, and is left out")
