"""What a model must remember about its data."""

from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from ..io.images import ImageSpec
from .fingerprints import History
from .labels import VOID, Color, LabelReading, unpack_color


@dataclass(frozen=True)
class DataInfo:
    """Decided once from the data, and saved in every checkpoint."""

    image: ImageSpec
    class_names: list[str]
    class_colors: list[Color]
    ignore_value: int
    mean: list[float]  # Of the training split, in raw pixel units and the model's channel order
    std: list[float]
    max_value: float  # Nominal white
    reading: LabelReading = field(default_factory=LabelReading)
    trained_on: list[str] = field(default_factory=list, compare=False)  # The data's folders
    # What predicted masks hold for each class, so that they are valid labels. Empty: the class ids.
    label_values: list[int] = field(default_factory=list)
    exif: bool = True  # Turn images by their orientation tag
    no_data: float | None = None  # Invalid in any image, as `Raster.as_image` takes it
    pixel_size: float | None = None  # In metres, where the training files state it
    # Of 16-bit and float images: the lowest and highest value; the dimmest image's mean and highest
    levels: list[float] | None = None
    # Of a loaded model; None for format 1. A checkpoint holds it beside `to_dict`, as tensors.
    history: History | None = field(default_factory=History, compare=False, repr=False)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def mask_dtype(self) -> np.dtype:
        return np.min_scalar_type(max(self.num_classes - 1, self.ignore_value))

    @property
    def mask_values(self) -> list[int]:
        return self.label_values or list(range(self.num_classes))

    @property
    def mask_colors(self) -> list[Color]:
        """The palette of predicted masks: where labels are colours, those, to be read back."""
        own = {i: key for key, i in reversed(self.reading.table.items())}
        if self.reading.kind != "color" or not self.label_values:
            return self.class_colors
        return [unpack_color(own[i]) if i in own else c for i, c in enumerate(self.class_colors)]

    @property
    def mask_no_data(self) -> int:
        """What predicted masks hold for invalid pixels: the labels' own void, if they have one."""
        taken, reading = set(self.mask_values), self.reading
        void = [key for key, i in reading.table.items() if i == VOID and reading.kind == "index"]
        candidates = chain(void, range(255, -1, -1), range(65535, 255, -1))
        fitting = (v for v in candidates if 0 <= v <= 255 or max(taken) > 255 or len(taken) > 255)
        return next(value for value in fitting if value not in taken and 0 <= value <= 65535)

    def to_dict(self) -> dict[str, Any]:
        """Plain types only, which also survive JSON."""
        plain = asdict(replace(self, history=None))
        del plain["history"]
        plain["class_colors"] = [list(color) for color in self.class_colors]
        plain["reading"]["table"] = [list(row) for row in self.reading.table.items()]
        return plain

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> "DataInfo":
        reading = {**plain["reading"], "table": dict(plain["reading"]["table"])}
        parts = {
            "image": ImageSpec(**plain["image"]),
            "class_colors": [tuple(color) for color in plain["class_colors"]],
            "reading": LabelReading(**reading),
        }
        return cls(**{**plain, **parts})
