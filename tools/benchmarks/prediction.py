"""The predictor and the ONNX file, from an image in host memory to labels in host memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from unet import Predictor

from .cases import FRAMES, GREY, MANY_CLASSES, TILES, Images, checkpoint
from .labellers import Labeller, builders
from .race import Clock, Options, isolated
from .table import Table

_SQUARE = Images(1, 1024, 1024)
ROWS: dict[str, tuple[str, Images]] = {
    "frame": ("small", replace(FRAMES, count=1)),
    "tile": ("small", replace(TILES, count=1)),
    "medium": ("medium", _SQUARE),
    "paper": ("paper", _SQUARE),
    "resnet34": ("resnet34", _SQUARE),
    "grey": ("small", replace(GREY, count=8)),
    "classes": ("small", replace(MANY_CLASSES, count=1)),
    "2590²": ("small", Images(1, 2590, 2590)),
    "8192²": ("small", Images(1, 8192, 8192)),
}
_TILED_ROWS = ("2590²", "8192²")  # Too large to take whole, and a tenth of that
CORNER = 512  # Labels are compared here.


def run(options: Options) -> None:
    whole = ["unet", "PyTorch", "compiled", "ONNX Runtime", "OpenVINO"]
    table = Table("Prediction, seconds", [*whole, "MONAI", "stock"], options, compares_labels=True)
    for row, (network, images) in options.chosen_rows(ROWS).items():
        names = ["unet", "MONAI"] if row in _TILED_ROWS else whole + ["stock"] * (row == "frame")
        weights = checkpoint(network, images, options.folder)
        ways = builders(weights, [name for name in names if name in table.names])
        race_labels(table, row, ways, weights, images)


def race_labels(
    table: Table, row: str, ways: dict[str, Callable[[], Labeller]], weights: Path, images: Images
) -> None:
    pixels = [images.make(index)[0] for index in range(images.count)]
    contenders = {name: partial(_label, build=way, images=pixels) for name, way in ways.items()}
    table.race(row, contenders, expected=isolated(eager_corner, weights, pixels[0]))


def _label(clock: Clock, build: Callable[[], Labeller], images: list[np.ndarray]) -> None:
    labeller = build()
    clock.repeat(lambda: [labeller(image) for image in images][0][:CORNER, :CORNER])


def eager_corner(weights: Path, image: np.ndarray) -> np.ndarray:
    context = image[: CORNER * 3 // 2, : CORNER * 3 // 2]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return Predictor(weights, ["SOLVER.EAGER", True])(context)[:CORNER, :CORNER]
