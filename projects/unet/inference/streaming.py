"""Segment a TIFF too large for memory, from file to file."""

from contextlib import ExitStack, closing
from itertools import starmap

import numpy as np
from tqdm import tqdm

from ..data import conform_image
from ..hardware import release_freed_memory
from .background import consume_behind
from .counting import RegionCounter
from .jobs import Job
from .outputs import OutputFolder, replacing
from .segmenter import Segmenter
from .tiff import RowWindow, TiffSource, write_tiff_mask

_OVERLAY_SIDE = 4096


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
    segmenter: Segmenter,
    job: Job,
    source: TiffSource,
    output: OutputFolder,
    *,
    overlays: bool,
    probabilities: bool,
) -> RegionCounter:
    """Write a tiled TIFF mask, and as asked a reduced overlay and the probabilities."""
    info, size = segmenter.info, (source.height, source.width)
    counts = RegionCounter(info.num_classes)
    picture, mask = (_Thumbnail(-(-max(size) // _OVERLAY_SIDE)) for _ in range(2))
    with ExitStack() as stack:
        stored = stack.enter_context(closing(source.blocks()))
        blocks = (picture.add(conform_image(block, info.image, job.source)) for block in stored)
        image = RowWindow(blocks, (*size, info.image.channels), info.image.dtype)
        progress = stack.enter_context(tqdm(total=source.height, unit="row", leave=False))
        mask_path = stack.enter_context(replacing(output.tiff_mask(job)))
        if probabilities:
            write_probabilities = stack.enter_context(output.probability_writer(job, *size))

        def record(labels: np.ndarray, scores: np.ndarray | None) -> np.ndarray:
            if scores is not None:
                write_probabilities(mask.rows, scores)
            counts.add(labels)
            progress.update(len(labels))
            release_freed_memory()
            return mask.add(labels)

        consume_behind(
            lambda bands: write_tiff_mask(mask_path, starmap(record, bands), source, info),
            segmenter.stream(image, probabilities),
        )
    if overlays:
        output.write_overlay(job, np.concatenate(picture.bands), np.concatenate(mask.bands))
    return counts
