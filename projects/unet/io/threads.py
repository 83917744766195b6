"""Reading and writing on threads. Decoders, zlib and PyTorch all release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from threading import Event
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: Callable[[], int],
    threads: int | None = None,
) -> Generator[Future[Result], None, None]:
    """The future of each item in order, while the next `ahead()` items are already under way."""
    pool = ThreadPoolExecutor(threads)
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


def consume_behind(consumer: Callable[[Iterator[Item]], None], items: Iterable[Item]) -> None:
    """Make the items on this thread, while another passes them to `consumer`."""
    queue: Queue[list[Item]] = Queue(1)
    feed = (item for (item,) in iter(queue.get, []))
    stopped = Event()

    def consume() -> None:
        try:
            consumer(feed)
        finally:
            stopped.set()
            deque(feed, maxlen=0)  # Or the maker would wait for ever.

    with ThreadPoolExecutor(1) as pool:
        consumed = pool.submit(consume)
        try:
            for item in items:
                queue.put([item])
                if stopped.is_set():
                    break
        finally:
            queue.put([])
        consumed.result()
