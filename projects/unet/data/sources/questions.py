"""Stops where files pair badly or in two ways. A line is offered only once it has been tried."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...errors import UserError
from ..problems import some
from .description import Description
from .listing import IMAGE, MASK, Listing, below, place_of, read_place, stem_of
from .raw_labels import MaskFile

_MAX_FOLDERS = 8
_MAX_MASK_VALUES = 32

Reader = Callable[[Description], Listing]


@dataclass
class _Answer:
    keys: dict[str, Any]  # For the description
    pairs: frozenset[tuple[str, str]]

    def __str__(self) -> str:
        return "".join(f"\n  {key}: {_as_yaml(value)}" for key, value in self.keys.items())


def _as_yaml(value: str | tuple[str, ...]) -> str:
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w./]+", value) else json.dumps(value, ensure_ascii=False)
    items = ", ".join(map(_as_yaml, value))
    return items if len(value) == 1 else f"[{items}]"


def ask_about_pairs(listing: Listing, description: Description, read: Reader) -> None:
    """Raise the question that other keys would settle. `read` lists the files under such keys."""
    pairs = _pairs(listing)
    in_trouble = not pairs or any(problems.errors for problems in listing.problems.values())
    overlooked = _overlooked_masks(listing, description)
    if not in_trouble and 4 * len(listing.unused + overlooked) < len(pairs):
        return
    images = sorted(set(listing.images) - set(overlooked))
    label_files = listing.label_files + overlooked
    folders = _label_folders(images, label_files)
    found = {}
    for folder in folders:
        if answer := _answer(description, read, images, below(label_files, folder), folder):
            found[folder] = answer
    _refuse_folder_per_class(description, found, folders, pairs)

    most = max((len(answer.pairs) for answer in found.values()), default=0)
    distinct = {a.pairs: a for a in reversed(found.values()) if 2 * len(a.pairs) >= most}
    answers = [] if description.masks else sorted(distinct.values(), key=str)
    if len(answers) > 1:
        several = any(len(answer.keys) > 1 for answer in answers)
        raise UserError(
            f"{description.root}: holds labels for the same images in {len(answers)} folders. Add "
            f"one of these {'groups of ' * several}lines to {description.where}:"
            + ("\nor" * several).join(map(str, answers))
        )
    if in_trouble:
        by_suffix = _answer(description, read, images, listing.label_files, "")
        for answer in filter(None, [by_suffix, *answers]):
            if answer.keys and len(answer.pairs) > len(pairs):
                raise UserError(
                    f"{description.root}: {len(pairs)} image(s) pair with labels as they are. "
                    f"For {len(answer.pairs)}, add this to {description.where}:{answer}"
                )


def _pairs(listing: Listing) -> frozenset[tuple[str, str]]:
    return frozenset((s.name, s.labels.path) for s in listing.samples if s.labels.path)


def _overlooked_masks(listing: Listing, description: Description) -> list[str]:
    """The "images" of folders in which none has labels, and whose first ones look like masks."""
    folders = defaultdict(list)
    labelled = {name.rpartition("/")[0] for name, _ in _pairs(listing)}
    for sample in [] if description.masks or not labelled else listing.unlabelled:
        folder = sample.name.rpartition("/")[0]
        if folder not in labelled and read_place(folder).role != IMAGE:
            folders[folder].append(sample.name)
    largest = sorted(folders.values(), key=len, reverse=True)[:_MAX_FOLDERS]
    return [n for names in largest if _is_mask(f"{description.root}/{names[0]}") for n in names]


def _is_mask(path: str) -> bool:
    try:
        return len(MaskFile(path).read(1, 1).values) <= _MAX_MASK_VALUES
    except UserError:
        return False


def _label_folders(images: list[str], label_files: list[str]) -> dict[str, bool]:
    """Names that `masks:` could take, and whether each lies within another folder of labels."""
    shared = {part for name in images for part in name.split("/")[:-1]}
    counts: Counter[str] = Counter()
    nested = {}
    for name in label_files:
        *parts, _ = name.split("/")
        for depth, part in enumerate(parts):
            if part not in shared and not read_place(part).split:
                counts[part] += 1
                within = read_place("/".join(parts[:depth])).role == MASK
                nested[part] = within and read_place(part).role != MASK
    return {folder: nested[folder] for folder, _ in counts.most_common(_MAX_FOLDERS)}


def _refuse_folder_per_class(
    description: Description, found: dict[str, _Answer], nested: dict[str, bool], pairs: frozenset
) -> None:
    unread = {a.pairs: f for f, a in found.items() if nested[f] and not a.pairs <= pairs}
    if len(unread) > 1:
        raise UserError(
            f"{description.root}: its masks lie in the subfolders {some(sorted(unread.values()))}. "
            "A mask for each class is not read: merge each image's masks into one of class ids. "
            f"If the subfolders are alternatives, name one under `masks:` in {description.where}"
        )


def _answer(
    description: Description, read: Reader, images: list[str], label_files: list[str], folder: str
) -> _Answer | None:
    """The fewest keys under which the most of these label files pair, training's among them."""
    choices: list[dict[str, Any]] = [{"masks": folder} if folder else {}]
    for key, names in (("image_suffix", images), ("mask_suffix", label_files)):
        if (suffixes := _shared_suffixes(names, description)) and not getattr(description, key):
            choices = [keys | more for keys in choices for more in ({}, {key: suffixes})]
    has_training = any(place_of(name, description).split == "train" for name in images)
    answers = []
    for keys in choices:
        listing = read(replace(description, **keys))
        trains = not has_training or any(sample.split == "train" for sample in listing.samples)
        if trains and _pairs(listing) and not any(p.errors for p in listing.problems.values()):
            answers.append(_Answer(keys, _pairs(listing)))
    return max(answers, key=lambda answer: len(answer.pairs), default=None)


def _shared_suffixes(names: list[str], description: Description) -> tuple[str, ...]:
    """The words in which all of a split's names end, for each split; none if one lacks them."""
    stems = defaultdict(list)
    for name in names:
        stems[place_of(name, description).split].append(stem_of(name)[::-1])
    suffixes = []
    for backwards in stems.values():
        common = os.path.commonprefix(backwards)[::-1]
        words = r"[_\-. ].+" if len(backwards) > 1 else r"[_\-. ][^_\-. ]+"
        match = re.search(rf"{words}$", common) or re.search(r"\D+$", common)
        if not match:
            return ()
        suffixes.append(match[0])
    return tuple(dict.fromkeys(suffixes))
