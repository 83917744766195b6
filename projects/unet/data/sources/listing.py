"""What every layout reader returns, and the words that folders are usually named with."""

import functools
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from ...io.files import reading
from ...io.images import is_image
from ..problems import Problems
from .description import Description, Legend
from .raw_labels import Labels, NoLabels

IMAGE, MASK = "image", "mask"
_IMAGE_WORDS = "image images img imgs jpegimages leftimg8bit input inputs frames photos rgb raw sat"
_MASK_WORDS = (
    "mask masks label labels lbl annot annots annotation annotations ann anns anno gt gts gtfine "
    "groundtruth truth seg segs segmentation segmentations target targets trimaps manual"
)
ROLES = dict.fromkeys(_IMAGE_WORDS.split(), IMAGE) | dict.fromkeys(_MASK_WORDS.split(), MASK)
_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = ("", "dir", "ground", "data", "set", "list")
_WORD = re.compile(rf"({'|'.join(_SPLITS)})?(\d*|{'|'.join(ROLES)})")
_MASK_IMAGES = re.compile(r"(mask|label)[\s_.-](image|img)")
_PEEK_BYTES = 2**16


@dataclass(slots=True)
class Sample:
    image: str  # Path
    labels: Labels
    name: str  # The image's path below the root
    split: str = ""
    folder: str = ""  # Its path without words like `images` and `train`; may name its class
    record: dict | None = None  # A registered data set's own dict


@dataclass
class Listing:
    layout: str
    samples: list[Sample] = field(default_factory=list)
    legend: Legend = field(default_factory=Legend)
    unlabelled: list[Sample] = field(default_factory=list)  # Images that lack labels
    problems: dict[str, Problems] = field(default_factory=dict)  # By split; "" is about all of them
    # Of formats that pair by name: the files of each side, and the label files left over
    images: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def of(self, split: str) -> Problems:
        return self.problems.setdefault(split, Problems())


@dataclass(frozen=True)
class Place:
    """What a folder's path says about the files in it."""

    role: str  # IMAGE, MASK or ""
    split: str
    rest: str  # The path without the words for those two


def fold(text: str) -> str:
    """One spelling of a name, whatever its case or the system that wrote it."""
    return unicodedata.normalize("NFC", text).casefold()


def split_name(word: str) -> str:
    return _SPLITS.get(word.lower(), word)


def stem_of(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def suffix_of(name: str, suffixes: tuple[str, ...]) -> str:
    """The longest that the name ends in. It may hold the extension: `_a`, `_a.png` or `.png`."""
    texts = fold(name), fold(stem_of(name))
    found = [s for s in suffixes if any(text.endswith(fold(s)) for text in texts)]
    return max(found, key=len, default="")


def peek(path: Path) -> bytes:
    with reading(path), open(path, "rb") as file:
        return file.read(_PEEK_BYTES)


def place_of(name: str, description: Description) -> Place:
    """The place of a file's folder: `images/train/a`, `train_images/a` and so on are alike."""
    declared = [(e.strip("/"), split) for split, es in description.splits.items() for e in es]
    return read_place(name.rpartition("/")[0], tuple(declared))


@functools.lru_cache(maxsize=4096)
def read_place(folder: str, declared: tuple[tuple[str, str], ...] = ()) -> Place:
    role, split, rest = "", "", []
    for part in folder.split("/"):
        left = []
        for word in re.split(r"[\s_.-]+", part):
            match = _WORD.fullmatch(word.lower())
            if match and (match[1] or match[2] in ROLES):
                role, split = ROLES.get(match[2], role), _SPLITS.get(match[1], split)
                left.append(match[2] if match[2].isdecimal() else "")
            else:
                left.append(word)
        role = MASK if _MASK_IMAGES.search(part.lower()) else role
        kept = [word for word in left if word.lower() not in _FILLERS]
        rest.append("_".join(kept) if "" in left else part)
    for entry, name in reversed(declared):
        if f"/{entry}/" in f"/{folder}/":
            split = name
    return Place(role, split_name(split), "/".join(filter(None, rest)))


def below(files: list[str], folder: str) -> list[str]:
    """The files in that folder of the root, or else in all of that name: `train/X`, `val/X`."""
    prefix = _as_prefix(folder)
    found = [name for name in files if name.startswith(prefix)]
    return found or [name for name in files if f"/{prefix}" in name]


def images_of_shapes(description: Description, files: list[str]) -> list[str]:
    """The image files, less any masks that were exported beside the shapes."""
    images = [f for f in below(files, description.images) if is_image(f)]
    if description.images or description.masks:
        return images
    return [f for f in images if place_of(f, description).role != MASK] or images


def pairing_key(name: str, folder: str, suffixes: tuple[str, ...]) -> tuple[str, str]:
    """The subfolders and the stem that an image and its labels share: no `folder`, no suffix."""
    inner = f"/{name}".replace(f"/{_as_prefix(folder)}", "/", 1)[1:]
    suffix = suffix_of(name, suffixes)
    stem = fold(stem_of(name)).removesuffix(fold(stem_of(suffix) if is_image(suffix) else suffix))
    return fold(read_place(inner.rpartition("/")[0]).rest), stem


def _as_prefix(folder: str) -> str:
    return "" if folder in ("", ".") else folder.removeprefix("./").rstrip("/") + "/"


def new_sample(description: Description, name: str, labels: Labels | None = None) -> Sample:
    place = place_of(name, description)
    return Sample(f"{description.root}/{name}", labels or NoLabels(), name, place.split, place.rest)
