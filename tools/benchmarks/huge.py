"""Measure the time and peak memory of `unet predict` on a huge, generated, tiled TIFF.

The checkpoint runs at the image's own scale. A corner of the mask is compared with eager fp32.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import psutil
import tifffile
import torch
from benchmark_predict import NATIVE, repeat_to
from surface_data import make_surface

from unet.data import read_image
from unet.hardware import best_device
from unet.inference import Predictor

TILE = 256


def write_huge_tiff(path: Path, image: np.ndarray, side: int) -> np.ndarray:
    """Write a compressed, geo-referenced TIFF that repeats a pattern, which is returned."""
    pattern = repeat_to(image, 7 * TILE)
    starts = range(0, len(pattern), TILE)
    packed = [
        [zlib.compress(pattern[y : y + TILE, x : x + TILE].tobytes(), 1) for x in starts]
        for y in starts
    ]
    grid = itertools.product(range(-(-side // TILE)), repeat=2)
    tifffile.imwrite(
        path,
        (packed[row % len(starts)][column % len(starts)] for row, column in grid),
        shape=(side, side, image.shape[2]),
        dtype=image.dtype,
        tile=(TILE, TILE),
        compression="zlib",
        bigtiff=True,
        extratags=[(33550, "d", 3, (0.5, 0.5, 0.0), True)],
    )
    return pattern


def watch(command: list[str]) -> tuple[float, int]:
    """A command's seconds and peak resident bytes. getrusage would count this process's too."""
    start, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as log:
        child = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.01)
        if child.returncode:
            log.seek(0)
            sys.exit(log.read())
    return time.perf_counter() - start, peak


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a trained checkpoint")
    parser.add_argument("--device", default=best_device())
    parser.add_argument("--image", type=Path, help="to repeat (default: a generated frame)")
    parser.add_argument("--side", type=int, default=30_000)
    args = parser.parse_args(argv)
    side = args.side
    rgb = read_image(args.image) if args.image else make_surface(2048, 2448, 0)[0]
    with tempfile.TemporaryDirectory() as scratch:
        path, output = Path(scratch, "huge.tif"), Path(scratch, "out")
        pattern = write_huge_tiff(path, rgb, side)
        command = [sys.executable, "-m", "unet_command", "predict", str(args.weights), str(path)]
        command += ["--output", str(output), "--opts", "MODEL.DEVICE", args.device, *NATIVE]
        seconds, peak = watch(command)
        with tifffile.TiffFile(output / "masks/huge.tif") as mask:
            labels = mask.asarray()
            assert labels.shape == (side, side) and mask.pages.first.is_tiled
            assert mask.pages.first.tags["ModelPixelScaleTag"].value == (0.5, 0.5, 0.0)

    corner = min(side, 8 * TILE)
    kept = corner if corner == side else corner - 2 * TILE  # Clear of the reference's edge
    eager = Predictor(args.weights, [*NATIVE, "SOLVER.EAGER", True], args.device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = eager(repeat_to(pattern, corner))[:kept, :kept]
    print(f"`unet predict` on a {side}x{side} tiled TIFF on {args.device}, start-up included")
    print(f"{seconds:.1f} s, peak resident memory {peak / 1e9:.2f} GB, ", end="")
    print(f"{(labels[:kept, :kept] == expected).mean():.3%} of a corner's labels as in fp32")


if __name__ == "__main__":
    main()
