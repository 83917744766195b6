"""YOLO polygons: one text file an image, with a class and normalised points a line."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np

from ...errors import UserError
from ..description import Description, Legend, as_list, read_text, read_yaml
from ..images import is_image
from ..masks import RawLabels
from .canvas import Canvas
from .coco import fill_polygon
from .legends import read_legend
from .listing import IMAGE, MASK, ROLES, Listing, below, place_of, stem_of
from .lists import LIST_SUFFIXES
from .pairing import pair

_SLACK = 0.1  # Tools let points stray a little outside the image.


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
            fill_polygon(canvas, label, points * (width, height), height, width)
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


def _settings(description: Description, files: list[str]) -> dict:
    """The content of YOLO's own data.yaml, under any name."""
    paths = [description.root / f for f in files if "/" not in f and f.endswith((".yaml", ".yml"))]
    return next((content for content in map(read_yaml, paths) if "names" in content), {})


def with_declared_splits(description: Description, files: list[str]) -> Description:
    """Take the splits of data.yaml, whose paths are often another machine's."""
    settings, splits = _settings(description, files), {}
    for split in ("train", "val", "test"):
        for entry in filter(None, as_list(settings.get(split))):
            parts = PurePosixPath(str(entry).replace("\\", "/")).parts
            if parts[-1].endswith(LIST_SUFFIXES):
                found = [f for f in files if f.rpartition("/")[2] == parts[-1]][:1]
            else:
                found = [part for part in parts if ROLES.get(part.lower()) != IMAGE][-1:]
            splits.update({name: split for name in found if name not in splits})
    by_split = {split: [n for n in splits if splits[n] == split] for split in splits.values()}
    return replace(description, splits=description.splits or by_split)


def read(description: Description, files: list[str]) -> Listing:
    declared = _settings(description, files).get("names") or read_legend(description, files).names
    if not declared and not description.legend.keys:
        declared = [name for name in description.legend.names if name != "background"]
    entries = declared.items() if isinstance(declared, dict) else enumerate(as_list(declared))
    try:
        names = dict(sorted((int(index), str(name)) for index, name in entries))
    except ValueError as error:
        raise UserError(f"{description.root}: YOLO's `names` must map numbers to names") from error

    listing = Listing("YOLO polygons", legend=Legend(names=list(dict.fromkeys(names.values()))))
    images = [f for f in below(files, description.images) if is_image(f)]
    stems = set(map(stem_of, images))
    texts = [
        f
        for f in below(files, description.masks)
        if f.lower().endswith(".txt")
        and (stem_of(f) in stems or place_of(f, description).role == MASK)
        and (stem_of(f) in stems or stem_of(f) != "classes")
    ]
    pair(listing, description, images, texts, lambda path: YoloFile(path, names))
    return listing
