"""What `unet predict` has written into a folder, so that it replaces nothing else."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

from ...io.files import write_atomically
from ..jobs import name_key


@dataclass(frozen=True)
class Entry:
    """One image's outputs. Their paths are relative to the folder."""

    name: str
    image: str = ""  # As the user gave it
    source: str = ""  # Its real path
    source_digest: str = ""
    files: list[tuple[str, str]] = field(default_factory=list)  # Path and digest
    mask: str = ""  # The one that was counted
    # Name, mask value, pixels and regions
    classes: list[tuple[str, int, int, int]] = field(default_factory=list)
    stale: bool = False  # A later run took up the image, and did not finish it.
    presumed: bool = False  # The files are older than the record, and may have been edited.

    @property
    def digests(self) -> set[str]:
        return {digest for _, digest in self.files}


class Record:
    """Entries by name, as lines of JSON. A change is one more line, so a kill loses no other."""

    def __init__(self, path: Path) -> None:
        self.path, self._appending = path, Lock()
        self.entries: dict[str, Entry] = {}
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError, TypeError):  # Cut short
                entry = Entry(**json.loads(line))
                if all(is_inside(file) for file, _ in entry.files):
                    self.entries[name_key(entry.name)] = entry

    def __getitem__(self, name: str) -> Entry:
        return self.entries.get(name_key(name)) or Entry(name)

    def put(self, entry: Entry) -> None:
        with self._appending:
            with self.path.open("a") as file:
                file.write(_line(entry))
            self.entries[name_key(entry.name)] = entry

    def compact(self) -> None:
        """Keep only the last line of each name."""
        write_atomically(self.path, "".join(map(_line, self.entries.values())).encode())


def file_digest(path: Path) -> str:
    """Of the content; empty where there is no file to read."""
    digest = hashlib.sha256()
    if not os.path.isfile(path):
        return ""
    with suppress(OSError), path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
        return digest.hexdigest()[:32]
    return ""


def is_inside(relative: str) -> bool:
    return not relative.startswith("/") and ".." not in relative.split("/")


def _line(entry: Entry) -> str:
    # The break comes first, to end a line that was cut short.
    return "\n" + json.dumps(vars(entry), separators=(",", ":"))
