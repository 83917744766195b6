"""The folder of `unet predict`, where only files that are still as it wrote them are replaced."""

import functools
import os
import re
import shutil
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from ...errors import UserError
from ...io.images import read_raster
from ...metadata.info import DataInfo
from ...regions.counting import RegionCounter
from ..jobs import Job, renamed_where_taken
from .record import Entry, Record, file_digest
from .table import read_table, write_table

_MARKER, _RECORD, _STAGING = ".unet-predict", ".unet-predict.jsonl", ".unet-predict.partial"
_LOCK, _TABLE = ".unet-predict.lock", "areas.csv"


class Kind(NamedTuple):
    folder: str
    suffix: str

    def path(self, name: str, variant: str = "") -> str:
        return f"{self.folder}{variant}/{name}{self.suffix}"


PNG_MASK, TIFF_MASK = MASKS = Kind("masks", ".png"), Kind("masks", ".tif")
OVERLAY, PROBABILITIES = Kind("overlays", ".jpg"), Kind("probabilities", ".npy")
KINDS = (*MASKS, OVERLAY, PROBABILITIES)
_FOLDER = re.compile(rf"({'|'.join(kind.folder for kind in KINDS)})(\.(new|old)\d*)?")

Staged = dict[Kind, Path]


def output_folders(root: Path) -> list[Path]:
    """Those below `root` that hold predictions."""
    return [path for path in root.glob("*") if _FOLDER.fullmatch(path.name) and path.is_dir()]


@contextmanager
def open_output(root: Path, info: DataInfo) -> Iterator["OutputFolder"]:
    """The folder, for this run alone. However the run ends, the table is brought up to date."""
    taken = [f for f in output_folders(root) if any(f.iterdir())] + list(root.glob(_TABLE))
    if taken and not (root / _MARKER).exists():
        raise UserError(
            f"{taken[0]} was not written by `unet predict`, and predictions could pass for its "
            "own. Change --output."
        )
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARKER).touch()
    with _locked(root / _LOCK):
        (root / _STAGING).mkdir(exist_ok=True)
        output = OutputFolder(root, info)
        try:
            yield output
        finally:
            try:
                output.update_table()
                output.record.compact()
            finally:
                shutil.rmtree(root / _STAGING, ignore_errors=True)


class OutputFolder:
    def __init__(self, root: Path, info: DataInfo) -> None:
        self.root, self.info, self.record = root, info, Record(root / _RECORD)
        if not self.record[""].files:  # The table's own entry
            for entry in read_table(root / _TABLE):
                if not self.record[entry.name].source:
                    self.record.put(self._presumed(entry))

    def claim(self, jobs: Sequence[Job]) -> list[Job]:
        """The jobs, under names that no other image has. Their earlier outputs become stale."""
        given, jobs = jobs, renamed_where_taken(jobs, self._is_taken)
        inputs = {_identity(job.source) for job in jobs} - {None}
        for job in dict.fromkeys([*given, *jobs]):
            earlier = (path for path, _ in self.record[job.name].files)
            for path in map(self.root.joinpath, (*(k.path(job.name) for k in KINDS), *earlier)):
                if _identity(path) in inputs:
                    raise UserError(f"{path} is an input, and an output too. Change --output.")
        sources = {os.path.realpath(job.source) for job in jobs}
        sources |= {self.record[job.name].source for job in jobs} - {""}  # Those that moved
        outdated = [entry for entry in self.record.entries.values() if entry.source in sources]
        for entry in outdated:
            self.record.put(replace(entry, stale=True))
        if outdated:
            self.update_table()
        return jobs

    def scratch_file(self) -> Path:
        return self.root / _STAGING / uuid.uuid4().hex

    @contextmanager
    def staging(self) -> Iterator[Staged]:
        """Where to write each kind of file, ahead of `commit`. A failure removes them."""
        staged: Staged = defaultdict(self.scratch_file)
        try:
            yield staged
        except BaseException:
            for path in staged.values():
                path.unlink(missing_ok=True)
            raise

    def commit(self, job: Job, staged: Staged, counts: RegionCounter) -> list[str]:
        """Put the staged files in place of the job's earlier ones. Returns notes for the user."""
        earlier = self.record[job.name]
        digests = {kind: file_digest(path) for kind, path in staged.items()}
        ours = earlier.digests | set(digests.values())
        found = functools.cache(lambda path: file_digest(self.root / path))
        kept: dict[str, None] = {}

        def is_free(path: str) -> bool:
            if os.path.lexists(self.root / path) and found(path) not in ours:
                kept[path] = None
            return path not in kept

        def place(kind: Kind) -> str:
            """If the user edited a mask, all the new files go to `.new` folders together."""
            free = (v for v in _variants("new") if all(is_free(k.path(job.name, v)) for k in MASKS))
            return next(filter(is_free, (kind.path(job.name, variant) for variant in free)))

        targets = {kind: place(kind) for kind in staged}
        files = [(targets[kind], digests[kind]) for kind in staged]
        # Recorded first: after a kill, the old files and the new ones are both known as ours.
        self.record.put(replace(earlier, files=[*earlier.files, *files], stale=True))
        obsolete = {path for path, _ in earlier.files if found(path) in ours}
        notes = []
        if earlier.presumed:
            doubtful = sorted(path for path in obsolete if found(path) not in digests.values())
            notes += [self._set_aside(*path.partition("/")) for path in doubtful]
        for kind, path in targets.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged[kind], self.root / path)
        for path in obsolete - set(targets.values()):
            (self.root / path).unlink(missing_ok=True)

        mask, info = targets.get(PNG_MASK) or targets[TIFF_MASK], self.info
        pixels, regions = counts.pixels.tolist(), counts.regions.tolist()
        classes = list(zip(info.class_names, info.mask_values, pixels, regions, strict=True))
        source = str(job.source), os.path.realpath(job.source), file_digest(job.source)
        self.record.put(Entry(job.name, *source, files, mask, classes))
        if kept:
            moved = (path for kind, path in targets.items() if path != kind.path(job.name))
            notes.append(
                f"Kept {', '.join(kept)}: edited, or not known to be a prediction. "
                f"The new prediction is {', '.join(moved)}"
            )
        return notes

    def update_table(self) -> None:
        """List every mask in the folder."""
        entries = sorted(self.record.entries.values(), key=lambda entry: entry.name)
        listed = (entry for entry in entries if entry.mask and (self.root / entry.mask).is_file())
        scratch, earlier = self.scratch_file(), self.record[""]
        write_table(scratch, ((entry, self._status(entry)) for entry in listed))
        files = [(_TABLE, file_digest(scratch))]
        self.record.put(known := replace(earlier, files=[*earlier.files, *files]))
        table = self.root / _TABLE
        if os.path.lexists(table) and file_digest(table) not in known.digests:
            print(self._set_aside(table.stem, table.suffix), file=sys.stderr)
        scratch.replace(table)
        self.record.put(replace(earlier, files=files))

    def _status(self, entry: Entry) -> str:
        if file_digest(self.root / entry.mask) not in entry.digests:
            return "edited"
        if entry.stale:
            return "stale"
        return "current" if entry.mask.startswith("masks/") else "alternative"

    def _is_taken(self, name: str, source: Path) -> bool:
        """Whether the name has another image's mask. An image that has moved is the same."""
        entry = self.record[name]
        if entry.source in ("", os.path.realpath(source)):
            return False
        masks = entry.mask, *(kind.path(entry.name) for kind in MASKS)
        return any(os.path.isfile(self.root / mask) for mask in masks) and (
            os.path.exists(entry.source) or file_digest(source) != entry.source_digest
        )

    def _set_aside(self, stem: str, *rest: str) -> str:
        """Put `.old` after the first part of a path, and say so."""
        paths = (self.root / "".join([stem, variant, *rest]) for variant in _variants("old"))
        path, free = next(paths), next(path for path in paths if not os.path.lexists(path))
        free.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, free)
        return f"Kept {path} as {free}: it may have been edited."

    def _presumed(self, entry: Entry) -> Entry:
        """An entry from the table, with its files but for masks whose areas have changed."""
        files = []
        for kind in KINDS:
            digest = file_digest(self.root / (path := kind.path(entry.name)))
            if digest and not (kind in MASKS and _has_other_areas(self.root / path, entry)):
                files.append((path, digest))
        return replace(entry, files=files, presumed=True)


def _has_other_areas(mask: Path, entry: Entry) -> bool:
    with suppress(UserError, MemoryError):  # Too large to say
        values = read_raster(mask).pixels
        return any(np.count_nonzero(values == v) != pixels for _, v, pixels, _ in entry.classes)
    return False


def _variants(word: str) -> Iterator[str]:
    yield from ("", f".{word}")
    yield from (f".{word}{number}" for number in count(2))


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The system releases the lock of a process that is killed."""
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print(f"Waiting for another prediction into {path.parent}", file=sys.stderr)
        lock.acquire()
    except (OSError, NotImplementedError):
        pass  # Some network file systems have no locks.
    try:
        yield
    finally:
        lock.release()


def _identity(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None
