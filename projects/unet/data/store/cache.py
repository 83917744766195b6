"""A folder of decoded pixels, shared by runs and ranks, within a disk budget.

An entry is `KEY.npz` (small arrays, written last) and `KEY.TOKEN.bin` (pixels, mapped). Its builder
holds `KEY.lock`; its readers hold a shared lock on the pixels, which keeps them from eviction.
"""

import ctypes
import fcntl
import hashlib
import logging
import mmap
import multiprocessing
import os
import shutil
import threading
import uuid
import zipfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...errors import UserError
from ...io.files import replacing

logger = logging.getLogger(__name__)

Arrays = dict[str, np.ndarray]
ABSENT = -1  # The offset of what did not fit
_FORMAT = 7  # Raise this when decoding changes.
_STEP = 2**28  # Room is claimed in steps, so that concurrent builders see each other's claims.
_LEFT_FREE = 2**30  # For checkpoints on the same disk
_ALIGN = 64


def cache_key(parts: Iterable[object]) -> str:
    digest = hashlib.sha256(str(_FORMAT).encode())
    for part in parts:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else ascii(part).encode())
    return digest.hexdigest()[:32]


class Blob:
    """One mapped file of pixels. It is pickled as its path."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._map = path, None
        if path:
            with suppress(OSError, ValueError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH)  # Lasts as long as the map
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blob, (self._path,)

    def __len__(self) -> int:
        return len(self._map) if self._map else 0

    def view(self, offset: int, shape: tuple[int, ...], dtype: Any) -> np.ndarray | None:
        if offset == ABSENT or self._map is None:
            return None
        return np.ndarray(shape, dtype, self._map, offset)


class _Bytes(ctypes.Structure):
    """Of a writer: reserved on disk, written, left out for lack of room, and kept for later."""

    _fields_ = [(name, ctypes.c_int64) for name in ("claimed", "size", "missing", "held_back")]


class Writer:
    """Appends arrays from many threads and forked processes, for as long as there is room."""

    def __init__(self, cache: "Cache", path: Path | None) -> None:
        self._cache = cache
        self._lock: AbstractContextManager[Any] = threading.Lock()  # Enough without a file
        self.counts = _Bytes.from_buffer(mmap.mmap(-1, ctypes.sizeof(_Bytes)))  # Shared by forks
        self.counts.held_back = cache.held_back
        self.keep = True  # False: this run may use the entry, but no later one
        self.file: IO[bytes] | None = None
        if path:
            with suppress(OSError):
                self._lock = multiprocessing.get_context("fork").Lock()
                self.file = open(path, "wb", buffering=0)  # noqa: SIM115
                fcntl.flock(self.file, fcntl.LOCK_SH)

    def write(self, array: np.ndarray, later: int = 0) -> int:
        """Its offset, or ABSENT. `later` bytes of the budget are held back for a later entry."""
        counts = self.counts
        with self._lock:
            offset, end = counts.size, counts.size + -(-array.nbytes // _ALIGN) * _ALIGN
            if counts.missing or not self._claim(end, later):
                counts.missing += array.nbytes
                return ABSENT
            counts.size = end
            counts.held_back += later
        assert self.file
        try:
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            done = 0
            # A file takes one write at a time. Here the others sleep; in the kernel they spin.
            with self._lock:
                while done < len(data):
                    done += os.pwrite(self.file.fileno(), data[done:].data, offset + done)
        except OSError:
            with self._lock:
                counts.missing += array.nbytes
            return ABSENT
        return offset

    def _claim(self, end: int, later: int) -> bool:
        if self.file is None:
            return False
        held_back = self.counts.held_back + later if later else 0
        needed = end + held_back - self.counts.claimed
        if needed > 0:
            try:
                room = self._cache.make_room(needed)
                if room < needed:
                    return False
                self.counts.claimed += min(room, max(needed, _STEP))
                self.file.truncate(self.counts.claimed)
            except OSError:
                return False
        return True


class Cache:
    def __init__(self, folder: str | Path = "", gigabytes: float = 50) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
        self.folder = Path(folder or home / "detectron2-unet").expanduser().absolute()
        self.budget = int(gigabytes * 1e9)
        self.held_back = 0

    def entry(self, key: str, build: Callable[[Writer], Arrays]) -> tuple[Arrays, Blob]:
        """The stored entry, or the one that `build` makes, stored if that is possible."""
        lock = self._lock(key)
        if lock is None:
            return build(Writer(self, None)), Blob(None)
        with ExitStack() as cleanup:
            cleanup.callback(self._release, key, lock)
            if found := self._load(key):
                return found
            self._remove(key)
            path = self.folder / f"{key}.{uuid.uuid4().hex[:8]}.bin"
            writer = Writer(self, path)
            arrays, counts = build(writer), writer.counts
            self.held_back = counts.held_back
            with suppress(OSError):
                os.truncate(path, counts.size)
            blob = Blob(path)
            if counts.missing:
                logger.warning(
                    f"{counts.missing / 1e6:,.1f} MB do not fit in {self.folder}, and will be "
                    "decoded when needed. See DATALOADER.CACHE_DIR and CACHE_GB."
                )
            if writer.keep and writer.file:
                state = np.array([path.name, str(counts.size), str(counts.missing)])
                # Training need not wait for the disk.
                job = writer.file, key, {**arrays, "state": state}, lock
                threading.Thread(target=self._publish, args=job, name="unet-cache").start()
                cleanup.pop_all()  # That thread releases the lock.
            elif writer.file:
                writer.file.close()
            return arrays, blob

    def make_room(self, needed: int) -> int:
        """Evict unused entries, oldest first, until `needed` bytes fit. Returns the room."""
        room = self._room()
        if room < needed <= self.budget:
            for path, _ in sorted(self._files("*.bin"), key=lambda entry: entry[1].st_mtime):
                with suppress(OSError), open(path, "rb+") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self._remove(path.name.partition(".")[0])
                    if (room := self._room()) >= needed:
                        break
        return room

    def _files(self, pattern: str) -> list[tuple[Path, os.stat_result]]:
        """Only the cache's own files, in case the folder holds others."""
        found = []
        for path in self.folder.glob("[0-9a-f]" * 32 + "." + pattern):
            with suppress(OSError):
                found.append((path, path.stat()))
        return found

    def _room(self) -> int:
        used = sum(stat.st_size for _, stat in self._files("*"))
        return min(self.budget - used, shutil.disk_usage(self.folder).free - _LEFT_FREE)

    def _lock(self, key: str) -> IO[bytes] | None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = open(self.folder / f"{key}.lock", "ab")  # noqa: SIM115
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            logger.warning(f"The cache {self.folder} cannot be used: {error.strerror}.")
            return None
        return lock

    def _load(self, key: str) -> tuple[Arrays, Blob] | None:
        try:
            with open(self.folder / f"{key}.npz", "rb") as file:
                arrays = dict(np.load(file))
            name, size, missing = arrays.pop("state")
            os.utime(self.folder / name)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        blob = Blob(self.folder / name)
        has_room_now = int(missing) and self._room() >= min(2 * int(missing), _LEFT_FREE)
        return None if len(blob) != int(size) or has_room_now else (arrays, blob)

    def _publish(self, pixels: IO[bytes], key: str, arrays: Arrays, lock: IO[bytes]) -> None:
        try:
            with pixels, replacing(self.folder / f"{key}.npz") as file:
                os.fsync(pixels.fileno())
                np.savez(file, allow_pickle=False, **arrays)
        except UserError:
            self._remove(key)
        finally:
            self._release(key, lock)

    def _release(self, key: str, lock: IO[bytes]) -> None:
        with lock:
            if not (self.folder / f"{key}.npz").exists():
                self._remove(key)
            fcntl.flock(lock, fcntl.LOCK_UN)  # Closing is not enough once a fork shares the file.

    def _remove(self, key: str) -> None:
        for path in self.folder.glob(f"{key}.*"):
            if path.suffix != ".lock":
                with suppress(OSError):
                    path.unlink()


def wait_for_writes() -> None:
    """Return when every entry that this process built is on disk."""
    for thread in threading.enumerate():
        if thread.name == "unet-cache":
            thread.join()
