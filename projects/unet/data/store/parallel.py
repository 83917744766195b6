"""Runs one function over many files, on all cores."""

import gc
import multiprocessing
import signal
import sys
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import cv2
from tqdm import tqdm

from ...errors import UserError
from ...hardware import core_count, keep_freed_memory

T = TypeVar("T")
Done = tuple[range, list[Any]]  # Indices, and their results
_WORTH_A_PROCESS = 128  # Items for each core
_SPARE_WORKERS = 2  # They keep the cores busy while others wait to read or write.


def map_on_all_cores(
    work: Callable[[int], T], count: int, title: str, *, fork: bool = True
) -> list[T]:
    """[work(0), ..., work(count - 1)], with a progress bar.

    Many items go to forked processes, as the Python around each decoder call holds the GIL. So
    results must be picklable, and `work` cannot count on changing the caller's objects.
    """
    cores = core_count()
    step = max(1, min(32, count // (8 * cores)))
    chunks = [range(start, min(start + step, count)) for start in range(0, count, step)]
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    pays = cores > 1 and count >= _WORTH_A_PROCESS * cores
    run = _in_processes if fork and can_fork and pays else _in_threads

    def do(chunk: range) -> Done:
        return chunk, [work(index) for index in chunk]

    results: list[Any] = [None] * count
    bar = tqdm(desc=title, total=count, unit=" images", delay=1, mininterval=0.5, leave=False)
    with bar, closing(run(do, chunks, cores + _SPARE_WORKERS)) as finished:
        for chunk, done in finished:
            results[chunk.start : chunk.stop] = done
            bar.update(len(done))
    return results


def _in_threads(do: Callable[[range], Done], chunks: list[range], count: int) -> Generator[Done]:
    with ThreadPoolExecutor(count) as pool:
        yield from pool.map(do, chunks)


def _in_processes(do: Callable[[range], Done], chunks: list[range], count: int) -> Generator[Done]:
    """Not a pool, whose workers would outlive a killed run and keep its cache entry locked."""
    pipes: list[Connection] = []
    workers = []

    def serve(share: list[range], parent: Connection) -> None:
        for pipe in pipes:
            pipe.close()  # So that sending fails once the parent is gone
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()  # A collection would copy every page that is shared with the parent.
        cv2.setNumThreads(0)
        keep_freed_memory()
        with suppress(BrokenPipeError):
            try:
                for chunk in share:
                    parent.send(do(chunk))
                parent.send(None)
            except Exception as error:
                parent.send(error)

    context = multiprocessing.get_context("fork")
    try:
        for first in range(count):
            ours, theirs = context.Pipe(duplex=False)
            pipes.append(ours)
            with theirs:
                worker = context.Process(target=serve, args=(chunks[first::count], theirs))
                worker.start()
            workers.append(worker)
        yield from _receive(list(pipes))
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
        for pipe in pipes:
            pipe.close()


def _receive(pipes: list[Any]) -> Generator[Done]:
    while pipes:
        pipe: Any = wait(pipes)[0]
        pipes.remove(pipe)
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            raise UserError("A process that read the data has died; is memory short?") from None
        if isinstance(message, Exception):
            raise message
        if message:
            pipes.append(pipe)
            yield message
