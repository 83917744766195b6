import pytest
from detectron2.config import get_cfg
from loading_helpers import open_dataset, write_dataset

from unet import add_unet_config


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    sizes = [(60, 80), (80, 60), (40, 40), (12, 50), (60, 80), (64, 64), (50, 70)]
    return write_dataset(tmp_path_factory.mktemp("numbered"), sizes)


@pytest.fixture(scope="session")
def dataset(folder):
    return open_dataset(folder)


@pytest.fixture
def cfg(folder):
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.merge_from_list(
        [
            *("MODEL.DEVICE", "cpu", "MODEL.BACKBONE.UNET_CHANNELS", [4, 8], "SEED", 3),
            *("DATASETS.TRAIN", (f"{folder}:train",), "DATASETS.TEST", (f"{folder}:val",)),
            *("INPUT.CROP.ENABLED", True, "INPUT.CROP.TYPE", "absolute"),
            *("INPUT.CROP.SIZE", (16, 24), "SOLVER.IMS_PER_BATCH", 4, "DATALOADER.NUM_WORKERS", 0),
        ]
    )
    return cfg
