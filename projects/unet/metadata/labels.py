"""Classes' names and colours, and how stored labels become class ids."""

import colorsys
import functools
import hashlib
import unicodedata
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

MAX_CLASSES = 4096
VOID, UNKNOWN = -1, -2  # In place of a class id: not labelled; of no class, which is an error
NO_DATA = 2**62  # Among a mask's values: its pixels that are not valid, which are always void
NAN = -(2**62)  # Among a mask's values: NaN, which is void unless a description says otherwise
BACKGROUND = "background"
OTHER = "other"  # In a description: every key that it does not list
USUAL_VOID = (255, 65535)

Color = tuple[int, int, int]


def pack_color(color: Any) -> int:
    red, green, blue = color
    return int(red) << 16 | int(green) << 8 | int(blue)


def unpack_color(packed: int) -> Color:
    return packed >> 16, packed >> 8 & 255, packed & 255


def hex_color(packed: int) -> str:
    return f"#{packed:06x}"


def key_text(key: int, kind: str) -> str:
    """A mask's value or colour, as a description gives it."""
    return hex_color(key) if kind == "color" else "nan" if key == NAN else str(key)


def default_color(class_id: int) -> Color:
    """Black for class 0, then hues that stay far apart."""
    value = (1.0, 0.75)[class_id // 8 % 2] if class_id else 0.0
    red, green, blue = colorsys.hsv_to_rgb((class_id - 1) * 0.381966 % 1, 0.85, value)
    return round(red * 255), round(green * 255), round(blue * 255)


def clean_label(label: object) -> str:
    """A label as it looks, whatever spaces and accents the keyboard made."""
    if not isinstance(label, str | int) or not str(label).strip():
        raise ValueError("a label is empty")
    return " ".join(unicodedata.normalize("NFC", str(label)).split())


def plain_name(label: str) -> str:
    """One spelling for the tools' `_background_`, `Background` and `background`."""
    if label.strip("_ ").lower() == BACKGROUND:
        return BACKGROUND
    return clean_label(label) if label.strip() else label


@functools.lru_cache(maxsize=MAX_CLASSES)
def name_key(label: str) -> int:
    """A stable number for a label, so that names and mask values go through the same arrays."""
    return int.from_bytes(hashlib.sha256(plain_name(label).encode()).digest()[:7], "big")


@dataclass(frozen=True)
class LabelReading:
    """How what the label files hold becomes class ids."""

    # What the table's keys are. index: mask values. color: packed RGB. names: shapes' labels.
    # binary: 0 for the background and 1 for the foreground. folders: the folders' names.
    kind: str = "index"
    table: dict[Any, int] = field(default_factory=dict)  # -> class id, or VOID
    other: int = UNKNOWN  # What every other key becomes
    background: int = 0  # The class of an image that has no label file
    threshold: int = 0  # binary and folders: the lowest value of the foreground
    soft: bool = False  # binary and folders: values between the two ends are expected
    named: bool = False  # The classes' names are the user's, not made up
    legend: str = ""  # Digest of the declarations that this was decided from
    top: int = 0  # binary: the foreground's own value, if that is not white
    no_data: list[int] = field(default_factory=list)  # binary and folders: values that are void

    @functools.cached_property
    def _sorted_table(self) -> np.ndarray:
        key = name_key if self.kind in ("names", "folders") else int
        rows = sorted((key(k), class_id) for k, class_id in self.table.items())
        return np.array(rows, np.int64).reshape(-1, 2).T

    def classify(self, values: np.ndarray, colors: np.ndarray, folders: Any) -> np.ndarray:
        """Class ids, VOID or UNKNOWN for N mask values, their colours and their folders' keys."""
        keys = colors if self.kind == "color" else values
        if self.threshold:
            keys = values >= self.threshold
            if self.kind == "folders":
                keys = np.where(keys, folders, name_key(BACKGROUND))
        known, ids = self._sorted_table
        at = np.searchsorted(known, keys).clip(max=len(known) - 1)
        found = np.where(known[at] == keys, ids[at], self.other)
        if self.threshold and not self.soft:
            found[(values != 0) & (values != self.threshold)] = UNKNOWN
        found[np.isin(values, [NO_DATA, *self.no_data])] = VOID
        return found


def label_values(reading: LabelReading, num_classes: int) -> list[int]:
    """What a mask holds for each class, so that it reads back among the data's own masks."""
    own: dict[int, int] = {}
    if reading.kind == "binary":
        top = reading.top or 2 * reading.threshold - 1
        own = {class_id: top * marked for marked, class_id in reading.table.items()}
    elif reading.kind == "index":
        own = {i: key for key, i in reversed(reading.table.items()) if i >= 0 and 0 <= key <= 65535}
    taken = set(own.values())
    for class_id in range(num_classes):
        if class_id not in own:
            own[class_id] = next(value for value in count(class_id) if value not in taken)
            taken.add(own[class_id])
    return [own[class_id] for class_id in range(num_classes)]
