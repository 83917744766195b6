import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def map_on_all_cores(work: Callable[[int], T], count: int, title: str) -> list[T]:
    """[work(0), ..., work(count - 1)], with a progress bar. Decoders release the GIL."""
    cores = core_count()
    step = max(1, min(32, count // (8 * cores)))
    results: list[T] = []

    def chunk(start: int) -> list[T]:
        return [work(index) for index in range(start, min(start + step, count))]

    bar = tqdm(desc=title, total=count, unit=" images", delay=1, mininterval=0.5, leave=False)
    with bar, ThreadPoolExecutor(cores) as pool:
        for done in pool.map(chunk, range(0, count, step)):
            results += done
            bar.update(len(done))
    return results
