"""Segment a TIFF too large for memory, from file to file."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import starmap

import numpy as np
from tqdm import tqdm

from ..hardware import release_freed_memory
from ..io.threads import consume_behind
from ..io.tiff_stream import RowWindow, TiffSource
from ..metadata.info import DataInfo
from ..metadata.levels import measure_levels, require_in_range
from ..metadata.model_input import conform_raster
from ..regions.counting import RegionCounter
from .no_data import mark_labels, mark_scores
from .outputs.folder import OVERLAY, PROBABILITIES, TIFF_MASK, Staged
from .outputs.writers import probability_writer, write_overlay, write_tiff_mask
from .predictor import Predictor

_OVERLAY_SIDE = 4096
_LEVEL_SAMPLES = 1 << 18


class _Thumbnail:
    """Every `step`th pixel of an image that arrives in bands."""

    def __init__(self, step: int) -> None:
        self.step, self.rows = step, 0
        self.bands: list[np.ndarray] = []

    def add(self, band: np.ndarray) -> np.ndarray:
        self.bands.append(band[-self.rows % self.step :: self.step, :: self.step].copy())
        self.rows += len(band)
        return band


def stream_tiff(
    predictor: Predictor,
    source: TiffSource,
    zoom: float,
    files: Staged,
    *,
    overlays: bool,
    probabilities: bool,
) -> RegionCounter:
    """Write a tiled TIFF mask, and as asked a reduced overlay and the probabilities."""
    info, size = predictor.info, (source.height, source.width)
    _check_range(source, info)
    counts = RegionCounter(info.num_classes)
    picture, mask = (_Thumbnail(-(-max(size) // _OVERLAY_SIDE)) for _ in range(2))
    waiting: deque[np.ndarray] = deque()  # The validity of rows that are read and not yet written
    validity = RowWindow((waiting.popleft() for _ in range(source.height)), size, bool)
    with ExitStack() as stack:
        stored = stack.enter_context(closing(source.blocks()))

        def blocks() -> Iterator[np.ndarray]:
            for block in (conform_raster(raster, info, source.path) for raster in stored):
                everywhere = np.broadcast_to(True, block.pixels.shape[:2])
                waiting.append(everywhere if block.valid is None else block.valid)
                yield picture.add(block.pixels)

        image = RowWindow(blocks(), (*size, info.image.channels), info.image.dtype)
        progress = stack.enter_context(tqdm(total=source.height, unit="row", leave=False))
        if probabilities:
            writer = probability_writer(files[PROBABILITIES], (info.num_classes, *size))
            write_probabilities = stack.enter_context(writer)

        def record(labels: np.ndarray, scores: np.ndarray | None) -> np.ndarray:
            rows = validity.read(mask.rows, mask.rows + len(labels))
            valid = None if rows.all() else rows
            if scores is not None:
                write_probabilities(mask.rows, mark_scores(scores, valid))
            counts.add(mark_labels(labels, valid, info.num_classes))
            progress.update(len(labels))
            release_freed_memory()
            return mask.add(labels)

        consume_behind(
            lambda bands: write_tiff_mask(files[TIFF_MASK], starmap(record, bands), source, info),
            predictor.segmenter.stream(image, probabilities, zoom),
        )
    if overlays:
        pixels, labels = np.concatenate(picture.bands), np.concatenate(mask.bands)
        write_overlay(files[OVERLAY], pixels, labels, info)
    return counts


def _check_range(source: TiffSource, info: DataInfo) -> None:
    """A pass of its own: one dark band says nothing, and reading is cheap beside the network."""
    if info.levels is None or info.image.dtype == "uint8":
        return
    step, samples = source.height * source.width // _LEVEL_SAMPLES | 1, []
    with closing(source.blocks()) as stored:
        for block in (conform_raster(raster, info, source.path) for raster in stored):
            pixels = block.pixels.reshape(-1, info.image.channels)[::step]
            valid = block.valid
            samples.append(pixels.copy() if valid is None else pixels[valid.ravel()[::step]])
    require_in_range(measure_levels(np.concatenate(samples)), info, source.path)
