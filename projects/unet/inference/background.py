"""Work ahead of a consumer on threads. Decoders, zlib and PyTorch all release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: Callable[[], int]
) -> Generator[Future[Result], None, None]:
    """The future of each item in order, while the next `ahead()` items are already under way."""
    pool = ThreadPoolExecutor()
    started: deque[Future[Result]] = deque()
    try:
        for item in items:
            started.append(pool.submit(function, item))
            while len(started) > ahead():
                yield started.popleft()
        while started:
            yield started.popleft()
        pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)


def one_ahead(items: Iterator[Item]) -> Generator[Item, None, None]:
    """The same items, each made while the consumer works on the one before. None may be None."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
