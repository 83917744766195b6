import multiprocessing
import os
import signal

import pytest

from unet.data.store import parallel
from unet.data.store.parallel import map_on_all_cores
from unet.errors import UserError

MANY = 1001


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 3)


@pytest.mark.parametrize(("count", "processes"), [(0, 0), (50, 1), (MANY, 5)])
def test_results_keep_their_order_and_only_many_items_are_forked(count, processes):
    results = map_on_all_cores(lambda index: (index, os.getpid()), count, "")
    assert [index for index, _ in results] == list(range(count))
    assert len({pid for _, pid in results}) == processes
    assert not multiprocessing.active_children()


def test_a_workers_error_is_raised():
    with pytest.raises(ZeroDivisionError):
        map_on_all_cores(lambda index: 1 / (index - 500), MANY, "")
    assert not multiprocessing.active_children()


def test_a_workers_death_is_an_error():
    with pytest.raises(UserError, match="has died"):
        map_on_all_cores(lambda index: index == 500 and os._exit(1), MANY, "")


def test_a_loaders_worker_uses_threads():
    context = multiprocessing.get_context("fork")
    worker = context.Process(target=map_on_all_cores, args=(abs, MANY, ""), daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_workers_end_with_a_killed_run():
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)

    def work(_):
        theirs.send(None)
        os.kill(run_id.value, signal.SIGSTOP)
        return os.urandom(10_000)  # More than a pipe holds, in all

    def check():
        run_id.value = os.getpid()
        map_on_all_cores(work, MANY, "")

    run_id, run = context.RawValue("i"), context.Process(target=check)
    run.start()
    theirs.close()
    ours.recv()
    run.kill()
    with pytest.raises(EOFError):  # No process holds the other end any more.
        while ours.poll(10):
            ours.recv()
    run.join()
