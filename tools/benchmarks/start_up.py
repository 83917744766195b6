"""Whole processes, with Python's start and the imports that the other suites leave out."""

import statistics
import subprocess
import sys
import tempfile
import timeit

from .cases import TILES, checkpoint, pairs
from .labellers import int8_onnx
from .race import Options
from .table import print_header, print_row

_ONNX_ROW = "The same with an INT8 file"


def run(options: Options) -> None:
    weights = checkpoint("small", TILES, options.folder)
    tile, _ = pairs(TILES.folder(options.folder))[0]
    rows = {
        "`unet --help`": (["--help"], 0),
        "A mistyped command": (["trian"], 2),
        "`unet predict` on one tile": (["predict", str(weights), str(tile), "--output", "out"], 0),
    }
    if options.chosen_rows({_ONNX_ROW: None}):
        rows[_ONNX_ROW] = ["predict", str(int8_onnx(weights)), str(tile), "--output", "out"], 0
    print_header("A whole process", ["Seconds, the median of three"])
    for row, (words, status) in options.chosen_rows(rows).items():
        print_row([row, f"{_seconds(words, status):.2f}"])


def _seconds(words: list[str], status: int) -> float:
    def call() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "unet_command", *words]
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        assert done.returncode == status, done.stderr

    return statistics.median(timeit.repeat(call, number=1, repeat=3))
