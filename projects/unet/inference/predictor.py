from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..checkpoint import load_trained
from ..data import conform_image, read_image
from ..errors import UserError
from .segmenter import Segmenter
from .transfer import download

ImageOrPath = np.ndarray | str | Path


class Predictor:
    """A trained model, from its checkpoint alone: `Predictor("model_final.pth")("part.jpg")`.

    An image is a path, or an H,W or H,W,C array in RGB order. `opts` are KEY VALUE overrides of
    the checkpoint's config, and `device` defaults to the best one present.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        opts: Sequence[Any] = (),
        device: str | torch.device | None = None,
    ) -> None:
        model, self.info, cfg = load_trained(checkpoint, opts, device)
        self.class_names = self.info.class_names
        self.segmenter = Segmenter.from_config(cfg, model, self.info)

    def labels(self, image: ImageOrPath) -> np.ndarray:
        """H,W class ids: uint8, or int16 past 256 classes."""
        return download(self.segmenter.labels(self.read(image)))

    __call__ = labels

    def probabilities(self, image: ImageOrPath) -> np.ndarray:
        """K,H,W float32."""
        return download(self.segmenter.probabilities(self.read(image)))

    def logits(self, image: ImageOrPath) -> np.ndarray:
        """K,H,W float32. With test-time augmentation, the log of the mean probability."""
        return download(self.segmenter.logits(self.read(image)))

    def read(self, image: ImageOrPath) -> np.ndarray:
        """The H,W,C pixels in the model's depth and channel order."""
        if isinstance(image, str | Path):
            return conform_image(read_image(image), self.info.image, image)
        if not isinstance(image, np.ndarray):
            raise UserError(f"An image is a path or a NumPy array, not {type(image).__name__}.")
        return conform_image(image, self.info.image)
