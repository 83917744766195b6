"""Segment files and folders. Reading, computing and writing overlap."""

import os
import sys
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from ..errors import UserError
from .background import map_ahead
from .counting import RegionCounter
from .jobs import Job, find_jobs
from .outputs import OutputFolder, replacing
from .predictor import Predictor
from .streaming import stream_tiff
from .tiff import TIFF_SUFFIXES, TiffSource, write_tiff_mask
from .transfer import download

STREAM_PIXELS = 8192 * 8192  # A larger TIFF is streamed, and its mask is a TIFF.
_QUEUE_BYTES = 512 << 20  # For images that wait to be segmented, and as much for those to write.
_FILE_ERRORS = (UserError, OSError, MemoryError, torch.OutOfMemoryError)


class Summary(NamedTuple):
    done: int
    problems: list[str]


class _Input(NamedTuple):
    image: np.ndarray | None  # None: to be streamed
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
    folder = OutputFolder(output, predictor.info)
    jobs, problems = find_jobs(inputs, skip=folder.folders)
    if not jobs:
        raise UserError("\n".join(problems) or "There are no inputs.")
    folder.claim(jobs)
    for problem in problems:
        print(f"Skipped {problem}", file=sys.stderr)

    done = 0
    with folder.table_writer() as add_rows, tqdm(total=len(jobs), unit="image") as progress:

        def finish(job: Job, result: Future[RegionCounter]) -> None:
            nonlocal done
            try:
                counts = result.result()
            except _FILE_ERRORS as error:
                problems.append(f"{job.source}: {str(error).removeprefix(f'{job.source}: ')}")
                progress.write(f"Skipped {problems[-1]}", file=sys.stderr)
            else:
                add_rows(job, counts)
                done += 1
            progress.update()

        _Pipeline(predictor, folder, overlays, probabilities).run(jobs, finish)
    return Summary(done, problems)


class _Pipeline:
    def __init__(
        self, predictor: Predictor, output: OutputFolder, overlays: bool, probabilities: bool
    ) -> None:
        self.predictor, self.segmenter, self.output = predictor, predictor.segmenter, output
        self.overlays, self.probabilities = overlays, probabilities
        self._largest_bytes = 0

    def run(self, jobs: list[Job], finish: Callable[[Job, Future[RegionCounter]], None]) -> None:
        """Call `finish` for each job in order, with its counts or its error."""
        writing: deque[tuple[Job, Future[RegionCounter]]] = deque()
        reads = map_ahead(self._read, jobs, self._queue_length)
        with ThreadPoolExecutor() as writers, closing(reads):
            for job, read in zip(jobs, reads, strict=True):
                try:
                    self.output.clear(job)
                    result = writers.submit(self._compute(job, read.result()))
                except _FILE_ERRORS as error:
                    result = Future()
                    result.set_exception(error.with_traceback(None))
                writing.append((job, result))
                while writing and (len(writing) > self._queue_length() or writing[0][1].done()):
                    finish(*writing.popleft())
            for job, result in writing:
                finish(job, result)

    def _queue_length(self) -> int:
        fitting = _QUEUE_BYTES // self._largest_bytes if self._largest_bytes else 1
        return max(min(fitting, os.cpu_count() or 1), 1)

    def _read(self, job: Job) -> _Input:
        tiff = _tiff_header(job.source)
        if tiff and tiff.height * tiff.width > STREAM_PIXELS:
            if tiff.streamable and self.segmenter.can_stream(tiff.height, tiff.width):
                return _Input(None, tiff)
            self.segmenter.check_memory(tiff.height, tiff.width, self.probabilities)
        return _Input(self.predictor.read(job.source), tiff)

    def _compute(self, job: Job, loaded: _Input) -> Callable[[], RegionCounter]:
        """Run the network, and return the work that is left for a writer."""
        image, tiff = loaded
        if image is None:
            assert tiff is not None
            wanted = {"overlays": self.overlays, "probabilities": self.probabilities}
            counts = stream_tiff(self.segmenter, job, tiff, self.output, **wanted)
            return lambda: counts
        if self.probabilities:
            logits = self.segmenter.logits(image)
            labels, scores = download(self.segmenter.to_labels(logits)), download(logits.softmax(0))
        else:
            labels, scores = download(self.segmenter.labels(image)), None
        held = image.nbytes + labels.nbytes + (0 if scores is None else scores.nbytes)
        self._largest_bytes = max(self._largest_bytes, held)
        return lambda: self._write(job, image, labels, scores, tiff)

    def _write(
        self,
        job: Job,
        image: np.ndarray,
        labels: np.ndarray,
        scores: np.ndarray | None,
        tiff: TiffSource | None,
    ) -> RegionCounter:
        self.output.write_png_mask(job, labels)
        if tiff and tiff.geo_tags:
            with replacing(self.output.tiff_mask(job)) as path:
                write_tiff_mask(path, [labels], tiff, self.segmenter.info)
        if self.overlays:
            self.output.write_overlay(job, image, labels)
        if scores is not None:
            with self.output.probability_writer(job, *labels.shape) as write:
                write(0, scores)
        counts = RegionCounter(self.segmenter.num_classes)
        counts.add(labels)
        return counts


def _tiff_header(path: Path) -> TiffSource | None:
    try:
        return TiffSource(path) if path.suffix.lower() in TIFF_SUFFIXES else None
    except UserError:
        return None  # The image reader goes by the content, and names any damage.
