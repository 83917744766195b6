"""What a runtime gives the segmenter."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .arrays import Array, best_class


class Network(ABC):
    """A model at its own scale, on one device."""

    device: Any
    on_cpu: bool
    memory: int  # Bytes that were free on the device
    num_classes: int
    stride: int  # Tiles must start at multiples of this.
    margin: int | None  # The context that makes a tile's result exact; None if nothing does
    bytes_per_pixel: int  # An upper estimate of the peak memory
    out_of_memory: type[Exception] = MemoryError

    @abstractmethod
    def logits(self, pixels: Array) -> tuple[Array, Any]:
        """Raw N,H,W,C pixels to N,K,H,W logits, and a number that is finite if those are."""

    def labels(self, pixels: Array, dtype: str) -> tuple[Array, Any]:
        """The same for N,H,W class ids."""
        logits, check = self.logits(pixels)
        return best_class(logits, dtype), check

    def view_of(self, image: np.ndarray) -> Array:
        """The image as the runtime's kind of array, still on the host."""
        return image

    def upload(self, pixels: Array) -> Array:
        """N,H,W,C pixels on the device."""
        return pixels
