"""Which files to segment, and the name of each one's outputs."""

import hashlib
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from ..io.images import list_images

_LONGEST_NAME = 251  # In bytes: file systems allow 255, and the suffix takes four.


class Job(NamedTuple):
    source: Path
    name: str  # Of its outputs: a relative path with no suffix


def find_jobs(inputs: Sequence[str | Path], skip: Sequence[Path]) -> tuple[list[Job], list[str]]:
    """A job for each image among the files and folders, and a message for each input with none.

    Images in the `skip` folders are left out, unless an input points inside those.
    """
    found: dict[Path, tuple[Path, Path]] = {}
    problems = []
    for given in map(Path, inputs):
        try:
            root, images = _expand(given, skip)
        except UserError as error:
            problems.append(str(error))
            continue
        for image in images:
            found.setdefault(Path(os.path.abspath(image)), (image, Path(os.path.abspath(root))))
    names = _distinct_names({path: root for path, (_, root) in found.items()})
    jobs = [Job(image, name) for (image, _), name in zip(found.values(), names, strict=True)]
    return jobs, problems


def renamed_where_taken(jobs: Sequence[Job], is_taken: Callable[[str, Path], bool]) -> list[Job]:
    """The jobs. A name that belongs to another image gets the image's folder put before it."""
    used, renamed = {name_key(job.name) for job in jobs}, []
    for job in jobs:
        if is_taken(job.name, job.source):
            folder = Path(os.path.abspath(job.source)).parents[: job.name.count("/") + 1][-1].name
            names = _alternatives(f"{folder}/{job.name}".lstrip("/"))
            free = next(n for n in names if name_key(n) not in used and not is_taken(n, job.source))
            used.add(name_key(free))
            job = Job(job.source, free)
        renamed.append(job)
    return renamed


def _expand(given: Path, skip: Sequence[Path]) -> tuple[Path, list[Path]]:
    if given.is_file():
        return given.parent, [given]
    if not given.is_dir():
        raise UserError(f"{given}: there is no such file or folder")
    root = given.resolve()
    below = [f.relative_to(root) for f in map(Path.resolve, skip) if root in f.parents]
    images = [
        image
        for image in list_images(given)
        if not any(image.is_relative_to(given / folder) for folder in below)
    ]
    if not images:
        raise UserError(f"{given}: holds no images")
    return given, images


def _distinct_names(roots: dict[Path, Path]) -> list[str]:
    """Each path below its root, without its suffix; with more of the path where names clash."""
    paths = [path.relative_to(root) for path, root in roots.items()]
    stems = {
        (name_key(path.with_suffix("")), root)
        for path, root in zip(paths, roots.values(), strict=True)
    }
    if len({stem for stem, _ in stems}) < len(stems):
        common = os.path.commonpath(list(roots.values()))
        paths = [path.relative_to(common) for path in roots]
    uses = Counter(name_key(path.with_suffix("")) for path in paths)
    shortened = (p.with_suffix("") if uses[name_key(p.with_suffix(""))] == 1 else p for p in paths)
    taken: dict[str, str] = {}
    for path in shortened:
        free = next(name for name in _alternatives(path.as_posix()) if name_key(name) not in taken)
        taken[name_key(free)] = free
    return list(taken.values())


def _alternatives(name: str) -> Iterator[str]:
    """The name, and then with a number. The end of one that is too long becomes its digest."""
    folder, slash, stem = name.rpartition("/")
    for number in count(1):
        own = f"{stem}~{number}" if number > 1 else stem
        if len(stored := os.fsencode(own)) > _LONGEST_NAME:
            start = stored[: _LONGEST_NAME - 9].decode(errors="ignore")
            own = f"{start}~{hashlib.sha256(stored).hexdigest()[:8]}"
        yield folder + slash + own


def name_key(name: str | Path) -> str:
    """Names with one key are one file on some file systems."""
    return unicodedata.normalize("NFC", str(name)).casefold()
