import itertools

import pytest

from unet.io.threads import consume_behind, map_ahead


def test_reading_ahead_is_ordered_and_bounded():
    numbers = itertools.count()
    results = map_ahead(lambda number: 2 * number, numbers, lambda: 3)
    assert [next(results).result() for _ in range(5)] == [0, 2, 4, 6, 8]
    assert next(numbers) == 8
    results.close()


def test_a_failing_consumer_stops_an_endless_maker():
    def fill_the_disk(items):
        next(items)
        raise OSError("full")

    with pytest.raises(OSError, match="full"):
        consume_behind(fill_the_disk, itertools.count())


def test_a_failing_maker_ends_the_consumer():
    seen = []
    with pytest.raises(ZeroDivisionError):
        consume_behind(seen.extend, (6 // number for number in (3, 2, 0, 1)))
    assert seen == [2, 3]
