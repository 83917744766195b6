"""The time and peak memory of `unet predict` on a huge, generated TIFF."""

import itertools
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import tifffile
from surface_data import make_surface

from .cases import FRAMES, checkpoint
from .files import command
from .prediction import CORNER, eager_corner
from .race import Options, isolated, peak_resident_bytes
from .table import print_header, print_row

ROWS = {"9487²": 9487, "30000²": 30_000}
TILE = 256


def write_huge_tiff(path: Path, pattern: np.ndarray, side: int) -> None:
    """Write a compressed, geo-referenced TIFF that repeats a square pattern of whole tiles."""
    starts = range(0, len(pattern), TILE)
    packed = [
        [zlib.compress(pattern[y : y + TILE, x : x + TILE].tobytes(), 1) for x in starts]
        for y in starts
    ]
    grid = itertools.product(range(-(-side // TILE)), repeat=2)
    tifffile.imwrite(
        path,
        (packed[row % len(starts)][column % len(starts)] for row, column in grid),
        shape=(side, side, pattern.shape[2]),
        dtype=pattern.dtype,
        tile=(TILE, TILE),
        compression="zlib",
        bigtiff=True,
        extratags=[(33550, "d", 3, (0.5, 0.5, 0.0), True)],
    )


def run(options: Options) -> None:
    weights = checkpoint("small", FRAMES, options.folder)
    pattern, _ = make_surface(7 * TILE, 7 * TILE, 0)
    print_header("A tiled TIFF to a tiled mask", ["Seconds", "Peak GB", "Labels as in fp32"])
    for row, side in options.chosen_rows(ROWS).items():
        with tempfile.TemporaryDirectory() as scratch:
            path, output = Path(scratch, "huge.tif"), Path(scratch, "out")
            write_huge_tiff(path, pattern, side)
            words = ["predict", str(weights), str(path), "--output", str(output)]
            seconds, peak = isolated(_once, words)
            corner = tifffile.imread(output / "masks/huge.tif")[:CORNER, :CORNER]
        share = (corner == isolated(eager_corner, weights, pattern)).mean()
        print_row([row, f"{seconds:.0f}", f"{peak / 1e9:.2f}", f"{share:.2%}"])


def _once(words: list[str]) -> tuple[float, int]:
    began = time.perf_counter()
    command(words)
    return time.perf_counter() - began, peak_resident_bytes()
