"""Tells this project's files from a user's, which are never overwritten.

A YAML file ends in its own checksum, so that an edit shows. Its `kind` is part of that line,
so one kind never replaces another.
"""

import hashlib
import itertools
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .files import write_atomically


def write_sealed(path: Path, kind: str, text: str) -> None:
    write_atomically(path, _sealed(kind, text.encode()))


def is_replaceable(path: Path, kind: str) -> bool:
    """Whether there is nothing at `path`, or a file of this kind just as it was written."""
    if not path.is_file():
        return not path.exists()
    lines = path.read_bytes().splitlines(keepends=True)
    return b"".join(lines) == _sealed(kind, b"".join(lines[:-1]))


def replaceable_path(path: Path, kind: str) -> Path:
    return _first_name(path, ".resolved", lambda other: is_replaceable(other, kind))


def marked_path(path: Path, mark: bytes) -> Path:
    """For a file that nobody edits, and which has `mark` among its first bytes."""

    def is_free(other: Path) -> bool:
        with suppress(OSError), other.open("rb") as file:
            return mark in file.read(1024)
        return not other.exists()

    return _first_name(path, ".unet", is_free)


def _first_name(path: Path, ending: str, is_free: Callable[[Path], bool]) -> Path:
    """Of a.yaml, a.resolved.yaml, a.resolved-2.yaml and so on."""
    endings = itertools.chain(["", ending], (f"{ending}-{n}" for n in itertools.count(2)))
    return next(filter(is_free, (path.with_stem(path.stem + end) for end in endings)))


def _sealed(kind: str, content: bytes) -> bytes:
    checksum = hashlib.sha256(content).hexdigest()[:16]
    return content + f"# Once edited, this {kind} is never overwritten: {checksum}\n".encode()
