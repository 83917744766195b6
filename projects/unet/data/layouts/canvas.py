"""Draws shapes into labels."""

import numpy as np
from PIL import Image, ImageDraw

from ..label_reading import BACKGROUND, name_key
from ..masks import Kind, RawLabels, distinct_values, runs_of
from ..raster import MAX_PIXELS


class Canvas:
    """Shapes with named labels, each covering the earlier ones."""

    def __init__(self, height: int, width: int) -> None:
        if height * width > MAX_PIXELS:
            raise ValueError(f"{width}x{height} is past the limit of {MAX_PIXELS:,} pixels")
        self._image = Image.new("I", (width, height))
        self._names = {BACKGROUND: 0}
        self.draw = ImageDraw.Draw(self._image)

    def ink(self, label: str) -> int:
        return self._names.setdefault(label, len(self._names))

    def paste(self, label: str, region: np.ndarray, x: int = 0, y: int = 0) -> None:
        self._image.paste(self.ink(label), (x, y), Image.fromarray(region != 0))

    def labels(self) -> RawLabels:
        plane = np.asarray(self._image)
        runs, lengths = runs_of(plane)
        inks, codes = distinct_values(runs)
        names = list(self._names)
        values = np.array([name_key(names[ink]) for ink in inks], np.int64)
        shape = plane.shape[0], plane.shape[1]
        return RawLabels(Kind.NAMES, shape, values, values * 0, codes, lengths, names=names)
