"""A network over an image of any size, in tiles that suit it and the device."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from ..errors import UserError
from .arrays import Array, as_float, best_class, library
from .network import Network
from .no_data import label_dtype
from .scores import average_logits
from .tiling import BlendingTiler, DenseFunction, ExactTiler, Rows, Span
from .views.rescaling import Rescaled, Rescaling

# Larger tiles repeat less margin, but gain little past these sizes.
_CPU_TILE_BYTES, _GPU_TILE_PIXELS = 1400 << 20, 1 << 23
_STREAMED_TILE_BYTES = 600 << 20


class TiledNetwork:
    """Gives an H,W,C image's result in bands. The arguments are those of `NetworkSegmenter`.

    The network sees the image resized by `scale`, at most `max_rows` rows of that at a time.
    """

    def __init__(
        self,
        network: Network,
        mode: str,
        slide: BlendingTiler,
        flip: bool,
        tile_pixels: int | None,
    ) -> None:
        self.network, self.mode, self.slide, self.flip = network, mode, slide, flip
        self.label_dtype = label_dtype(network.num_classes).name
        cpu_pixels = _CPU_TILE_BYTES // network.bytes_per_pixel
        self._preferred_pixels = cpu_pixels if network.on_cpu else _GPU_TILE_PIXELS
        self.tile_pixels = tile_pixels or self._default_tile_pixels()

    def to_labels(self, scores: Array) -> Array:
        """...,K,H,W logits or probabilities -> ...,H,W class ids."""
        return best_class(scores, self.label_dtype)

    def labels(self, image: Rows, scale: Rescaling, max_rows: float = math.inf) -> Iterator[Array]:
        """h,W bands of class ids."""
        tiler = self._tiler(*scale.resized(*image.shape[:2]), max_rows)
        if self.flip or isinstance(tiler, BlendingTiler):
            return map(self.to_labels, self.logits(image, scale, max_rows))
        if scale.is_identity:
            return self._label_bands(tiler, image)
        return self._rescaled_labels(tiler, image, scale)

    def logits(self, image: Rows, scale: Rescaling, max_rows: float = math.inf) -> Iterator[Array]:
        """K,h,W float32 bands."""
        height, width = image.shape[:2]
        seen = image if scale.is_identity else Rescaled(image, scale, self.network)
        tiler = self._tiler(seen.shape[0], seen.shape[1], max_rows)
        bands = self._logit_bands(tiler, seen)
        if self.flip:
            pairs = zip(bands, self._logit_bands(tiler, Mirrored(seen)), strict=True)
            bands = (average_logits(logits, _mirror(mirrored, 2)) for logits, mirrored in pairs)
        if scale.is_identity:
            return bands
        return scale.inverse.bands(bands, seen.shape[0], (height, width))

    def _rescaled_labels(self, tiler: ExactTiler, image: Rows, scale: Rescaling) -> Iterator[Array]:
        """Each tile's logits become labels at once, so that no band holds every class."""
        seen, back = Rescaled(image, scale, self.network), scale.inverse
        margin = tiler.margin + math.ceil(scale.reach / tiler.stride) * tiler.stride
        rows, columns = replace(tiler, margin=margin).grid(*seen.shape[:2])

        def covered(span: Span, axis: int) -> slice:
            ends = (span.window.start + end for end in (span.core.start, span.core.stop))
            return slice(*(min(end * scale.old // scale.new, image.shape[axis]) for end in ends))

        def labels(strip: Array, row: Span, column: Span) -> Array:
            logits, wanted = network(strip[None, :, column.window])[0], covered(column, 1)
            parts = back.parts(logits, row.window.start, column.window.start, (kept, wanted))
            return library(logits).concatenate([self.to_labels(part) for part in parts])

        # A last tile may be thinner than a pixel of the image.
        columns = [span for span in columns if _length(covered(span, 1))]
        with self._checked(self.network.logits) as network:
            for row in rows:
                if _length(kept := covered(row, 0)):
                    strip = seen[row.window]
                    yield library(strip).concatenate([labels(strip, row, c) for c in columns], 1)

    def _logit_bands(self, tiler: ExactTiler | BlendingTiler, image: Rows) -> Iterator[Array]:
        with self._checked(self.network.logits) as network:
            yield from tiler.bands(lambda tiles: as_float(network(tiles)), image)

    def _label_bands(self, tiler: ExactTiler, image: Rows) -> Iterator[Array]:
        with self._checked(lambda tiles: self.network.labels(tiles, self.label_dtype)) as network:
            yield from tiler.bands(network, image)

    @contextmanager
    def _checked(self, run: Callable[[Array], tuple[Array, Any]]) -> Iterator[DenseFunction]:
        """Checks for NaN only after the last tile, since each check would wait for a GPU."""
        totals: list[Any] = []

        def network(tiles: Array) -> Array:
            result, total = run(tiles)
            totals.append(total + totals.pop() if totals else total)
            return result

        yield network
        if not math.isfinite(totals[0]):
            raise UserError(
                "The network's output is NaN or infinite. Look for pixels far outside the training "
                "range, such as an untagged no-data value."
            )

    def _tiler(self, height: int, width: int, max_rows: float) -> ExactTiler | BlendingTiler:
        stride, margin = self.network.stride, self.network.margin
        pixels = self.tile_pixels
        if max_rows < math.inf and self.network.on_cpu:  # A stream keeps to 2 GB in all.
            fitting = _STREAMED_TILE_BYTES // self.network.bytes_per_pixel
            pixels = min(pixels, max(fitting, (4 * (margin or 0)) ** 2))
        if self.mode == "slide":
            return replace(self.slide, pixels=pixels)
        if self.mode == "auto" and margin is not None:
            return ExactTiler(pixels, stride, margin, max_rows)
        if self.mode == "whole" or (height * width <= pixels and height <= max_rows):
            return ExactTiler()
        return BlendingTiler.fitting(min(pixels, self._preferred_pixels), stride, max_rows)

    def _default_tile_pixels(self) -> int:
        fitting = int(self.network.memory / 2 / self.network.bytes_per_pixel)
        if self.mode == "slide":
            return min(fitting, self._preferred_pixels)
        if self.network.margin is None:
            # Tiles change such a network's answer, so they are a last resort.
            return min(fitting, 2 * _GPU_TILE_PIXELS)
        return min(fitting, max(self._preferred_pixels, (12 * self.network.margin) ** 2))


def _mirror(values: Array, axis: int) -> Array:
    return library(values).flip(values, (axis,))


def _length(span: slice) -> int:
    return span.stop - span.start


@dataclass
class Mirrored:
    """The image, flipped left to right as it is read."""

    image: Rows

    @property
    def shape(self) -> Sequence[int]:
        return self.image.shape

    def __getitem__(self, rows: slice) -> Array:
        return _mirror(self.image[rows], 1)
