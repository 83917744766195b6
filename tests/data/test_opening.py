import numpy as np
import pytest
from data_helpers import binary, expected, labels, masks_of, picture, save, write_set
from detectron2.config import get_cfg
from detectron2.data import DatasetCatalog, MetadataCatalog

from unet import add_unet_config
from unet.data.opening import open_data, opened_dataset, prepare_data, test_dataset, train_dataset
from unet.errors import UserError


def config(train, test=(), *options):
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = tuple(train), tuple(test)
    cfg.merge_from_list(list(options))
    return cfg


def register(root, split, seeds, **keys):
    records = [
        {
            "file_name": str(root / f"images/{split}/{seed}.png"),
            "sem_seg_file_name": str(root / f"masks/{split}/{seed}.png"),
            **keys,
        }
        for seed in seeds
    ]
    DatasetCatalog.register(name := f"{root.name}_{split}", lambda: records)
    return name


@pytest.mark.parametrize("splits", [None, {"": range(10)}])
def test_prepare_data_fills_the_config_once_and_for_all(tmp_path, splits):
    name = write_set(
        tmp_path, lambda s: labels(s) * 100, lambda s: picture(s)[..., 0], splits=splits
    )
    cfg = config([name])
    cfg.freeze()
    data = prepare_data(cfg)
    assert [*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST] == [f"{name}:train", f"{name}:val"]
    assert (cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES, cfg.MODEL.PIXEL_STD) == (3, [1.0])
    assert train_dataset(cfg) is data.train
    assert test_dataset(cfg, f"{name}:val") is opened_dataset(f"{name}:val") is data.test[0]
    assert DatasetCatalog.get(f"{name}:val") == data.test[0].records
    assert MetadataCatalog.get(f"{name}:val").stuff_classes == data.info.class_names

    filled = cfg.dump()
    again = prepare_data(cfg)
    assert (cfg.dump(), again.info, again.train.records) == (filled, data.info, data.train.records)


def test_a_config_of_other_channels_is_an_error(tmp_path):
    with pytest.raises(UserError, match="PIXEL_MEAN has 1 entries"):
        prepare_data(config([write_set(tmp_path)], (), "MODEL.PIXEL_MEAN", [100.0]))


def test_several_training_sets_are_one(tmp_path):
    names = [
        write_set(tmp_path / n, splits={"": s}) + ":all" for n, s in [("a", [0, 1]), ("b", [2])]
    ]
    dataset = train_dataset(config(names))
    np.testing.assert_array_equal(masks_of(dataset), expected(range(3)))
    assert set(dataset.anchors[1][:, 0]) == {0, 1, 2}


def test_class_statistics_and_anchors(tmp_path):
    def mask(seed):
        result = labels(seed)
        result[20:23, 2:4], result[0] = 3 * (seed == 7), 255
        return result

    data = open_data([write_set(tmp_path, mask, splits={"": range(12)})])
    for dataset in (data.train, data.test[0]):
        masks = masks_of(dataset)
        assert dataset.class_pixels.tolist() == np.bincount(masks.ravel())[:4].tolist()
        assert dataset.sizes.tolist() == [[24, 32]] * len(dataset)
        for class_id, anchors in enumerate(dataset.anchors):
            assert (masks[tuple(anchors.T)] == class_id).all()
            assert set(anchors[:, 0]) == set(np.flatnonzero((masks == class_id).any((1, 2))))


@pytest.mark.parametrize("keys", [{}, {"height": 24, "width": 32, "image_id": 5}])
def test_a_registered_set_needs_no_metadata(tmp_path, keys):
    write_set(tmp_path, lambda seed: labels(seed) * 100)
    train, val = register(tmp_path, "train", range(4), **keys), register(tmp_path, "val", [4, 5])
    for _ in range(2):
        data = open_data([train], [val])
        assert MetadataCatalog.get(val).stuff_classes == ["class_0", "class_100", "class_200"]
        np.testing.assert_array_equal(
            data.train.load_record(DatasetCatalog.get(train)[2])[1], labels(2)
        )
    assert keys.items() <= data.train.records[0].items()
    assert not data.train.readable_by_stock_mapper
    assert open_data([train]).test == []
    with pytest.raises(UserError, match="4.png: is not in"):
        data.train.load_record(DatasetCatalog.get(val)[0])


def test_registered_metadata_is_used(tmp_path):
    write_set(tmp_path)
    name = register(tmp_path, "train", range(4))
    MetadataCatalog.get(name).set(
        stuff_classes=["a", "b"], stuff_colors=[[1, 2, 3]] * 2, ignore_label=2
    )
    data = open_data([name])
    assert (data.info.class_names, data.info.class_colors[1]) == (["a", "b"], (1, 2, 3))
    assert data.info.ignore_value == 2 and data.train.readable_by_stock_mapper
    with pytest.raises(UserError, match="ignore_label"):
        open_data([name], ignore_value=7)


def test_registered_white_is_foreground_despite_the_usual_ignore_label(tmp_path):
    write_set(tmp_path, lambda seed: binary(seed) * 255)
    name = register(tmp_path, "train", range(4))
    MetadataCatalog.get(name).set(stuff_classes=["a", "b"], ignore_label=255)
    np.testing.assert_array_equal(masks_of(open_data([name]).train), expected(range(4), binary))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"height": 99}, "has height 24, its record 99"),
        ({"sem_seg_file_name": None}, "has no `sem_seg_file_name`"),
        ({"sem_seg_file_name": "gone.png"}, "gone.png: cannot be read"),
    ],
)
def test_faulty_records_are_named(tmp_path, keys, message):
    write_set(tmp_path)
    with pytest.raises(UserError, match=message):
        open_data([register(tmp_path, "train", range(4), **keys)])


def test_my_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cfg = config(["MyDataset_Train"], (), "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 3)
    with pytest.raises(UserError, match=r"(?s)data/dataset/imgs.*make demo"):
        prepare_data(cfg)
    for seed in range(6):
        save(tmp_path / f"data/dataset/imgs/a.{seed}.jpg", picture(seed))
        save(tmp_path / f"data/dataset/segmentations/a.{seed}.png", labels(seed))
    save(tmp_path / "data/train.txt", "".join(f"a.{seed}.jpg\n" for seed in range(5)))
    data = prepare_data(cfg)
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST) == (("MyDataset_Train",), ())
    np.testing.assert_array_equal(masks_of(data.train), expected(range(5)))
    assert len(DatasetCatalog.get("MyDataset_Train")) == 5
