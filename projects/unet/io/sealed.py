"""YAML files that end in their own checksum, so that one that a user has edited is kept.

A file's `kind` is part of that line, so one kind never replaces another.
"""

import hashlib
import itertools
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
    """The first of a.yaml, a.resolved.yaml, a.resolved-2.yaml and so on that is replaceable."""
    endings = itertools.chain(["", ".resolved"], (f".resolved-{n}" for n in itertools.count(2)))
    paths = (path.with_stem(path.stem + ending) for ending in endings)
    return next(path for path in paths if is_replaceable(path, kind))


def _sealed(kind: str, content: bytes) -> bytes:
    checksum = hashlib.sha256(content).hexdigest()[:16]
    return content + f"# Once edited, this {kind} is never overwritten: {checksum}\n".encode()
