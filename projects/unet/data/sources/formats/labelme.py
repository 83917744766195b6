"""LabelMe: one JSON file an image, with shapes as LabelMe's own export draws them."""

import base64
import io
import json
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from ....errors import UserError
from ....io.files import read_text, reading
from ....metadata.labels import clean_label
from ..description import Description
from ..legends import read_legend
from ..listing import Listing, below, images_of_shapes
from ..pairing import pair
from ..raw_labels import RawLabels
from .canvas import Canvas, Patch

_LINE_WIDTH, _POINT_RADIUS = 10, 5
_FARTHEST = 1e6


@dataclass(frozen=True, slots=True)
class LabelMeFile:
    path: str

    def read(self, height: int, width: int) -> RawLabels:
        with reading(self.path):
            content = json.loads(read_text(self.path))
            size = content.get("imageHeight") or height, content.get("imageWidth") or width
            canvas = Canvas(*map(int, size))
            shapes = [(clean_label(shape["label"]), shape) for shape in content["shapes"]]
            canvas.add_in_order([(n, partial(self._patch, canvas, n, s)) for n, s in shapes])
            return canvas.labels()

    def _patch(self, canvas: Canvas, label: str, shape: dict[str, Any]) -> Patch:
        kind = shape.get("shape_type") or "polygon"
        points = np.array([(float(x), float(y)) for x, y in shape["points"]])
        if not len(points) or not (np.abs(points) < _FARTHEST).all():
            raise ValueError(f"`{label}` has a point that is no position in the image")
        radius = math.dist(*points) if (kind, len(points)) == ("circle", 2) else _POINT_RADIUS
        if kind == "mask":
            bitmap = Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")
            points = points[0].round() + np.array([(0, 0), bitmap.size])
        patch, points = canvas.blank(points, radius + _LINE_WIDTH)
        image = Image.new("L", patch.inside.shape[::-1])
        draw, corners = ImageDraw.Draw(image), [(x, y) for x, y in points.tolist()]
        if kind in ("polygon", "oriented_rectangle") and len(points) >= 3:
            draw.polygon(corners, fill=1, outline=1)
        elif kind == "rectangle" and len(points) in (2, 4):
            draw.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=1, outline=1)
        elif (kind, len(points)) in (("circle", 2), ("point", 1)):
            draw.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=1, outline=1)
        elif kind in ("line", "linestrip") and len(points) >= 2:
            draw.line(corners, fill=1, width=_LINE_WIDTH, joint="curve")
        elif kind == "mask":
            image.paste(bitmap, (int(points[0, 0]), int(points[0, 1])))
        else:
            fault = f"`{label}` is a {kind} of {len(points)} point(s)"
            raise UserError(f"{self.path}: {fault}: no region")
        return Patch(np.asarray(image) > 0, patch.box)


def read(description: Description, files: list[str]) -> Listing:
    listing = Listing("LabelMe JSON", legend=read_legend(description, files))
    listing.legend.keys = {}  # Shapes carry their names, not a legend's ids.
    images = images_of_shapes(description, files)
    shapes = [f for f in below(files, description.masks) if f.lower().endswith(".json")]
    pair(listing, description, images, shapes, LabelMeFile)
    return listing
