"""The host's cores and memory, and its allocator. No PyTorch."""

import ctypes
import functools
import math
import os
import platform
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def core_count() -> int:
    """The cores that this process may keep busy, within a container's or a job's quota."""
    counts = [len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1]
    for group in _cgroups("cpu"):
        words = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdigit():  # No quota is "max", or -1.
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def available_memory() -> int:
    """Bytes of the host's memory that this process could take now, within the same limits."""
    amounts = [psutil.virtual_memory().available]
    for group in _cgroups("memory"):
        words = _words(group, "memory.max", "memory.current")
        words = words or _words(group, "memory.limit_in_bytes", "memory.usage_in_bytes")
        if words and words[0].isdigit():
            table = _words(group, "memory.stat")
            stat = dict(zip(table[::2], map(int, table[1::2]), strict=True))
            # The usage includes cached files, which the kernel drops when it needs the room.
            cached = (
                stat.get(f"total_{k}", stat.get(k, 0)) for k in ("active_file", "inactive_file")
            )
            amounts.append(int(words[0]) - int(words[1]) + sum(cached))
    return max(min(amounts), 0)


def _cgroups(controller: str) -> list[Path]:
    """The folders of this process's group and all above it, in cgroup v1 and v2."""
    folders = []
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUP_ROOT / (controllers and controller), Path(path.lstrip("/"))
            # A container may see only the root, which is then its own group.
            folders += [root / part for part in (own, *own.parents)]
    return folders


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _read(folder / name).split()]


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from unmapping large blocks, whose pages every step would fault in again.

    It holds for the whole process, so only the commands and training call it by themselves.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def release_freed_memory() -> None:
    """Return the heap's holes to the system: they would otherwise outgrow what is in use."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
