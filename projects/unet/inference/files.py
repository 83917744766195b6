"""Segment files and folders. Reading, computing and writing overlap."""

import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..errors import UserError
from ..hardware import core_count
from ..io.raster import Raster
from ..io.threads import map_ahead
from ..io.tiff_stream import TIFF_SUFFIXES, TiffSource
from ..regions.counting import RegionCounter
from .jobs import Job, find_jobs
from .no_data import mark_labels, mark_scores
from .outputs.folder import (
    OVERLAY,
    PNG_MASK,
    PROBABILITIES,
    TIFF_MASK,
    OutputFolder,
    open_output,
    output_folders,
)
from .outputs.writers import probability_writer, write_overlay, write_png_mask, write_tiff_mask
from .predictor import Predictor
from .streaming import stream_tiff

STREAM_PIXELS = 8192 * 8192  # A larger TIFF is streamed, and its mask is a TIFF.
_QUEUE_BYTES = 512 << 20  # For images that wait to be segmented, and as much for those to write.
_FILE_ERRORS = (UserError, OSError, MemoryError)

Notes = list[str]  # For the user, on one image's files


class Summary(NamedTuple):
    done: int
    problems: list[str]


class _Input(NamedTuple):
    image: Raster | None  # None: to be streamed
    zoom: float
    tiff: TiffSource | None


def predict_files(
    predictor: Predictor,
    inputs: Sequence[str | Path],
    output: str | Path,
    *,
    overlays: bool = True,
    probabilities: bool = False,
) -> Summary:
    """Write masks, overlays and a table of areas for every image among the files and folders.

    A bad file is named on standard error and in the summary, and the rest are done.
    """
    jobs, problems = find_jobs(inputs, skip=output_folders(Path(output)))
    if not jobs:
        raise UserError("\n".join(problems) or "There are no inputs.")
    for problem in problems:
        print(f"Skipped {problem}", file=sys.stderr)

    done = 0

    def finish(job: Job, result: Future[Notes]) -> None:
        nonlocal done
        try:
            notes = result.result()
        except _FILE_ERRORS as error:
            problems.append(f"{job.source}: {str(error).removeprefix(f'{job.source}: ')}")
            notes = [f"Skipped {problems[-1]}"]
            if earlier := folder.record[job.name].mask:
                notes.append(f"Kept its earlier {earlier}, marked as stale in the table.")
        else:
            done += 1
        for note in notes:
            progress.write(note, file=sys.stderr)
        progress.update()

    with open_output(Path(output), predictor.info) as folder:
        named = folder.claim(jobs)
        for job, own in zip(jobs, named, strict=True):
            if own != job:
                note = f"{job.source} is named {own.name}, since {job.name} is another image's."
                print(note, file=sys.stderr)
        with tqdm(total=len(jobs), unit="image") as progress:
            _Pipeline(predictor, folder, overlays, probabilities).run(named, finish)
    return Summary(done, problems)


class _Pipeline:
    def __init__(
        self, predictor: Predictor, output: OutputFolder, overlays: bool, probabilities: bool
    ) -> None:
        self.predictor, self.segmenter, self.output = predictor, predictor.segmenter, output
        self.overlays, self.probabilities = overlays, probabilities
        self.info, self._cores, self._largest_bytes = predictor.info, core_count(), 0

    def run(self, jobs: list[Job], finish: Callable[[Job, Future[Notes]], None]) -> None:
        """Call `finish` for each job in order, with its notes or its error."""
        writing: deque[tuple[Job, Future[Notes]]] = deque()
        reads = map_ahead(self._read, jobs, self._queue_length)
        with ThreadPoolExecutor() as writers, closing(reads):
            for job, read in zip(jobs, reads, strict=True):
                try:
                    result = writers.submit(self._compute(job, read.result()))
                except (*_FILE_ERRORS, self.segmenter.network.out_of_memory) as error:
                    result = Future()
                    result.set_exception(UserError(str(error)))  # Its traceback holds the image.
                writing.append((job, result))
                while writing and (len(writing) > self._queue_length() or writing[0][1].done()):
                    finish(*writing.popleft())
            for job, result in writing:
                finish(job, result)

    def _queue_length(self) -> int:
        fitting = _QUEUE_BYTES // self._largest_bytes if self._largest_bytes else 1
        return max(min(fitting, self._cores), 1)

    def _read(self, job: Job) -> _Input:
        tiff = _tiff_header(job.source, self.info.exif)
        if tiff and tiff.height * tiff.width > STREAM_PIXELS:
            zoom = self.predictor.zoom(tiff.pixel_size, job.source)
            if tiff.streamable and self.segmenter.can_stream(tiff.height, tiff.width, zoom):
                return _Input(None, zoom, tiff)
            self.segmenter.check_memory(tiff.height, tiff.width, self.probabilities, zoom)
        return _Input(*self.predictor.read(job.source), tiff)

    def _compute(self, job: Job, loaded: _Input) -> Callable[[], Notes]:
        """Run the network, and return the work that is left for a writer."""
        image, zoom, tiff = loaded
        if image is None:
            assert tiff is not None
            wanted = {"overlays": self.overlays, "probabilities": self.probabilities}
            with self.output.staging() as files:
                counts = stream_tiff(self.predictor, tiff, zoom, files, **wanted)
                notes = self.output.commit(job, files, counts)
            return lambda: notes
        labels, scores = self.segmenter.predict(image.pixels, zoom, self.probabilities)
        held = image.pixels.nbytes + labels.nbytes + (0 if scores is None else scores.nbytes)
        self._largest_bytes = max(self._largest_bytes, held)
        return lambda: self._write(job, image, labels, scores, tiff)

    def _write(
        self,
        job: Job,
        image: Raster,
        labels: np.ndarray,
        scores: np.ndarray | None,
        tiff: TiffSource | None,
    ) -> Notes:
        counts = RegionCounter(self.info.num_classes)
        counts.add(mark_labels(labels, image.valid, self.info.num_classes))
        with self.output.staging() as files:
            write_png_mask(files[PNG_MASK], labels, self.info)
            if tiff and tiff.geo_tags:
                write_tiff_mask(files[TIFF_MASK], [labels], tiff, self.info)
            if self.overlays:
                write_overlay(files[OVERLAY], image.pixels, labels, self.info)
            if scores is not None:
                with probability_writer(files[PROBABILITIES], scores.shape) as write:
                    write(0, mark_scores(scores, image.valid))
            return self.output.commit(job, files, counts)


def _tiff_header(path: Path, exif: bool) -> TiffSource | None:
    try:
        return TiffSource(path, exif) if path.suffix.lower() in TIFF_SUFFIXES else None
    except UserError:
        return None  # The image reader goes by the content, and names any damage.
