"""Times the data check on generated JPEG and PNG pairs, beside bare decoding on the same cores.

"Decoding and writing" only appends the decoded pixels to one file: the least that a cache costs.

python tools/benchmark_data.py --pairs 1000 --size 2048 2448
python tools/benchmark_data.py --pairs 10000 100000 --size 64 64
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil

from unet.data import open_data
from unet.data.cache import wait_for_writes
from unet.data.parallel import map_on_all_cores

CLASSES = 6


def pair_paths(root: Path, index: int) -> tuple[Path, Path]:
    split = "val" if index % 5 == 4 else "train"
    return root / f"images/{split}/{index:06}.jpg", root / f"masks/{split}/{index:06}.png"


def write_pair(root: Path, index: int, height: int, width: int) -> None:
    random = np.random.default_rng(index)
    field = cv2.resize(random.random((6, 8, 3), np.float32), (width, height))
    mask = (field[..., 0] * (CLASSES - 0.01)).astype(np.uint8)
    image = (field * 220).astype(np.uint8) + random.integers(0, 24, (height, width, 1), np.uint8)
    for path, pixels in zip(pair_paths(root, index), (image, mask), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), pixels)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure(folder: Path, pairs: int, height: int, width: int) -> dict[str, str]:
    root = folder / "data"
    map_on_all_cores(lambda index: write_pair(root, index, height, width), pairs, "Generating")

    def decoding(use: Callable[[Any], object], fork: bool) -> float:
        def decode(index: int) -> None:
            for path in pair_paths(root, index):
                use(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))

        return seconds(lambda: map_on_all_cores(decode, pairs, "Decoding", fork=fork))

    def start() -> None:
        open_data([str(root)], cache_dir=str(folder / "cache"))

    bare, fork = min((decoding(len, fork), fork) for fork in (False, True))
    # Kept to the end: a virtual machine fills memory that was just freed much faster than new.
    with open(folder / "pixels", "ab", buffering=0) as file:
        floor = decoding(file.write, fork)
        os.fsync(file.fileno())
    first, flush, second = seconds(start), seconds(wait_for_writes), seconds(start)
    return {
        "Pairs": f"{pairs:,}",
        "Size": f"{width}x{height}",
        "Bare decoding, s": f"{bare:.2f}",
        "Decoding and writing, s": f"{floor:.2f}",
        "First start, s": f"{first:.2f}",
        "Of bare decoding's speed": f"{bare / first:.0%}",
        "Of decoding and writing's": f"{floor / first:.0%}",
        "Background flush, s": f"{flush:.2f}",
        "Second start, s": f"{second:.2f}",
        "Open files": str(psutil.Process().num_fds()),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--pairs", type=int, nargs="+", default=[10_000])
    parser.add_argument("--size", type=int, nargs=2, default=[360, 480], metavar=("H", "W"))
    parser.add_argument("--folder", help="where the temporary data and cache go")
    args = parser.parse_args(argv)
    for number, pairs in enumerate(args.pairs):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            row = measure(Path(folder), pairs, *args.size)
        if number == 0:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(row.values()), "|", flush=True)


if __name__ == "__main__":
    main()
