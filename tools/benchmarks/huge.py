"""The time and peak memory of `unet predict` on a huge, generated TIFF."""

import itertools
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import tifffile
from surface_data import make_surface

from .cases import FRAMES, checkpoint
from .labellers import int8_onnx
from .prediction import CORNER, eager_corner
from .race import Options, isolated, peak_resident_bytes
from .table import print_header, print_row

ROWS = {"9487²": 9487, "30000²": 30_000, "9487² in INT8": 9487, "30000² in INT8": 30_000}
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
        model = int8_onnx(weights) if "INT8" in row else weights
        with tempfile.TemporaryDirectory() as scratch:
            path, output = Path(scratch, "huge.tif"), Path(scratch, "out")
            write_huge_tiff(path, pattern, side)
            seconds, peak = _once(["predict", str(model), str(path), "--output", str(output)])
            corner = tifffile.imread(output / "masks/huge.tif")[:CORNER, :CORNER]
        share = (corner == isolated(eager_corner, weights, pattern)).mean()
        print_row([row, f"{seconds:.0f}", f"{peak / 1e9:.2f}", f"{share:.2%}"])


def _once(words: list[str]) -> tuple[float, int]:
    """In a process that imports only what the command does."""
    code = "from unet_command import main; assert not main()"
    code += "; print(open('/proc/self/status').read())"
    began = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", code, *words], text=True)
    return time.perf_counter() - began, peak_resident_bytes(status)
