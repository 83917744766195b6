from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from ..io.raster import Raster
from ..metadata.model_input import model_input, pixel_zoom
from .arrays import to_host
from .no_data import mark_labels, mark_scores, no_data_label
from .segmenter import NetworkSegmenter

ImageOrPath = np.ndarray | str | Path


class Predictor:
    """A trained model, from its checkpoint or ONNX file: `Predictor("model.onnx")("part.jpg")`.

    An image is a path, or an H,W or H,W,C array in RGB order. `opts` are KEY VALUE overrides of
    the model's config, and `device` defaults to the best one present.
    """

    def __init__(
        self, checkpoint: str | Path, opts: Sequence[Any] = (), device: Any = None
    ) -> None:
        self.segmenter = _load(checkpoint, opts, device)
        self.info = self.segmenter.info
        self.class_names = self.info.class_names
        self.no_data_label = no_data_label(self.info.num_classes)

    def labels(self, image: ImageOrPath) -> np.ndarray:
        """H,W indices into `class_names`, or `no_data_label`: uint8; int16 from 256 classes on."""
        raster, zoom = self.read(image)
        labels = to_host(self.segmenter.labels(raster.pixels, zoom))
        return mark_labels(labels, raster.valid, self.info.num_classes)

    __call__ = labels

    def probabilities(self, image: ImageOrPath) -> np.ndarray:
        """K,H,W float32; NaN at no-data."""
        raster, zoom = self.read(image)
        scores = to_host(self.segmenter.probabilities(raster.pixels, zoom))
        return mark_scores(scores, raster.valid)

    def logits(self, image: ImageOrPath) -> np.ndarray:
        """The same before the softmax. With augmentation, the log of the mean probability."""
        raster, zoom = self.read(image)
        scores = to_host(self.segmenter.logits(raster.pixels, zoom))
        return mark_scores(scores, raster.valid)

    def read(self, image: ImageOrPath) -> tuple[Raster, float]:
        """The image in the model's depth and channel order, and its zoom for the `segmenter`."""
        if not isinstance(image, str | Path | np.ndarray):
            raise UserError(f"An image is a path or a NumPy array, not {type(image).__name__}.")
        raster = model_input(image, self.info)
        return raster, self.zoom(raster.pixel_size, image)

    def zoom(self, pixel_size: float | None, name: object) -> float:
        """The factor to the model's pixel size; 1 if it resizes every image to one size anyway."""
        return pixel_zoom(pixel_size, self.info, name) if self.segmenter.takes_zoom else 1.0


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def _load(path: str | Path, opts: Sequence[Any], device: Any) -> NetworkSegmenter:
    """Only the runtime that the file needs is imported."""
    if is_onnx(path):
        from .runtimes.onnx.network import load_segmenter

        return load_segmenter(Path(path), opts, device)
    from .runtimes.pytorch.segmenter import Segmenter

    return Segmenter.from_checkpoint(path, opts, device)
