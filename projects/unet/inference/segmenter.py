"""From an image to its labels or scores, with the network of any runtime."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..errors import UserError
from ..io.tiff_stream import RowWindow
from ..metadata.info import DataInfo
from .arrays import Array, as_float, library, softmax, to_host
from .network import Network
from .scores import as_logits, best_class_of_groups
from .tiled_network import TiledNetwork
from .tiling import BlendingTiler, join_bands
from .views.framing import Framing, is_size
from .views.rescaling import Rescaling

logger = logging.getLogger(__name__)

_USUAL_SHRINK = 8  # An image that is shrunk by more gets a warning.
MODES = ("auto", "whole", "slide")
_BAND_BYTES = 128 << 20
_NATIVE = Rescaling(1, 1)

View = Framing | Rescaling


class NetworkSegmenter:
    """A network, applied to H,W,C images in its training depth and channel order.

    An image's `zoom` brings it to the model's pixel size. Like `scale_factor`, it is ignored
    where a size is given.

    Args:
        scale_factor: resize every image by this.
        min_size, max_size: resize to this shorter side (0: do not), the longer one limited.
        letterbox: or fit the image into this (height, width).
        mode: "auto", "whole", or "slide" with (height, width) `crop_size` and `stride`.
        flip, scales, min_sizes: average over the mirrored image, and over factors of the test
            scale or else shorter sides (whose longer side is limited to `aug_max_size`).
        tile_pixels: the most pixels in one call of the network; by default, what suits the device.
    """

    def __init__(
        self,
        network: Network,
        info: DataInfo,
        *,
        scale_factor: float = 1.0,
        min_size: int = 0,
        max_size: int = 100_000,
        letterbox: Sequence[int] = (),
        mode: str = "auto",
        crop_size: Sequence[int] = (512, 512),
        stride: Sequence[int] = (384, 384),
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        min_sizes: Sequence[int] = (),
        aug_max_size: int = 100_000,
        tile_pixels: int | None = None,
    ) -> None:
        _check_settings(mode, crop_size, stride, min_sizes or scales, scale_factor)
        self.info, self.mode, self.flip = info, mode, flip
        self.network = network
        self.device, self.num_classes = self.network.device, self.network.num_classes
        framing = Framing(min_size, max_size, tuple(letterbox), tuple(info.mean))
        self._framings = [Framing(round(size), aug_max_size) for size in min_sizes] or [
            replace(framing, zoom=scale) for scale in scales
        ]
        self.takes_zoom = not (min_size or letterbox or min_sizes)
        self._scale_factor = scale_factor
        slide = BlendingTiler((crop_size[0], crop_size[1]), (stride[0], stride[1]))
        self._tiled = TiledNetwork(self.network, mode, slide, flip, tile_pixels)
        self.label_dtype, self.to_labels = self._tiled.label_dtype, self._tiled.to_labels

    def views(self, height: int = 0, width: int = 0, zoom: float = 1.0) -> list[View]:
        """Each way in which an image of this size is shown to the network; by default, of any."""
        factor = self._scale_factor * zoom
        if factor != 1 and self.takes_zoom:
            return [Rescaling.by(factor * framing.zoom) for framing in self._framings]
        return [
            _NATIVE if view.is_identity or (height and view.is_native(height, width)) else view
            for view in self._framings
        ]

    def labels(self, image: np.ndarray, zoom: float = 1.0) -> Array:
        """H,W class ids on the device: uint8, or int16 from 256 classes on."""
        height, width = image.shape[:2]
        view, *others = self.views(height, width, zoom)
        if others:
            return self.to_labels(self.logits(image, zoom))
        self.check_memory(height, width, False, zoom)
        pixels = self.network.view_of(image)
        if isinstance(view, Rescaling):
            return join_bands(self._tiled.labels(pixels, view), height)
        logits, size = self._framed_logits(pixels, view), _group_size(height, width)
        groups = (logits[:, first : first + size] for first in range(0, self.num_classes, size))
        enlarged = (view.leave(group, height, width)[0] for group in groups)
        return best_class_of_groups(enlarged, self.label_dtype)

    def logits(self, image: np.ndarray, zoom: float = 1.0) -> Array:
        """K,H,W float32 on the device. With augmentation, the log of the mean probability."""
        height, width = image.shape[:2]
        self.check_memory(height, width, True, zoom)
        pixels, views = self.network.view_of(image), self.views(height, width, zoom)
        if len(views) == 1:
            return self._view_logits(pixels, views[0])
        total = softmax(self._view_logits(pixels, views[0]))
        for view in views[1:]:
            total += softmax(self._view_logits(pixels, view))
        total /= len(views)
        return as_logits(total)

    def probabilities(self, image: np.ndarray, zoom: float = 1.0) -> Array:
        """K,H,W float32 on the device."""
        return softmax(self.logits(image, zoom))

    def predict(
        self, image: np.ndarray, zoom: float = 1.0, probabilities: bool = False
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """H,W labels and, if asked, K,H,W probabilities, on the host."""
        if not probabilities:
            return to_host(self.labels(image, zoom)), None
        logits = self.logits(image, zoom)
        return to_host(self.to_labels(logits)), to_host(softmax(logits))

    def check_memory(self, height: int, width: int, scores: bool, zoom: float = 1.0) -> None:
        """Refuse an image that would run out of memory, with or without full-size `scores`."""
        needed, channels, views = 0, self.info.image.channels, self.views(height, width, zoom)
        largest = max(math.prod(view.resized(height, width)) for view in views)
        if scores or len(views) > 1:
            needed = 4 * height * width * (2 * self.num_classes + channels)
        elif isinstance(views[0], Framing):
            # Two groups of classes, and two pairs of a float score and an int64 id.
            planes = 2 * min(_group_size(height, width), self.num_classes) + 6
            needed = 4 * (height * width * max(planes, channels) + largest * self.num_classes)
        if self.mode == "whole":
            needed += largest * self.network.bytes_per_pixel
        if needed > self.network.memory:
            raise UserError(
                f"{width}x{height} pixels need about {needed / 2**30:.1f} GB, and "
                f"{self.network.memory / 2**30:.1f} GB is free on {self.device}. Labels need far "
                "less with TEST.MODE auto, at one scale that is a factor of the image's."
            )

    def can_stream(self, height: int, width: int, zoom: float = 1.0) -> bool:
        view, *others = self.views(height, width, zoom)
        return self.mode != "whole" and not others and isinstance(view, Rescaling)

    def stream(
        self, rows: RowWindow, probabilities: bool = False, zoom: float = 1.0
    ) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Bands of h,W labels, and of K,h,W probabilities if asked, where `can_stream`."""
        image, (height, width, channels) = _Rows(rows, self.network), rows.shape
        (view,) = self.views(height, width, zoom)
        assert isinstance(view, Rescaling)
        # The bytes that a band holds for each pixel at the network's scale
        pixel_bytes = channels * np.dtype(self.info.image.dtype).itemsize + 2.0
        if not view.is_identity:
            pixel_bytes = pixel_bytes * (view.old / view.new) ** 2 + 8 * channels
        if probabilities or self.flip or self.mode == "slide" or self.network.margin is None:
            pixel_bytes += 4 * self.num_classes * (3 if self.flip else 1)
        row_bytes = view.resized(height, width)[1] * pixel_bytes
        max_rows = max(int(_BAND_BYTES / row_bytes), 4 * (self.network.margin or 64))
        if probabilities:
            for logits in self._tiled.logits(image, view, max_rows):
                yield to_host(self.to_labels(logits)), to_host(softmax(logits))
        else:
            for labels in self._tiled.labels(image, view, max_rows):
                yield to_host(labels), None

    def _view_logits(self, pixels: Array, view: View) -> Array:
        height, width = pixels.shape[:2]
        if isinstance(view, Rescaling):
            return join_bands(self._tiled.logits(pixels, view), height)
        return view.leave(self._framed_logits(pixels, view), height, width)[0]

    def _framed_logits(self, pixels: Array, view: Framing) -> Array:
        """1,K,h,w, at the network's scale."""
        if view.min_size and min(pixels.shape[:2]) > _USUAL_SHRINK * view.min_size:
            logger.warning(
                "A %dx%d image is shrunk to the shorter side of training, %d. If it shows a larger "
                "area than the training images did, set INPUT.MIN_SIZE_TRAIN and MIN_SIZE_TEST to "
                "0, and INPUT.SCALE_FACTOR to the factor by which those were shrunk.",
                *(pixels.shape[1], pixels.shape[0], view.min_size),
            )
        moveaxis = library(pixels).moveaxis
        framed = view.enter(as_float(moveaxis(self.network.upload(pixels[None]), 3, 1)))
        bands = self._tiled.logits(moveaxis(framed[0], 0, 2), _NATIVE)
        return join_bands(bands, framed.shape[2])[None]


class _Rows:
    def __init__(self, rows: RowWindow, network: Network) -> None:
        self.shape, self._read, self._view_of = rows.shape, rows.read, network.view_of

    def __getitem__(self, rows: slice) -> Array:
        return self._view_of(self._read(rows.start, rows.stop))


def _group_size(height: int, width: int) -> int:
    """How many classes' logits to bring back to the image's size at once."""
    return max(_BAND_BYTES // (4 * height * width), 1)


def _check_settings(
    mode: str,
    crop_size: Sequence[int],
    stride: Sequence[int],
    scales: Sequence[float],
    scale_factor: float,
) -> None:
    if not 0 < scale_factor < math.inf:
        raise UserError(f"INPUT.SCALE_FACTOR must be a positive number, not {scale_factor}.")
    if mode not in MODES:
        raise UserError(f"TEST.MODE is {mode!r}; choose from {', '.join(MODES)}.")
    if not is_size(crop_size) or not is_size(stride):
        raise UserError("TEST.CROP_SIZE and TEST.STRIDE must each be (height, width), in pixels.")
    if mode == "slide" and not all(s <= c for s, c in zip(stride, crop_size, strict=True)):
        raise UserError(
            f"TEST.STRIDE {tuple(stride)} must be at most TEST.CROP_SIZE "
            f"{tuple(crop_size)}, or pixels would be skipped."
        )
    if not scales or not all(isinstance(s, int | float) and s > 0 for s in scales):
        raise UserError("TEST.AUG.SCALES and TEST.AUG.MIN_SIZES must list positive numbers.")
