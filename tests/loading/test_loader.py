import copy
import itertools
import threading

import numpy as np
import pytest
import torch
from detectron2.utils import comm
from loading_helpers import EVERYTHING, IGNORE, loader_of, open_dataset, take, write_dataset

from unet.augment.recipe import Recipe
from unet.errors import UserError
from unet.loading.loader import build_train_loader
from unet.loading.preview import preview_crops

FULL = Recipe(crop_size=(16, 24), **EVERYTHING)
PLAIN = Recipe(crop_size=(16, 24), contrast=(0.5, 1.5))


def equal(first, second):
    return all(torch.equal(a, b) for a, b in zip(first, second, strict=True))


def image_numbers(images, targets):
    return [
        int(image[0][target != IGNORE][0]) // 10
        for image, target in zip(images, targets, strict=True)
    ]


def test_a_configs_batches_show_the_files_pixels_and_labels(cfg):
    images, targets = take(build_train_loader(cfg), 10)
    assert images.shape == (40, 3, 16, 24) and (targets == IGNORE).any()
    _, ys, xs = (images / 3).long().unbind(1)
    common = targets < 2
    assert torch.equal(targets[common], ((ys // 8 + xs // 8) % 2)[common])


@pytest.mark.parametrize("recipe", [PLAIN, FULL], ids=["plain", "full"])
def test_batches_depend_on_the_seed_and_iteration_alone(dataset, recipe):
    unbroken = take(loader_of(dataset, recipe, num_workers=0), 12)
    resumed = take(loader_of(dataset, recipe, num_workers=3), 5, start=7)
    assert equal([part[28:] for part in unbroken], resumed)
    assert not equal(take(loader_of(dataset, recipe, seed=1), 5, start=7), resumed)


def test_the_cache_changes_no_batch(folder, dataset, tmp_path):
    uncached = open_dataset(folder, cache_dir=str(tmp_path), cache_gb=0)
    assert equal(take(loader_of(uncached, FULL), 3), take(loader_of(dataset, FULL), 3))


@pytest.mark.parametrize("recipe", [PLAIN, FULL], ids=["plain", "full"])
@pytest.mark.parametrize(("batch", "world_size"), [(4, 2), (6, 2), (3, 3)])
def test_ranks_share_the_batch_of_one_process(dataset, monkeypatch, recipe, batch, world_size):
    whole = take(loader_of(dataset, recipe, batch=batch), 1, start=5)
    monkeypatch.setattr(comm, "get_world_size", lambda: world_size)
    shares = []
    for rank in range(world_size):
        monkeypatch.setattr(comm, "get_rank", lambda rank=rank: rank)
        shares.append(take(loader_of(dataset, recipe, batch=batch), 1, start=5))
    images, targets = map(torch.cat, zip(*shares, strict=True))
    torch.testing.assert_close(images, whole[0], atol=1e-3, rtol=0)
    assert torch.equal(targets, whole[1])


def test_a_batch_that_ranks_cannot_share_is_refused(dataset, monkeypatch):
    monkeypatch.setattr(comm, "get_world_size", lambda: 3)
    with pytest.raises(UserError, match="IMS_PER_BATCH is 4.*processes, 3"):
        loader_of(dataset)


@pytest.mark.parametrize("batch", [1, 3, 21])
def test_each_epoch_shows_every_image_once(dataset, batch):
    numbers = image_numbers(*take(loader_of(dataset, batch=batch), 21 // batch))
    epochs = np.reshape(numbers, (3, 7))
    assert (np.sort(epochs) == np.arange(7)).all() and len(np.unique(epochs, axis=0)) == 3


@pytest.mark.parametrize("share", [0.0, 0.33, 1.0])
def test_crops_favour_the_rare_class(dataset, share):
    recipe = Recipe(crop_size=(10, 10), rare_class_share=share)
    _, targets = take(loader_of(dataset, recipe, batch=100), 4)
    weights = dataset.class_pixels**-0.5
    expected = share * weights[2] / weights.sum()
    assert (targets == 2).any((1, 2)).float().mean().item() == pytest.approx(expected, abs=0.05)


def test_buffers_are_reused_but_not_while_they_are_valid(dataset):
    loader = loader_of(dataset, FULL)
    expected = [copy.deepcopy(batch) for batch in itertools.islice(loader, 10)]
    batches = loader.batches(0)
    taken = list(itertools.islice(batches, 10))
    batches.close()
    assert len({batch["image"].data_ptr() for batch in taken}) <= 4
    for index in (-2, -1):
        assert equal(taken[index].values(), expected[index].values())


@pytest.mark.gpu
def test_batches_are_pinned(dataset):
    assert all(value.is_pinned() for value in next(iter(loader_of(dataset, FULL))).values())


@pytest.mark.parametrize("workers", [0, 3])
def test_a_reading_error_reaches_the_caller_and_ends_the_threads(tmp_path, workers):
    folder = write_dataset(tmp_path / "data", [(20, 20)] * 4)
    uncached = open_dataset(folder, cache_dir=str(tmp_path / "cache"), cache_gb=0)
    (folder / "images/train/02.png").write_bytes(b"cut short")
    before = set(threading.enumerate())
    with pytest.raises(UserError, match="02.png"):
        take(loader_of(uncached, num_workers=workers), 1)
    assert set(threading.enumerate()) <= before


def test_workers_decode_at_the_same_time(dataset, monkeypatch):
    together, load = threading.Barrier(3, timeout=20), dataset.load
    monkeypatch.setattr(dataset, "load", lambda index: (together.wait(), load(index))[1])
    assert len(take(loader_of(dataset, batch=3, num_workers=3), 1)[0]) == 3


def test_a_huge_batch_is_refused_before_it_is_allocated(dataset):
    with pytest.raises(UserError, match="INPUT.CROP"):
        loader_of(dataset, Recipe(min_size=(30_000,), noise=0.1))


def test_another_sampler_is_refused(cfg):
    cfg.DATALOADER.SAMPLER_TRAIN = "RepeatFactorTrainingSampler"
    with pytest.raises(UserError, match="SAMPLER_TRAIN"):
        build_train_loader(cfg)


def test_a_negative_seed_is_a_fresh_one(dataset):
    assert loader_of(dataset, seed=-1).seed != loader_of(dataset, seed=-1).seed


def test_the_preview_shows_the_rare_class(dataset):
    images, targets = preview_crops(dataset, 9)
    assert images.shape == (9, 3, 60, 60) and (targets == 2).any()
