"""Times contenders, each in a process of its own, so that none inherits another's settings."""

import contextlib
import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

from unet.devices import best_device, fast_dtype

T = TypeVar("T")
DEVICE = torch.device(best_device())
ON_GPU = DEVICE.type == "cuda"
_LONG_SECONDS = 15  # A call that takes longer is warm after the first.
_PACKAGES = {"MONAI": "monai", "compiled": "monai", "smp": "segmentation_models_pytorch"}
# Not preloaded: one reads its folders from the environment, and the other would send telemetry.
_LAZY = {"nnU-Net": "nnunetv2", "OpenVINO": "openvino"}


@dataclass(frozen=True)
class Options:
    folder: Path
    seconds: float
    rows: Sequence[str] = ()
    contenders: Sequence[str] = ()
    data: Sequence[str] = ()
    minutes: float = 10
    beside: str = ""

    def chosen_rows(self, rows: Mapping[str, T]) -> dict[str, T]:
        return {name: row for name, row in rows.items() if not self.rows or name in self.rows}

    def chosen_contenders(self, names: Sequence[str]) -> list[str]:
        """`torch.compile` runs on a CPU only when it is asked for, as it slows the peers there."""
        wanted = self.contenders or [n for n in names if ON_GPU or "compiled" not in n]
        return [n for n in names if n in wanted and find_spec((_PACKAGES | _LAZY).get(n, "torch"))]


class Timing(NamedTuple):
    seconds: float  # Of one step or call, once warm
    first: float  # To the end of the first one, with set-up and without imports
    peak: int  # Bytes: the process's resident memory, or on a GPU what PyTorch reserved there
    result: Any


class _Enough(BaseException):
    pass


class Clock:
    """A contender calls `tick` after each step, for ever. The clock ends it."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._began = seconds, time.perf_counter()
        self._first = self._warm = self._last = 0.0
        self._count = 0
        self._result = None

    def tick(self) -> None:
        self._last = time.perf_counter()
        # The second call may still grow the heap, or plan ONNX Runtime's memory.
        second = self._warm == self._first and self._last < self._first + _LONG_SECONDS
        self._first = self._first or self._last
        if not self._count and (second or self._last <= self._first + self._seconds / 3):
            self._warm = self._last
            return
        self._count += 1
        if self._last >= self._warm + self._seconds:
            raise _Enough

    def repeat(self, work: Callable[[], Any]) -> None:
        while True:
            self._result = work()
            self.tick()

    def timing(self) -> Timing:
        peak = torch.cuda.max_memory_reserved() if ON_GPU else peak_resident_bytes()
        seconds = (self._last - self._warm) / self._count
        return Timing(seconds, self._first - self._began, peak, self._result)


def peak_resident_bytes(status: str = "") -> int:
    """From a process's status file, by default this one's. A child inherits getrusage's peak."""
    status = status or Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def autocast() -> torch.autocast:
    dtype = fast_dtype(DEVICE)
    return torch.autocast(DEVICE.type, dtype, enabled=dtype != torch.float32)


def timed(contender: Callable[[Clock], None], seconds: float) -> Timing:
    return isolated(_until_enough, contender, seconds)


def _until_enough(contender: Callable[[Clock], None], seconds: float) -> Timing:
    clock = Clock(seconds)
    with contextlib.suppress(_Enough):
        contender(clock)
    return clock.timing()


def isolated(function: Callable[..., T], *args: Any) -> T:
    """The result of a call in a new process, with an empty folder and cache of its own."""
    # Contenders are killed, and so leave their semaphores for the tracker to remove.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    context: Any = multiprocessing.get_context("spawn" if ON_GPU else "forkserver")
    context.set_forkserver_preload(["unet.cli.train", "timm", *_PACKAGES.values()])
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as scratch, ours:
        child = context.Process(target=_serve, args=(theirs, scratch, function, args))
        with theirs:
            child.start()
        try:
            return ours.recv()
        except EOFError:
            child.join()
            sys.exit(f"A contender failed:\n{Path(scratch, 'log').read_text()[-3000:]}")
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process = psutil.Process(child.pid)
                for running in [process, *process.children(recursive=True)]:
                    running.kill()
            child.join()


def _serve(parent: Connection, scratch: str, function: Callable, args: Sequence[Any]) -> None:
    os.chdir(scratch)
    os.environ["XDG_CACHE_HOME"] = scratch
    with open("log", "w") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    parent.send(function(*args))
