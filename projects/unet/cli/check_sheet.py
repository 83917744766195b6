"""The picture of `unet check`: labels over their images, and crops as training sees them."""

from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..data.dataset import Dataset
from ..errors import UserError
from ..inference.outputs.drawing import overlay, palette
from ..loading.preview import preview_crops

_COLUMNS, _CELL, _LINE, _GAP = 6, 256, 18, 6
_PICTURES = 2 * _COLUMNS
_LEGEND_ENTRIES = 10 * _COLUMNS

Tile = tuple[str, Image.Image]


def draw_sheet(dataset: Dataset, with_crops: bool) -> Image.Image:
    info, colors = dataset.info, palette(dataset.info)
    present = np.flatnonzero(dataset.class_pixels)[:_LEGEND_ENTRIES]
    legend = [
        (f"{i} {info.class_names[i]}", Image.new("RGB", (_CELL, _GAP), tuple(colors[i].tolist())))
        for i in present
    ]
    tiles = [_overlays(dataset), _crops(dataset) if with_crops else [], legend]
    rows = [group[at : at + _COLUMNS] for group in tiles for at in range(0, len(group), _COLUMNS)]
    heights = [max(picture.height for _, picture in row) + _LINE + _GAP for row in rows]
    sheet = Image.new("RGB", (_COLUMNS * (_CELL + _GAP) + _GAP, sum(heights) + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for row, top in zip(rows, np.cumsum([_GAP, *heights]).tolist(), strict=False):
        for column, (caption, picture) in enumerate(row):
            left = _GAP + column * (_CELL + _GAP)
            text = caption.encode("ascii", "backslashreplace").decode()  # The font has no more.
            draw.text((left, top), text[-38:], "black", font_size=12)
            sheet.paste(picture, (left, top + _LINE))
    return sheet


def _tile(caption: str, image: np.ndarray, mask: np.ndarray, dataset: Dataset) -> Tile:
    picture = Image.fromarray(overlay(image, mask, dataset.info))
    if max(picture.size) > _CELL * min(picture.size):  # Too thin to keep its proportions
        return caption, picture.resize((_CELL, _CELL))
    reduced = picture.reduce(max(max(picture.size) // (2 * _CELL), 1))  # Far faster than resizing
    return caption, ImageOps.contain(reduced, (_CELL, _CELL))


def _overlays(dataset: Dataset) -> list[Tile]:
    """An image of each of the rarest classes, then images from all over the set."""
    by_rarity = (dataset.anchors[class_id] for class_id in np.argsort(dataset.class_pixels))
    rare = [int(anchors[len(anchors) // 2, 0]) for anchors in by_rarity if len(anchors)]
    spread = np.linspace(0, len(dataset) - 1, _PICTURES).astype(int).tolist()
    tiles = []
    for index in list(dict.fromkeys(rare[:_COLUMNS] + spread))[:_PICTURES]:
        with suppress(UserError):  # The check has named that file.
            name = str(dataset.records[index]["image_id"])
            tiles.append(_tile(name, *dataset.load(index), dataset))
    return tiles


def _crops(dataset: Dataset) -> list[Tile]:
    images, targets = preview_crops(dataset, _PICTURES)
    pixels, dtype = images.permute(0, 2, 3, 1).numpy(), np.dtype(dataset.info.image.dtype)
    if dtype.kind == "u":
        pixels = pixels.round().clip(0, np.iinfo(dtype).max)
    pairs = zip(pixels.astype(dtype), targets.numpy().astype(dataset.info.mask_dtype), strict=True)
    return [_tile("augmented crop", image, mask, dataset) for image, mask in pairs]
