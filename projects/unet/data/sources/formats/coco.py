"""COCO JSON: polygons and both kinds of run-length encoding, decoded by pycocotools."""

import json
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ....errors import UserError
from ....io.files import read_text, reading
from ....io.images import is_image
from ....metadata.labels import clean_label
from ..description import Description
from ..listing import Listing, below, new_sample, read_place, split_name, stem_of
from ..lists import FileFinder
from ..raw_labels import RawLabels
from .canvas import Canvas, Patch


@dataclass(frozen=True, slots=True)
class CocoImage:
    path: str
    image_id: Any
    size: tuple[int | None, int | None]
    regions: list[tuple[str, Any]] = field(repr=False)  # Label and segmentation

    def read(self, height: int, width: int) -> RawLabels:
        with reading(f"{self.path}, image {self.image_id}"):
            size = int(self.size[0] or height), int(self.size[1] or width)
            canvas = Canvas(*size)
            for label, segmentation in self.regions:
                if not segmentation:
                    raise ValueError(f"a `{label}` has a box but no segmentation")
                if isinstance(segmentation, dict):
                    parts = [Patch(_decode(segmentation, *size) > 0, np.s_[:, :])]
                else:
                    polygons = [np.reshape(p, (-1, 2)) for p in segmentation if p]
                    # A stray point or line counts only where it is the whole shape.
                    polygons = [p for p in polygons if len(p) > 2] or polygons
                    parts = [_fill(canvas, points) for points in polygons]
                canvas.add_by_size(label, parts)
        return canvas.labels()


def _decode(runs: dict[str, Any], height: int, width: int) -> np.ndarray:
    from pycocotools import mask as coco

    if list(runs["size"]) != [height, width]:
        raise ValueError(f"a segmentation has size {runs['size']}, unlike its image")
    if not isinstance(runs["counts"], list):
        return coco.decode(runs)
    if sum(runs["counts"]) != height * width:
        raise ValueError("a segmentation's counts do not add up to its size")
    return coco.decode(coco.frPyObjects(runs, height, width))


def _fill(canvas: Canvas, points: np.ndarray) -> Patch:
    """P,2 points (x, y) from the image's corner. Only the polygon's own box is rasterised."""
    from pycocotools import mask as coco

    if not np.abs(points).max() < 10 * max(canvas.size):
        raise ValueError("a polygon lies far outside its image")
    patch, shifted = canvas.blank(points)
    if len(points) > 2 and patch.inside.size:  # pycocotools would take two points for a box.
        runs = coco.frPyObjects([shifted.ravel().tolist()], *patch.inside.shape)
        patch.inside[:] = coco.decode(runs[0])
    # A polygon too thin to hold a pixel's centre would vanish.
    return patch if patch.area else canvas.outlined_polygon(points)


def _annotation_files(description: Description, files: list[str]) -> dict[str, str]:
    """File -> split."""
    declared = {
        entry: split_name(split)
        for split, entries in description.splits.items()
        for entry in entries
        if entry.lower().endswith(".json")
    }
    if declared or description.masks.lower().endswith(".json"):
        return declared or {description.masks: ""}
    found = [name for name in below(files, description.masks) if name.lower().endswith(".json")]
    found = [name for name in found if stem_of(name).startswith("instances_")] or found
    return {name: read_place(name.rpartition(".")[0]).split for name in found}


def read(description: Description, files: list[str]) -> Listing:
    listing = Listing("COCO JSON")
    pictures = [name for name in below(files, description.images) if is_image(name)]
    finder = FileFinder(pictures)
    used: dict[tuple[str, str], str] = {}
    splits = _annotation_files(description, files)
    for name, split in sorted(splits.items(), key=lambda entry: entry[1] != "train"):
        path = f"{description.root}/{name}"
        with listing.of(split).collect(), reading(path):
            content = json.loads(read_text(path))
            if not isinstance(content, dict) or "annotations" not in content:
                listing.of(split).warnings.append(f"{path}: holds no annotations, and is left out")
                continue
            named = ((c["id"], clean_label(c["name"])) for c in content["categories"])
            categories = dict(sorted(named))
            headings = _headings(content)
            classes = [label for key, label in categories.items() if key not in headings]
            listing.legend.names = list(dict.fromkeys([*listing.legend.names, *classes]))
            regions = _regions(path, content, categories)
            for image in content["images"]:
                written, folder = image["file_name"], name.rpartition("/")[0]
                found = finder.find(written, split)
                if len(found) > 1:
                    found = finder.find(f"{folder}/{written}", split) or found
                if len(found) != 1:
                    fault = f"could be {' or '.join(found)}" if found else "was not found"
                    listing.of(split).errors.append(f"{path}: its image `{written}` {fault}")
                    continue
                size = image.get("height"), image.get("width")
                labels = CocoImage(path, image["id"], size, regions[image["id"]])
                sample = new_sample(description, found[0], labels)
                sample = replace(sample, split=split or sample.split)
                if (key := (sample.split, sample.name)) in used:
                    raise _annotated_twice(description, written, used[key], name)
                used[key] = name
                listing.samples.append(sample)
    names = {name for _, name in used}
    listing.unlabelled = [new_sample(description, name) for name in pictures if name not in names]
    return listing


def _annotated_twice(description: Description, image: str, first: str, second: str) -> UserError:
    if first == second:
        return UserError(f"{description.root}/{first}: lists `{image}` twice; remove one entry")
    return UserError(
        f"{description.root}/{second}: `{image}` is annotated twice, here and in {first}. Remove "
        f"one file, or name each split's files under `splits:` in {description.where}"
    )


def _headings(content: dict) -> set[Any]:
    """The ids of categories that only stand over others, as Roboflow's category 0 does."""
    categories = content["categories"]
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    used = {annotation["category_id"] for annotation in content["annotations"]}
    return {c["id"] for c in categories if c["name"] in parents} - used


def _regions(path: str, content: dict, categories: dict[Any, str]) -> dict[Any, list]:
    ids = {image["id"] for image in content["images"]}
    if len(ids) < len(content["images"]):
        raise UserError(f"{path}: two images have the same id")
    regions = defaultdict(list)
    for annotation in content["annotations"]:
        for key, known in (("category_id", categories), ("image_id", ids)):
            if annotation[key] not in known:
                raise UserError(f"{path}: an annotation has the unknown {key} {annotation[key]!r}")
        region = categories[annotation["category_id"]], annotation.get("segmentation")
        regions[annotation["image_id"]].append(region)
    return regions
