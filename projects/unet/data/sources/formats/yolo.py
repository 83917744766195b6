"""YOLO polygons: one text file an image, with a class and normalised points a line."""

from dataclasses import dataclass

import numpy as np

from ....errors import UserError
from ....io.files import read_text
from ..description import Description, Legend
from ..legends import read_legend
from ..listing import MASK, Listing, below, images_of_shapes, place_of, stem_of
from ..pairing import pair
from ..raw_labels import RawLabels
from .canvas import Canvas
from .ultralytics import DataYaml

_SLACK = 0.1  # Tools let points stray a little outside the image.
_ROUNDING = 1e-6  # A pixel's position written with six decimals can fall just short of it.


@dataclass(frozen=True, slots=True)
class YoloFile:
    path: str
    names: dict[int, str]

    def read(self, height: int, width: int) -> RawLabels:
        canvas = Canvas(height, width)
        for number, line in enumerate(read_text(self.path).splitlines(), 1):
            if not line.strip() or line.lstrip().startswith("#"):
                continue
            try:
                label, points = self._parse(line.split())
            except ValueError as error:
                raise UserError(f"{self.path}:{number}: {error}") from error
            corners = (points + _ROUNDING) * (width, height)
            canvas.add_by_size(label, [canvas.outlined_polygon(corners)])
        return canvas.labels()

    def _parse(self, words: list[str]) -> tuple[str, np.ndarray]:
        index, *numbers = map(float, words)
        if len(numbers) < 6 or len(numbers) % 2:
            found = "a box" if len(numbers) == 4 else f"{len(numbers)} numbers"
            raise ValueError(f"expected a class and three or more x y points, not {found}")
        points = np.array(numbers).reshape(-1, 2)
        if not (abs(points - 0.5) <= 0.5 + _SLACK).all():
            raise ValueError("the points must lie between 0 and 1")
        if not index.is_integer() or index < 0 or (self.names and index not in self.names):
            raise ValueError(f"class {words[0]} is not among the data set's names")
        return self.names.get(int(index), str(int(index))), points


def _listed_names(description: Description, files: list[str]) -> dict[int, str]:
    """The names of data that has no data.yaml."""
    legend = read_legend(description, files)
    if legend.keys:
        return {int(key): name for name, keys in legend.keys.items() for key in keys}
    described = [] if description.legend.keys else description.legend.names
    return dict(enumerate(legend.names or [name for name in described if name != "background"]))


def read(description: Description, files: list[str]) -> Listing:
    names = DataYaml(description, files).names() or _listed_names(description, files)
    listing = Listing("YOLO polygons", legend=Legend(names=list(dict.fromkeys(names.values()))))
    images = images_of_shapes(description, files)
    stems = set(map(stem_of, images))
    texts = [f for f in below(files, description.masks) if f.lower().endswith(".txt")]
    texts = [f for f in texts if stem_of(f) in stems or stem_of(f) != "classes"]
    texts = [f for f in texts if stem_of(f) in stems or place_of(f, description).role == MASK]
    pair(listing, description, images, texts, lambda path: YoloFile(path, names))
    return listing
