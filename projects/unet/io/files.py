"""Listing and reading files with errors that name them, and writing them whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..errors import UserError


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Name the file in any failure: decoders raise errors of every type on damaged input."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"no {error} entry" if isinstance(error, KeyError) else error
        cause = getattr(error, "strerror", None) or cause
        raise UserError(f"{path}: cannot be read: {cause}") from error


def read_text(path: Path | str) -> str:
    with reading(path):
        return Path(path).read_text(encoding="utf-8-sig")


def list_files(folder: str | Path) -> list[str]:
    """Sorted POSIX paths below `folder`, relative to it, without hidden and system files."""
    found: list[str] = []

    def visit(path: str, prefix: str, ancestors: tuple[str, ...]) -> None:
        real = os.path.realpath(path)
        if real in ancestors or os.path.basename(path) == "lost+found":
            return
        with reading(path), os.scandir(path) as scan:
            entries = [e for e in scan if e.name[0] != "." and e.name not in ("__MACOSX", "@eaDir")]
        for entry in entries:
            if entry.is_dir():
                visit(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                found.append(prefix + entry.name)

    visit(str(folder), "", ())
    return sorted(found)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write, sync, rename: after a kill or a full disk, `path` is the old file or the new one."""
    partial = path.with_name(f".{path.name[:50]}.partial")  # Within the limit of a name
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        if os.name == "posix":  # Windows cannot open a folder.
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    with replacing(path) as file:
        file.write(content)
