import itertools

import numpy as np
import pytest
import torch
from detectron2.data import DatasetMapper, build_detection_test_loader, build_detection_train_loader
from detectron2.data import transforms as T
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from loading_helpers import IGNORE

from unet.data.opening import prepare_data
from unet.loading.mapper import UnetDatasetMapper


@pytest.mark.parametrize("workers", [0, 1])
def test_the_stock_train_loader_feeds_the_stock_model(cfg, workers):
    cfg.DATALOADER.NUM_WORKERS, cfg.INPUT.AUG.CUTMIX = workers, 0.5
    prepare_data(cfg)
    mapper = UnetDatasetMapper(cfg, True)
    assert isinstance(mapper, DatasetMapper)
    batches = list(itertools.islice(build_detection_train_loader(cfg, mapper=mapper), 3))
    samples = list(itertools.chain(*batches))
    assert len({sample["image"].numpy().tobytes() for sample in samples}) > 7
    for sample in samples:
        _, ys, xs = (sample["image"] / 3).long()
        common = sample["sem_seg"] < 2
        assert common.shape in ((16, 24), (12, 24))
        assert torch.equal(sample["sem_seg"][common], ((ys // 8 + xs // 8) % 2)[common])
    with EventStorage():
        assert build_model(cfg)(batches[0])["loss_sem_seg"] > 0


def test_stock_augmentations_replace_the_configs(cfg, dataset):
    mapper = UnetDatasetMapper(cfg, True, augmentations=[T.FixedSizeCrop((50, 50))])
    record = mapper.dataset.records[2]
    sample = mapper(record)
    assert np.array_equal(sample["image"][:, :40, :40].permute(1, 2, 0), dataset.load(2)[0])
    assert (sample["sem_seg"][40:] == IGNORE).all() and "image" not in record


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ([], (30, 44)),
        (["INPUT.MIN_SIZE_TRAIN", (10, 15, 90)], (15, 22)),
        (["INPUT.MIN_SIZE_TEST", 60], (60, 88)),
        (["INPUT.LETTERBOX", (22, 22)], (15, 22)),
    ],
)
def test_the_stock_test_loader_predicts_at_the_training_scale(cfg, options, size):
    cfg.merge_from_list(options)
    prepare_data(cfg)
    mapper = UnetDatasetMapper(cfg, False)
    (batch,) = build_detection_test_loader(cfg, cfg.DATASETS.TEST[0], mapper=mapper)
    assert batch[0]["image"].shape == (3, *size)
    assert build_model(cfg).eval()(batch)[0]["sem_seg"].shape == (3, 30, 44)
