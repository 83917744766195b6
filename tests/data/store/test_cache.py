import errno
import gc
import mmap
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from data_helpers import expected, labels, masks_of, picture, save, write_set

from unet.data.check import check_data
from unet.data.opening import open_data
from unet.data.sources import raw_labels as masks
from unet.data.store import parallel, scan
from unet.data.store.cache import Cache, wait_for_writes
from unet.data.store.split import Wanted
from unet.io import images


@pytest.fixture
def name(tmp_path):
    return write_set(tmp_path / "set")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """The paths that were decoded."""
    paths = []

    def read_raster(path):
        paths.append(path)
        return images.read_raster(path)

    for module in (scan, masks):
        monkeypatch.setattr(module, "read_raster", read_raster)
    return paths


@pytest.fixture
def forked(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 2)
    monkeypatch.setattr(parallel, "_WORTH_A_PROCESS", 1)


def assert_right(dataset):
    np.testing.assert_array_equal(masks_of(dataset), expected(range(4)))
    np.testing.assert_array_equal(
        [dataset.load(i)[0] for i in range(4)], expected(range(4), picture)
    )


def pixel_bytes(folder):
    wait_for_writes()
    return sum(path.stat().st_size for path in folder.glob("*.bin"))


def test_each_file_is_decoded_once_even_by_concurrent_runs(name, folder, decoded):
    with ThreadPoolExecutor(4) as pool:
        runs = list(
            pool.map(lambda _: check_data([name], [], Wanted(), Cache(folder))[0], range(4))
        )
    for data in [*runs, open_data([name], cache_dir=folder)]:
        assert_right(data.train)
    assert len(decoded) == len(set(decoded)) == 12


def test_samples_are_read_only_views_of_a_few_maps(tmp_path, folder):
    name = write_set(tmp_path / "set", splits={"": range(60)})
    before = psutil.Process().num_fds()
    data = open_data([name], cache_dir=folder)
    arrays = [array for index in range(len(data.train)) for array in data.train.load(index)]
    assert all(isinstance(a.base, mmap.mmap) and not a.flags.writeable for a in arrays)
    wait_for_writes()
    assert psutil.Process().num_fds() - before <= 2


def test_a_changed_file_is_read_again_even_with_its_old_size_and_date(tmp_path, folder):
    name = write_set(tmp_path / "set", extension="bmp")
    open_data([name], cache_dir=folder)
    path = tmp_path / "set/masks/train/0.bmp"
    old = path.stat()
    os.utime(save(path, labels(9)), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    np.testing.assert_array_equal(open_data([name], cache_dir=folder).train.load(0)[1], labels(9))


def test_a_changed_description_is_applied_without_decoding(tmp_path, name, folder, decoded):
    first = open_data([name], cache_dir=folder)
    save(tmp_path / "set/dataset.yaml", "classes: {a: 2, b: 1, c: 0}")
    second = open_data([name], cache_dir=folder)
    np.testing.assert_array_equal(masks_of(second.train), 2 - expected(range(4)))
    assert_right(first.train)
    assert len(decoded) == 12


def test_nothing_is_written_into_the_data_folder(tmp_path, name, folder):
    def state():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "set").glob("**/")}

    before = state()
    assert_right(open_data([name], cache_dir=folder).train)
    assert state() == before


@pytest.mark.parametrize("budget", [0, 7000])
def test_what_does_not_fit_is_decoded_when_needed(name, folder, budget, decoded):
    assert_right(open_data([name], cache_dir=folder, cache_gb=budget / 1e9).train)
    assert budget / 2 <= pixel_bytes(folder) <= budget
    roomy = open_data([name], cache_dir=folder)
    decoded.clear()
    assert_right(roomy.train)
    assert not decoded


@pytest.mark.parametrize("budget", [0, 7000, 10**6])
def test_forked_workers_share_one_file_and_budget(name, folder, budget, decoded, forked):
    dataset = open_data([name], cache_dir=folder, cache_gb=budget / 1e9).train
    assert_right(dataset)
    assert min(budget / 2, 6 * 24 * 32 * 4) <= pixel_bytes(folder) <= budget
    assert bool(decoded) == (budget < 10**6)  # In this process


def test_a_full_disk_still_trains(name, folder, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full)
        patch.setattr(np, "savez", full)
        assert_right(open_data([name], cache_dir=folder).train)
        wait_for_writes()
    assert_right(open_data([name], cache_dir=folder).train)


def test_an_unusable_cache_folder_still_trains(name, folder):
    save(folder, "a file")
    assert_right(open_data([name], cache_dir=folder).train)


@pytest.mark.parametrize("pattern", ["*.bin", "*.npz"])
def test_a_damaged_entry_is_built_again(name, folder, pattern):
    check_data([name], [], Wanted(), Cache(folder))
    wait_for_writes()
    for path in folder.glob(pattern):
        os.truncate(path, path.stat().st_size // 2)
    assert_right(open_data([name], cache_dir=folder).train)


def test_only_unused_entries_are_evicted(folder):
    def store(letter):
        def build(writer):
            return {"at": np.array(writer.write(np.zeros(40_000, np.uint8)))}

        _, blob = Cache(folder, 1e-4).entry(letter * 32, build)
        wait_for_writes()
        return blob

    save(folder / "someone_elses.bin", "kept")
    in_use = store("a")
    store("b")
    gc.collect()
    assert len(store("c")) == len(in_use) == 40_000
    assert sorted(path.name[0] for path in folder.glob("*.bin")) == ["a", "c", "s"]


def test_a_pickled_dataset_loads_with_or_without_its_cache(name, folder):
    dataset = open_data([name], cache_dir=folder).train
    pickled = pickle.dumps(dataset)
    assert picture(0).tobytes() not in pickled
    assert_right(pickle.loads(pickled))
    wait_for_writes()
    for path in folder.iterdir():
        path.unlink()
    assert_right(pickle.loads(pickled))
