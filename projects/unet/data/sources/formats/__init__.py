"""The label formats. A new one needs a `read(description, files)`, listed and detected here."""

import re

from ....io.images import is_image
from ..description import Description
from ..listing import MASK, below, peek, place_of, stem_of
from . import coco, labelme, mask_files, yolo

READERS = {"masks": mask_files.read, "coco": coco.read, "labelme": labelme.read, "yolo": yolo.read}


def likely_formats(description: Description, files: list[str]) -> list[str]:
    formats = {"masks"}
    stems = {stem_of(name) for name in files if is_image(name)}
    candidates = below(files, description.masks) or [description.masks]
    jsons = [name for name in candidates if name.lower().endswith(".json")]
    beside = [name for name in jsons if stem_of(name) in stems]
    for name in beside[:3] + sorted(set(jsons) - set(beside))[:20]:
        head = peek(description.root / name)
        if b'"shapes"' in head or b'"imageData"' in head:
            formats.add("labelme")
        elif re.search(rb'"(categories|file_name|category_id|segmentation)"', head):
            formats.add("coco")
    texts = [f for f in candidates if f.lower().endswith(".txt") and stem_of(f) in stems]
    texts.sort(key=lambda name: place_of(name, description).role != MASK)
    if any(re.search(rb"\d\s+\d*\.\d", peek(description.root / name)) for name in texts[:100]):
        formats.add("yolo")
    return [name for name in READERS if name in formats]
