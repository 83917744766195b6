"""`unet check` into an empty cache, beside filling MONAI's cache, which checks nothing."""

import os
import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2

from unet.data.opening import open_data
from unet.data.store.cache import Cache, wait_for_writes
from unet.data.store.parallel import map_on_all_cores

from .cases import FRAMES, GREY, MANY_CLASSES, TILES, Images, pairs
from .files import command
from .peer_loading import cached
from .race import Clock, Options
from .table import Table

ROWS = {
    "frames": FRAMES,
    "grey": GREY,
    "classes": MANY_CLASSES,
    "1000 tiles": replace(TILES, count=1000),
    "1000 of 64²": Images(1000, 64, 64),
    "10000 of 64²": Images(10_000, 64, 64),
}


def run(options: Options) -> None:
    ways = {"unet": _check, "MONAI": _monai, "bare decoding": _decode, "second start": _open}
    table = Table("Checking and caching, seconds", list(ways), options)
    for row, images in options.chosen_rows(ROWS).items():
        root = images.folder(options.folder)
        table.race(row, {name: partial(way, root=root) for name, way in ways.items()})


def _check(clock: Clock, root: Path) -> None:
    def work() -> None:
        command(["check", str(root)])
        wait_for_writes()
        shutil.rmtree(Cache().folder)

    clock.repeat(work)


def _open(clock: Clock, root: Path) -> None:
    clock.repeat(lambda: len(open_data([str(root)]).test))


def _monai(clock: Clock, root: Path) -> None:
    clock.repeat(lambda: len(cached(pairs(root))))


def _decode(clock: Clock, root: Path) -> None:
    files = [os.fspath(path) for pair in pairs(root) for path in pair]

    def decode(index: int) -> None:
        cv2.imread(files[index], cv2.IMREAD_UNCHANGED)

    clock.repeat(lambda: len(map_on_all_cores(decode, len(files), "Decoding")))
