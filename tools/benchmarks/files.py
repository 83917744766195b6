"""`unet predict` and `--eval-only`, from disk to disk. Each call loads the model again."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import unet_command

from .cases import FRAMES, GREY, MANY_CLASSES, TILES, Images, checkpoint, pairs
from .labellers import Labeller, builders
from .race import Clock, Options
from .table import Table

_PEERS = ["PyTorch", "ONNX Runtime", "OpenVINO"]
ROWS = {
    "frames": FRAMES,
    "grey": GREY,
    "100 tiles": TILES,
    "1000 tiles": replace(TILES, count=1000),
}
REPORT_ROWS = {**ROWS, "classes": MANY_CLASSES}


def run(options: Options) -> None:
    def words(weights: Path, root: Path) -> list[str]:
        return ["predict", str(weights), f"{root}/images/val", "--output", "out", "--no-overlays"]

    _run("Files to masks, seconds", ROWS, words, write_masks, options)


def run_report(options: Options) -> None:
    def words(weights: Path, root: Path) -> list[str]:
        return ["train", "--eval-only", "--data", f"{root}:val", "MODEL.WEIGHTS", str(weights)]

    _run("Scoring, with unet's report, seconds", REPORT_ROWS, words, _score, options)


def _run(
    title: str,
    rows: dict[str, Images],
    words: Callable[[Path, Path], list[str]],
    peer: Callable[..., None],
    options: Options,
) -> None:
    table = Table(title, ["unet", *_PEERS], options)
    for row, images in options.chosen_rows(rows).items():
        weights, root = checkpoint("small", images, options.folder), images.folder(options.folder)
        contenders = {"unet": partial(repeat_command, words=words(weights, root))}
        for name, build in builders(weights, _PEERS).items():
            contenders[name] = partial(peer, build=build, files=pairs(root, "val"))
        table.race(row, contenders)


def command(words: list[str]) -> None:
    if status := unet_command.main(words):
        raise RuntimeError(f"`unet {' '.join(words)}` ended with status {status}")


def repeat_command(clock: Clock, words: list[str]) -> None:
    clock.repeat(partial(command, words))


def write_masks(clock: Clock, build: Callable[[], Labeller], files: list) -> None:
    def work() -> None:
        with ThreadPoolExecutor() as pool:
            for index, labels in enumerate(_labelled(build(), files, pool)):
                pool.submit(cv2.imwrite, f"{index}.png", labels)

    clock.repeat(work)


def _score(clock: Clock, build: Callable[[], Labeller], files: list) -> None:
    """A confusion matrix alone."""

    def work() -> np.ndarray:
        matrix = np.zeros(256**2, np.int64)
        with ThreadPoolExecutor() as pool:
            masks = pool.map(_read, (mask for _, mask in files))
            for labels, mask in zip(_labelled(build(), files, pool), masks, strict=True):
                cells = mask[..., 0].astype(np.uint16) << 8 | labels
                matrix += np.bincount(cells.ravel(), minlength=len(matrix))
        return matrix

    clock.repeat(work)


def _labelled(labeller: Labeller, files: list, pool: ThreadPoolExecutor) -> Iterator[np.ndarray]:
    return map(labeller, pool.map(_read, (image for image, _ in files)))


def _read(path: Path) -> np.ndarray:
    pixels = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    assert pixels is not None
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if pixels.ndim == 3 else pixels[..., None]
