import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..augment import test_size
from ..data import DataInfo
from ..errors import UserError
from ..modeling import InferenceNetwork
from .framing import Framing, is_size
from .scores import (
    as_logits,
    average_logits,
    best_class,
    best_class_of_groups,
    check_finite,
    check_weights,
)
from .tiling import BlendingTiler, ExactTiler, Mirrored, Rows, join_bands
from .transfer import as_tensor, download, free_memory, upload

logger = logging.getLogger(__name__)

_USUAL_SHRINK = 8
MODES = ("auto", "whole", "slide")

# Larger tiles repeat less margin, but gain little past these sizes.
_CPU_TILE_BYTES, _GPU_TILE_PIXELS = 1400 << 20, 1 << 23
_BAND_BYTES, _STREAMED_TILE_BYTES = 128 << 20, 600 << 20


class Segmenter:
    """A snapshot of a model, applied to H,W,C images in its training depth and channel order.

    Args:
        min_size, max_size: resize to this shorter side (0: do not), the longer one limited.
        letterbox: or fit the image into this (height, width).
        mode: "auto", "whole", or "slide" with (height, width) `crop_size` and `stride`.
        flip, scales, min_sizes: average over the mirrored image, and over factors of the test
            scale or else shorter sides (whose longer side is limited to `aug_max_size`).
        tile_pixels: the most pixels in one call of the network; by default, what suits the device.
        eager: plain fp32, with no tuning.
    """

    def __init__(
        self,
        model: nn.Module,
        info: DataInfo,
        *,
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
        eager: bool = False,
    ) -> None:
        _check_settings(mode, crop_size, stride, min_sizes or scales)
        check_weights(model)
        self.info, self.mode, self.flip = info, mode, flip
        self.network = InferenceNetwork(model, eager=eager)
        self.device, self.num_classes = self.network.device, self.network.num_classes
        self.label_dtype = torch.uint8 if self.num_classes <= 256 else torch.int16
        framing = Framing(min_size, max_size, tuple(letterbox), tuple(info.mean))
        self.views = [Framing(round(size), aug_max_size) for size in min_sizes] or [
            replace(framing, zoom=scale) for scale in scales
        ]
        self._slide = (crop_size[0], crop_size[1]), (stride[0], stride[1])
        self._memory = free_memory(self.device)
        cpu_pixels = _CPU_TILE_BYTES // self.network.bytes_per_pixel
        self._preferred_pixels = cpu_pixels if self.device.type == "cpu" else _GPU_TILE_PIXELS
        self.tile_pixels = tile_pixels or self._default_tile_pixels()

    @classmethod
    def from_config(cls, cfg: CfgNode, model: nn.Module, info: DataInfo) -> "Segmenter":
        min_size, max_size = test_size(cfg)
        aug = cfg.TEST.AUG
        return cls(
            model,
            info,
            min_size=min_size,
            max_size=max_size,
            letterbox=cfg.INPUT.LETTERBOX,
            mode=cfg.TEST.MODE,
            crop_size=cfg.TEST.CROP_SIZE,
            stride=cfg.TEST.STRIDE,
            flip=aug.ENABLED and aug.FLIP,
            scales=aug.SCALES if aug.ENABLED else (1.0,),
            min_sizes=aug.MIN_SIZES if aug.ENABLED else (),
            aug_max_size=aug.MAX_SIZE,
            eager=cfg.SOLVER.EAGER,
        )

    @torch.no_grad()
    def labels(self, image: np.ndarray) -> Tensor:
        """H,W class ids on the device: uint8, or int16 past 256 classes."""
        height, width = image.shape[:2]
        if len(self.views) > 1:
            return self.to_labels(self.logits(image))
        self.check_memory(height, width, scores=False)
        pixels, view = as_tensor(image), self.views[0]
        if view.is_native(height, width):
            return join_bands(self._label_bands(pixels), height)
        groups = self._framed_logits(pixels, view).split(_group_size(height, width), dim=1)
        enlarged = (view.leave(group, height, width)[0] for group in groups)
        return best_class_of_groups(enlarged).to(self.label_dtype)

    @torch.no_grad()
    def logits(self, image: np.ndarray) -> Tensor:
        """K,H,W float32 on the device. With augmentation, the log of the mean probability."""
        height, width = image.shape[:2]
        self.check_memory(height, width, scores=True)
        pixels = as_tensor(image)
        if len(self.views) == 1:
            return self._view_logits(pixels, self.views[0])
        total = torch.zeros(self.num_classes, height, width, device=self.device)
        for view in self.views:
            total += self._view_logits(pixels, view).softmax(0)
        return as_logits(total.div_(len(self.views)))

    def probabilities(self, image: np.ndarray) -> Tensor:
        """K,H,W float32 on the device."""
        return self.logits(image).softmax(0)

    def to_labels(self, scores: Tensor) -> Tensor:
        """...,K,H,W logits or probabilities -> ...,H,W class ids."""
        return best_class(scores).to(self.label_dtype)

    def check_memory(self, height: int, width: int, scores: bool) -> None:
        """Refuse an image that would run out of memory, with or without full-size `scores`."""
        needed, channels = 0, self.info.image.channels
        largest = max(math.prod(view.resized(height, width)) for view in self.views)
        if scores or len(self.views) > 1:
            needed = 4 * height * width * (2 * self.num_classes + channels)
        elif not self._is_native(height, width):
            # Two groups of classes, and two pairs of a float score and an int64 id.
            planes = 2 * min(_group_size(height, width), self.num_classes) + 6
            needed = 4 * (height * width * max(planes, channels) + largest * self.num_classes)
        if self.mode == "whole":
            needed += largest * self.network.bytes_per_pixel
        if needed > self._memory:
            raise UserError(
                f"{width}x{height} pixels need about {needed / 2**30:.1f} GB, and "
                f"{self._memory / 2**30:.1f} GB is free on {self.device}. Labels need far less "
                "with TEST.MODE auto, at the image's own scale."
            )

    def can_stream(self, height: int, width: int) -> bool:
        return self.mode != "whole" and self._is_native(height, width)

    @torch.no_grad()
    def stream(
        self, image: Rows, probabilities: bool = False
    ) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Bands of h,W labels, and of K,h,W probabilities if asked, where `can_stream`."""
        _, width, channels = image.shape
        pixel_bytes = channels * np.dtype(self.info.image.dtype).itemsize + 2
        if probabilities or self.flip or self.mode == "slide" or self.network.margin is None:
            pixel_bytes += 4 * self.num_classes * (3 if self.flip else 1)
        max_rows = max(_BAND_BYTES // (width * pixel_bytes), 4 * (self.network.margin or 64))
        if probabilities:
            for logits in self._logit_bands(image, max_rows):
                yield download(self.to_labels(logits)), download(logits.softmax(0))
        else:
            for labels in self._label_bands(image, max_rows):
                yield download(labels), None

    def _is_native(self, height: int, width: int) -> bool:
        return len(self.views) == 1 and self.views[0].is_native(height, width)

    def _view_logits(self, pixels: Tensor, view: Framing) -> Tensor:
        height, width = pixels.shape[:2]
        if view.is_native(height, width):
            return join_bands(self._logit_bands(pixels), height)
        return view.leave(self._framed_logits(pixels, view), height, width)[0]

    def _framed_logits(self, pixels: Tensor, view: Framing) -> Tensor:
        """1,K,h,w, at the network's scale."""
        if view.min_size and min(pixels.shape[:2]) > _USUAL_SHRINK * view.min_size:
            logger.warning(
                "A %dx%d image is shrunk to the shorter side of training, %d. If it shows a larger "
                "area than the training images did, set INPUT.MIN_SIZE_TEST in proportion.",
                *(pixels.shape[1], pixels.shape[0], view.min_size),
            )
        framed = view.enter(upload(pixels[None], self.device).permute(0, 3, 1, 2).float())
        return join_bands(self._logit_bands(framed[0].permute(1, 2, 0)), framed.shape[2])[None]

    def _label_bands(self, image: Rows, max_rows: float = math.inf) -> Iterator[Tensor]:
        tiler = self._tiler(image, max_rows)
        if self.flip or isinstance(tiler, BlendingTiler):
            return map(self.to_labels, self._logit_bands(image, max_rows))
        return self._bands(tiler, image, self.to_labels)

    def _logit_bands(self, image: Rows, max_rows: float = math.inf) -> Iterator[Tensor]:
        tiler = self._tiler(image, max_rows)
        bands = self._bands(tiler, image, Tensor.float)
        if not self.flip:
            return bands
        pairs = zip(bands, self._bands(tiler, Mirrored(image), Tensor.float), strict=True)
        return (average_logits(logits, mirrored.flip(-1)) for logits, mirrored in pairs)

    def _bands(
        self, tiler: ExactTiler | BlendingTiler, image: Rows, finish: Callable[[Tensor], Tensor]
    ) -> Iterator[Tensor]:
        """Bands of `finish(logits)`. NaN raises after the last, so that no tile waits for a GPU."""
        totals: list[Tensor] = []

        def network(tiles: Tensor) -> Tensor:
            logits = self.network(upload(tiles, self.device))
            # One class is enough, and far cheaper: a NaN feature spoils every class.
            total = logits[:, 0].sum(dtype=torch.float32 if logits.dtype == torch.half else None)
            totals.append(total + totals.pop() if totals else total)
            return finish(logits)

        yield from tiler.bands(network, image)
        check_finite(totals[0])

    def _tiler(self, image: Rows, max_rows: float) -> ExactTiler | BlendingTiler:
        height, width = image.shape[:2]
        stride, margin = self.network.stride, self.network.margin
        pixels = self.tile_pixels
        if max_rows < math.inf and self.device.type == "cpu":  # A stream keeps to 2 GB in all.
            fitting = _STREAMED_TILE_BYTES // self.network.bytes_per_pixel
            pixels = min(pixels, max(fitting, (4 * (margin or 0)) ** 2))
        if self.mode == "slide":
            return BlendingTiler(*self._slide, pixels)
        if self.mode == "auto" and margin is not None:
            return ExactTiler(pixels, stride, margin, max_rows)
        if self.mode == "whole" or (height * width <= pixels and height <= max_rows):
            return ExactTiler()
        return BlendingTiler.fitting(min(pixels, self._preferred_pixels), stride, max_rows)

    def _default_tile_pixels(self) -> int:
        fitting = int(self._memory / 2 / self.network.bytes_per_pixel)
        if self.mode == "slide":
            return min(fitting, self._preferred_pixels)
        if self.network.margin is None:
            # Tiles change such a network's answer, so they are a last resort.
            return min(fitting, 2 * _GPU_TILE_PIXELS)
        return min(fitting, max(self._preferred_pixels, (12 * self.network.margin) ** 2))


def _group_size(height: int, width: int) -> int:
    """How many classes' logits to bring back to the image's size at once."""
    return max(_BAND_BYTES // (4 * height * width), 1)


def _check_settings(
    mode: str, crop_size: Sequence[int], stride: Sequence[int], scales: Sequence[float]
) -> None:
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
