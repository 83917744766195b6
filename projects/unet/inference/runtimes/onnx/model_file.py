"""An exported file: a graph from pixels to labels, around a network that also runs alone.

The file's `unet` entry says which of its bytes are that network. So it is read with no ONNX
parser, whose import alone can take half a second.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import UserError
from ....io.files import reading
from ....metadata.info import DataInfo

FORMAT = 1
_ENTRY = b'{"unet_format": '
_SEAL = b'rL\n\x06sha256\x12B"%s"'  # A metadata entry, as protobuf stores it
_SEAL_BYTES = len(_SEAL % bytes(64))


@dataclass(frozen=True)
class Shape:
    """What tiling needs to know of the network. `inference.network.Network` explains most."""

    stride: int
    margin: int | None
    values_per_pixel: int
    centre: list[float]  # The pixel that it takes as zero
    multiple: int  # Of the sides that it takes
    output_stride: int  # Its logits are yet to be cropped, and enlarged by this.
    int8: bool = False
    size: list[int] | None = None  # The only height and width of image that the file takes
    network_size: list[int] | None = None  # The same, as the network gets it

    def padded(self, pixels: np.ndarray) -> np.ndarray:
        """N,H,W,C, filled up with the centre at the bottom and the right."""
        count, height, width, channels = pixels.shape
        if not (height % self.multiple or width % self.multiple):
            return np.require(pixels, requirements=["C", "W"])
        sides = (side + -side % self.multiple for side in (height, width))
        whole = np.empty((count, *sides, channels), pixels.dtype)
        blank = np.rint(self.centre) if pixels.dtype == np.uint8 else self.centre
        whole[:, :height, :width] = pixels
        whole[:, height:], whole[:, :, width:] = blank, blank
        return whole


@dataclass(frozen=True)
class ModelFile:
    shape: Shape
    info: DataInfo
    config: dict[str, Any]
    heads: dict[str, bytes]  # By the type of the pixels
    body: list[bytes | memoryview]

    def network(self, dtype: str) -> bytes:
        """An ONNX model from `padded` N,H,W,C pixels of a type in `heads` to N,K,h,w logits."""
        return b"".join([self.heads[dtype], *self.body])


def description(file: ModelFile, content: bytes) -> str:
    """The `unet` entry, which must be the last before the seal. `content` holds the body."""
    starts = [content.index(part) for part in file.body]
    return json.dumps(
        {
            "unet_format": FORMAT,
            "shape": vars(file.shape),
            "data": file.info.to_dict() | {"trained_on": []},  # No paths of this machine
            "config": file.config,
            "heads": {dtype: head.hex() for dtype, head in file.heads.items()},
            "body": [[at, at + len(part)] for at, part in zip(starts, file.body, strict=True)],
        }
    )


def seal(content: bytes | memoryview) -> bytes:
    """One more metadata entry, to be appended: protobuf reads two messages in a row as one."""
    return _SEAL % hashlib.sha256(content).hexdigest().encode()


def is_sealed(content: bytes) -> bool:
    return content[-_SEAL_BYTES:] == seal(memoryview(content)[:-_SEAL_BYTES])


def read_model_file(path: Path) -> ModelFile:
    with reading(path):
        return parse_model_file(path.read_bytes(), path)


def parse_model_file(content: bytes, name: object) -> ModelFile:
    start = content.rfind(_ENTRY)
    if start < 0 and b"\n\x0cclass_colors" in content:
        raise UserError(f"{name} is from an earlier `unet export`, or cut short. Export it again.")
    if start < 0:
        raise UserError(f"{name} is damaged, or was not written by `unet export`.")
    if not is_sealed(content):
        raise UserError(f"{name} is damaged, or was changed after `unet export`. Export it again.")
    own = json.loads(content[start:-_SEAL_BYTES])
    if own["unet_format"] > FORMAT:
        raise UserError(f"{name} is from a later version of detectron2-unet. Upgrade this one.")
    return ModelFile(
        Shape(**own["shape"]),
        DataInfo.from_dict(own["data"]),
        own["config"],
        {dtype: bytes.fromhex(head) for dtype, head in own["heads"].items()},
        [memoryview(content)[first:last] for first, last in own["body"]],
    )
