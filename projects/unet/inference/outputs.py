"""The files that `unet predict` writes."""

import csv
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ..data import DataInfo
from ..errors import UserError
from .counting import RegionCounter
from .drawing import overlay, palette
from .jobs import Job

_MARKER = ".unet-predict"
_JPEG_MAX_SIDE = 65_500


class OutputFolder:
    def __init__(self, root: str | Path, info: DataInfo) -> None:
        self.root, self.info = Path(root), info
        self.folders = [self.root / name for name in ("masks", "overlays", "probabilities")]
        self.table = self.root / "areas.csv"
        masks, overlays, probabilities = self.folders
        self.png_mask = lambda job: masks / f"{job.name}.png"
        self.tiff_mask = lambda job: masks / f"{job.name}.tif"
        self.overlay = lambda job: overlays / f"{job.name}.jpg"
        self.probabilities = lambda job: probabilities / f"{job.name}.npy"

    def files(self, job: Job) -> list[Path]:
        """Every file that the job may write."""
        return [self.png_mask(job), self.tiff_mask(job), self.overlay(job), self.probabilities(job)]

    def claim(self, jobs: Sequence[Job]) -> None:
        """Create the folder, once sure that only earlier predictions can be overwritten."""
        sources = {_identity(job.source) for job in jobs} - {None}
        for path in (path for job in jobs for path in self.files(job)):
            if _identity(path) in sources:
                raise UserError(f"{path} is an input, and would be overwritten. Change --output.")
        if not (self.root / _MARKER).exists():
            taken = [f for f in self.folders if f.is_dir() and any(f.iterdir())]
            if taken or self.table.exists():
                raise UserError(
                    f"{[*taken, self.table][0]} was not written by `unet predict`, and could be "
                    "overwritten. Change --output."
                )
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / _MARKER).write_text("`unet predict` may overwrite its files in this folder.\n")

    def clear(self, job: Job) -> None:
        """Remove an earlier run's files, which would pass for this run's."""
        for path in self.files(job):
            path.unlink(missing_ok=True)

    def write_png_mask(self, job: Job, labels: np.ndarray) -> None:
        """H,W labels as a palette PNG, or a 16-bit grey one past 256 classes."""
        picture = Image.fromarray(labels if labels.dtype == np.uint8 else labels.view(np.uint16))
        if labels.dtype == np.uint8:
            picture.putpalette(palette(self.info).tobytes())
        with replacing(self.png_mask(job)) as path:
            picture.save(path, "PNG", compress_level=1, compress_type=zlib.Z_RLE)

    def write_overlay(self, job: Job, image: np.ndarray, labels: np.ndarray) -> None:
        step = -(-max(labels.shape) // _JPEG_MAX_SIDE)
        picture = overlay(image[::step, ::step], labels[::step, ::step], self.info)
        cv2.cvtColor(picture, cv2.COLOR_RGB2BGR, picture)
        with replacing(self.overlay(job)) as path:
            path.write_bytes(cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].data)

    @contextmanager
    def probability_writer(
        self, job: Job, height: int, width: int
    ) -> Iterator[Callable[[int, np.ndarray], None]]:
        """A function of a top row and a K,h,W band, which fills a K,H,W float32 `.npy` file."""
        shape = self.info.num_classes, height, width
        # A memory map would count the whole file as resident memory.
        with replacing(self.probabilities(job)) as path, path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            start = file.tell()

            def write(top: int, band: np.ndarray) -> None:
                for class_id, plane in enumerate(band):
                    file.seek(start + (class_id * height + top) * plane[0].nbytes)
                    file.write(plane.data)

            yield write

    @contextmanager
    def table_writer(self) -> Iterator[Callable[[Job, RegionCounter], None]]:
        """A function that adds an image's rows, one a class, to the table."""
        self.table.unlink(missing_ok=True)
        with self.table.open("w", newline="", encoding="utf-8", errors="replace") as file:
            table = csv.writer(file)
            table.writerow(["image", "mask", "class_id", "class", "pixels", "share", "regions"])

            def write(job: Job, counts: RegionCounter) -> None:
                masks = self.png_mask(job), self.tiff_mask(job)
                mask = next(filter(Path.exists, masks)).relative_to(self.root).as_posix()
                image, shares = _as_text(str(job.source)), counts.pixels / counts.pixels.sum()
                table.writerows(
                    [image, mask, i, _as_text(name)]
                    + [counts.pixels[i], f"{shares[i]:.8f}", counts.regions[i]]
                    for i, name in enumerate(self.info.class_names)
                )
                file.flush()

            yield write


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` on success, so that no file is ever half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _identity(path: Path) -> tuple[int, int] | None:
    if not path.exists():
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


def _as_text(cell: str) -> str:
    """Stop a spreadsheet from reading the cell as a formula."""
    formula = cell.startswith(("\t", "\r")) or cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if formula else cell
