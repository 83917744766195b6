import random

import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.projects.point_rend import ColorAugSSDTransform
from loading_helpers import IGNORE, info_for, loader_of, random_sample, take

from unet.loading.loader import build_train_loader
from unet.loading.stock import apply_stock

VARIED = [
    T.ResizeShortestEdge((30, 50), sample_style="range"),
    T.RandomRotation((-20, 20), expand=False),
    T.RandomApply(T.RandomBrightness(0.5, 1.5)),
    ColorAugSSDTransform("RGB"),
    T.FixedSizeCrop((32, 32)),
    T.RandomFlip(),
]


def applied(augmentations, image, mask, seed=0, ignore_value=IGNORE):
    info = info_for(image, ignore_value)
    return apply_stock(T.AugmentationList(augmentations), image, mask, info, seed)


def test_results_are_detectron2s():
    augmentations = [VARIED[0], T.RandomCrop("absolute", (20, 20)), *VARIED[2:4], T.RandomFlip()]
    image, mask = random_sample(40, 60)
    for seed in range(5):
        np.random.seed(seed)
        random.seed(seed)
        expected = T.AugInput(image.copy(), sem_seg=mask)
        T.AugmentationList(augmentations)(expected)
        result, labels = applied(augmentations, image, mask, seed)
        assert np.array_equal(result, expected.image) and np.array_equal(labels, expected.sem_seg)


@pytest.mark.parametrize(
    "augmentation",
    [T.RandomRotation((30, 30)), T.FixedSizeCrop((40, 16)), T.RandomExtent((2, 2), (0, 0))],
    ids=lambda augmentation: type(augmentation).__name__,
)
@pytest.mark.parametrize(
    ("channels", "dtype", "ignore_value"),
    [(3, "uint8", 255), (1, "uint8", 11), (4, "uint8", 1), (5, "uint16", 65535), (1, "float32", 9)],
)
def test_gaps_are_ignored_and_hold_the_mean(augmentation, channels, dtype, ignore_value):
    image = np.full((20, 24, channels), 200, dtype)
    mask = np.zeros((20, 24), np.min_scalar_type(ignore_value))
    result, labels = applied([augmentation], image, mask, ignore_value=ignore_value)
    assert result.shape == (*labels.shape, channels)
    assert set(np.unique(labels)) == {0, ignore_value}
    assert (result[labels == ignore_value] == 77).all() and np.median(result[labels == 0]) == 200


@pytest.mark.parametrize(("channels", "dtype"), [(4, "uint8"), (6, "uint16"), (1, "float32")])
def test_resizing_treats_every_band_alike(channels, dtype):
    image, mask = random_sample(24, 30, channels, dtype)
    result, labels = applied([T.Resize((8, 10))], image, mask.astype(np.uint16))
    expected = image.reshape(8, 3, 10, 3, channels).mean((1, 3))
    np.testing.assert_allclose(result, expected, atol=0.003 * image.max())
    assert np.array_equal(labels, mask[1::3, 1::3])


def test_a_resumed_loader_gives_the_same_batches_and_spares_the_global_generators(dataset):
    np.random.seed(5)
    random.seed(5)
    images, targets = take(loader_of(dataset, augmentations=VARIED, num_workers=0), 6)
    resumed = take(loader_of(dataset, augmentations=VARIED, num_workers=4), 3, start=3)
    assert torch.equal(images[12:], resumed[0]) and torch.equal(targets[12:], resumed[1])
    assert len(images.unique(dim=0)) == 24
    assert np.random.rand() == np.random.RandomState(5).rand()
    assert random.random() == random.Random(5).random()


def test_they_replace_the_configs_and_mixed_sizes_are_padded(cfg, dataset):
    cfg.INPUT.ENABLE_RANDOM_BRIGHTNESS = (0.1, 0.2)
    images, targets = take(build_train_loader(cfg, []), 2)
    assert images.shape == (8, 3, 80, 80)
    for image, target in zip(images, targets, strict=True):
        source, mask = dataset.load(int(image[0, 0, 0]) // 10)
        height, width = mask.shape
        assert np.array_equal(image[:, :height, :width].permute(1, 2, 0), source)
        assert np.array_equal(target[:height, :width], mask)
        assert (target != IGNORE).sum() == mask.size


def test_a_result_larger_than_the_trials_is_cropped(dataset):
    resize = T.Resize((10, 10))
    loader = loader_of(dataset, augmentations=[resize])
    resize.shape = (20, 20)
    images, targets = take(loader, 3)
    assert images.shape == (12, 3, 10, 10) and (targets != IGNORE).all()
    assert len(images[:, 1, 0, 0].unique()) > 4


def test_a_transform_may_write_into_its_input(dataset):
    def darken(image):
        image //= 2
        return image

    before = dataset.load(0)[0].copy()
    images, _ = take(loader_of(dataset, augmentations=[T.ColorTransform(darken)]), 2)
    assert images.max() < 128 and np.array_equal(dataset.load(0)[0], before)
