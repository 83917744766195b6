"""Whether a file answers as its checkpoint does, on generated images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch.nn import functional as F

from ..errors import UserError
from ..inference.arrays import to_host
from ..inference.no_data import mark_scores
from ..inference.runtimes.onnx.sessions import Runtime, installed_runtimes
from ..inference.segmenter import NetworkSegmenter
from ..io.raster import Raster
from ..metadata.info import DataInfo
from ..metadata.model_input import conform_raster
from .deployed import input_dtype, no_data_values

TOLERANCE = 2e-3  # Of a probability, in fp32
PROBES = ((2, 97, 131), (1, 304, 64), (3, 5, 1))  # Batch, height, width


def check_onnx(
    content: bytes, segmenter: NetworkSegmenter, shapes: Sequence[tuple[int, ...]] = PROBES
) -> float:
    """Raise unless each runtime here answers as the segmenter. Returns the largest difference."""
    probes = [probe(segmenter.info, *shape) for shape in shapes]
    expected, largest = [_expected(segmenter, images) for images in probes], 0.0
    for runtime in (Runtime(name, fp32=True) for name in installed_runtimes()):
        with _failing_in(runtime):
            session = runtime.open(content)
            given = (images.astype(input_dtype(segmenter.info)) for images in probes)
            gaps = [_gap(wanted, *session(x)) for x, wanted in zip(given, expected, strict=True)]
        if not (largest := float(np.max([largest, *gaps]))) <= TOLERANCE:
            raise UserError(
                f"In {runtime}, the exported model differs from the checkpoint by {largest:.2g} in "
                f"a probability, where {TOLERANCE} is allowed. Nothing was written."
            )
    return largest


def check_it_runs(content: bytes, info: DataInfo, size: Sequence[int]) -> None:
    """The very bytes to be written, at each runtime's default precision."""
    images = example_input(info, 1, *(size or PROBES[0][1:]))
    for runtime in map(Runtime, installed_runtimes()):
        with _failing_in(runtime):
            runtime.open(content)(images)


@contextmanager
def _failing_in(runtime: Runtime) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The runtimes' errors share no base class.
        raise UserError(f"The exported model fails its check. {runtime.failure(error)}") from error


def _gap(expected: np.ndarray, labels: np.ndarray, *probabilities: np.ndarray) -> float:
    last = expected.shape[1] - 1
    chosen = np.take_along_axis(expected, np.minimum(labels, last)[:, None], axis=1)[:, 0]
    chosen[labels > last] = np.nan
    pairs = [(chosen, expected.max(1)), *((p, expected) for p in probabilities)]
    return max(abs(np.nan_to_num(a, nan=-1) - np.nan_to_num(b, nan=-1)).max() for a, b in pairs)


def _expected(segmenter: NetworkSegmenter, images: np.ndarray) -> np.ndarray:
    """N,H,W,C raw pixels -> N,K,H,W probabilities."""
    rasters = (conform_raster(Raster(image), segmenter.info, "probe") for image in images)
    return np.stack(
        [mark_scores(to_host(segmenter.probabilities(r.pixels)), r.valid) for r in rasters]
    )


def example_input(info: DataInfo, count: int, height: int, width: int) -> np.ndarray:
    """A `probe` in the type that the file takes."""
    return probe(info, count, height, width).astype(input_dtype(info))


def probe(info: DataInfo, count: int, height: int, width: int) -> np.ndarray:
    """N,H,W,C generated images in the data's range, with blobs, fine grain and no-data."""
    generator, channels = torch.Generator().manual_seed(0), info.image.channels
    blobs = torch.randn(count, channels, height // 16 + 1, width // 16 + 1, generator=generator)
    grain = torch.randn(count, channels, height, width, generator=generator)
    noise = (2 * F.interpolate(blobs, (height, width)) + grain).permute(0, 2, 3, 1).numpy()
    pixels = noise * info.std + info.mean
    if info.image.dtype != "float32":
        pixels = pixels.clip(0, info.max_value)
    gaps = [*no_data_values(info), *[np.nan] * (info.image.dtype == "float32")]
    for row, value in enumerate(gaps[:height]):
        pixels[:, row, :4], pixels[:, row, 4:8, 0] = value, value
    return np.ascontiguousarray(pixels, info.image.dtype)
