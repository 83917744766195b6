"""LabelMe: one JSON file an image, drawn as LabelMe's own export draws it."""

import base64
import io
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ...errors import UserError
from ..description import Description, read_text
from ..images import is_image, reading
from ..label_reading import clean_label
from ..masks import RawLabels
from .canvas import Canvas
from .legends import read_legend
from .listing import MASK, Listing, below, place_of
from .pairing import pair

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
            for shape in content["shapes"]:
                self._draw(canvas, shape)
            return canvas.labels()

    def _draw(self, canvas: Canvas, shape: dict[str, Any]) -> None:
        label, kind = clean_label(shape["label"]), shape.get("shape_type") or "polygon"
        points = [(float(x), float(y)) for x, y in shape["points"]]
        if not (np.abs(points) < _FARTHEST).all():
            raise ValueError(f"`{label}` has a point that is no position in the image")
        ink, draw = canvas.ink(label), canvas.draw
        if kind in ("polygon", "oriented_rectangle") and len(points) >= 3:
            draw.polygon(points, fill=ink, outline=ink)
        elif kind == "rectangle" and len(points) in (2, 4):
            draw.rectangle(
                [*np.min(points, axis=0), *np.max(points, axis=0)], fill=ink, outline=ink
            )
        elif (kind, len(points)) in (("circle", 2), ("point", 1)):
            (x, y), radius = points[0], math.dist(*points) if kind == "circle" else _POINT_RADIUS
            draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=ink, outline=ink)
        elif kind in ("line", "linestrip") and len(points) >= 2:
            draw.line(points, fill=ink, width=_LINE_WIDTH, joint="curve")
        elif kind == "mask":
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L")
            canvas.paste(label, np.asarray(patch), round(points[0][0]), round(points[0][1]))
        else:
            raise UserError(
                f"{self.path}: `{label}` is a {kind} of {len(points)} point(s): no region"
            )


def read(description: Description, files: list[str]) -> Listing:
    listing = Listing("LabelMe JSON", legend=read_legend(description, files))
    images = [f for f in below(files, description.images) if is_image(f)]
    if not description.images and not description.masks:
        images = [f for f in images if place_of(f, description).role != MASK] or images
    shapes = [f for f in below(files, description.masks) if f.lower().endswith(".json")]
    pair(listing, description, images, shapes, LabelMeFile)
    return listing
