import unicodedata

import numpy as np
import pytest
from data_helpers import (
    COLORS,
    SPLITS,
    assert_splits,
    binary,
    expected,
    inspect,
    labels,
    lay_out,
    masks_of,
    names_of,
    paletted,
    picture,
    save,
    write_set,
)

from unet.data.opening import open_data
from unet.errors import UserError


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.png"),
        ("{split}/Images/{n}.JPG", "{split}/Labels/{n}.PNG"),
        ("{split}/{n}.png", "{split}annot/{n}.png"),
        ("{split}/scans/{n}.png", "{split}/binary_masks/{n}.png"),
        ("{split}/images/s_img_{n}.png", "{split}/mask_images/s_mask_{n}.png"),
        ("{split}/case{n}/image.png", "{split}/case{n}/mask.png"),
        ("{split}_images/{n}.png", "{split}_masks/{n}_mask.gif"),
        ("{split}/{n}.png", "{split}_labels/{n}_L.png"),
        ("img_dir/{split}/city/{n}.png", "ann_dir/{split}/city/{n}.png"),
        ("wrapper/{split}2017/img/img_{n}.tif", "wrapper/{split}2017/ground_truth/mask_{n}.tif"),
        ("images/{split}/{n}.png", "annotations/{n}.png"),
        ("images/{split}/{n}.jpg", "masks/{split}/{n}.jpg.png"),
        ("images/{split}/{n}.ome.tif", "masks/{split}/{n}.tif"),
        ("{split}/{n}.ome.tif", "{split}/{n}.tif"),
        ("{split}/{n}.ome.tif", "{split}/{n}_mask.ome.tif"),
        ("{split}/a.b {n}.jpg", "{split}/a.b {n}.png"),
        ("{split}/图像{n}.png", "{split}/图像{n}_mask.png"),
        ("{split}/{n}_sat.jpg", "{split}/{n}_mask.png"),
        ("images/{split}/É{n}.png", unicodedata.normalize("NFD", "masks/{split}/é{n}.png")),
    ],
)
def test_usual_layouts_need_no_description(tmp_path, image, mask):
    make = (lambda seed: paletted(labels(seed))) if mask.endswith("gif") else labels
    lay_out(tmp_path, image, mask, make)
    for litter in (".DS_Store", "._0.png", "Thumbs.db"):
        save((tmp_path / image.format(split="train", n=0)).parent / litter, "litter")
    assert_splits(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask", "description"),
    [
        ("fotos/{split}/{n}.png", "karten/{split}/{n}.png", "images: fotos\nmasks: karten"),
        ("{split}/{n}.png", "{split}/{n}-drawn.png", "mask_suffix: -drawn"),
        ("{split}/{n}.png", "{split}/{n}.tif", "mask_suffix: .tif"),
        ("{split}/{n}.raw.tif", "{split}/{n}.tif", "image_suffix: .raw.tif\nmask_suffix: .tif"),
        ("x{n}/images/a.png", "x{n}/masks/a.png", "splits: {train: [x0, x1, x2], val: [x3, x4]}"),
    ],
)
def test_described_layouts(tmp_path, image, mask, description):
    lay_out(tmp_path / "set", image, mask)
    save(tmp_path / "elsewhere.yaml", description)
    assert_splits(f"{tmp_path}/elsewhere.yaml@{tmp_path}/set")
    assert_splits(save(tmp_path / "rooted.yaml", f"root: set\n{description}"))


@pytest.mark.parametrize(
    "line",
    [
        "shot {n}",
        "shot {n}.JPG",
        "/home/other/set/images/shot {n}.jpg",
        "images/shot {n}.jpg masks/shot {n}.png",
        "shot {n}.jpg shot {n}.png",
        "masks/shot {n}.png,checked,images/shot {n}.jpg",
        "7,shot {n}.jpg,checked",
        "D:\\set\\images\\shot {n}.jpg\tD:\\set\\masks\\shot {n}.png",
        '"/mnt/images/shot {n}.png","/mnt/masks/shot {n}.png"',
    ],
)
def test_list_files(tmp_path, line):
    lay_out(tmp_path, "images/shot {n}.jpg", "masks/shot {n}.png")
    for split, seeds in SPLITS.items():
        rows = ["image,mask"] * ("," in line) + [line.format(n=seed) for seed in seeds]
        save(tmp_path / f"{split}.txt", "\ufeff" + " \r\n\r\n".join(rows) + "\r\n")
    assert_splits(tmp_path)


def test_listed_pairs_need_not_share_a_name(tmp_path):
    lay_out(tmp_path, "a/{n}.png", "b/other{n}.png")
    for split, seeds in SPLITS.items():
        save(tmp_path / f"{split}.txt", "\n".join(f"a/{n}.png b/other{n}.png" for n in seeds))
    assert_splits(tmp_path)


def test_a_missing_listed_file_is_not_replaced_by_a_namesake(tmp_path):
    write_set(tmp_path, splits={"train": [0, 1], "val": [0, 2]})
    (tmp_path / "masks/val/0.png").unlink()
    save(
        tmp_path / "val.txt",
        "images/val/2.png masks/val/2.png\nimages/val/0.png masks/val/0.png\ngone",
    )
    errors = inspect(tmp_path)[1]
    assert "val.txt:2" in errors and "val.txt:3: `gone` was not found" in errors


def test_files_pair_by_name_and_strays_are_named(tmp_path):
    write_set(tmp_path)
    (tmp_path / "masks/train/1.png").unlink()
    save(tmp_path / "masks/train/9.png", labels(9))
    data, errors, warnings = inspect(tmp_path)
    assert not errors
    assert "images/train/1.png: has no labels" in warnings and "9.png: has no image" in warnings
    np.testing.assert_array_equal(masks_of(data.train), expected([0, 2, 3]))

    save(tmp_path / "dataset.yaml", "unlabelled: background")
    assert [mask.any() for mask in masks_of(open_data([tmp_path]).train)] == [
        True,
        False,
        True,
        True,
    ]


def test_two_images_for_one_mask_are_an_error(tmp_path):
    write_set(tmp_path)
    save(tmp_path / "images/train/1.jpg", picture(9))
    assert "images/train/1.jpg, images/train/1.png" in inspect(tmp_path)[1]


def test_a_mask_of_another_size_names_both_files(tmp_path):
    write_set(tmp_path)
    save(tmp_path / "masks/train/1.png", labels(1)[1:])
    with pytest.raises(
        UserError, match=r"masks/train/1.png: is 32x23.*images/train/1.png is 32x24"
    ):
        open_data([tmp_path])


def test_the_class_can_come_from_the_folder(tmp_path):
    for seed, folder in enumerate(["crack", "dent", "good"]):
        save(tmp_path / folder / "Imgs/a.jpg", picture(seed))
        save(
            tmp_path / folder / "Imgs/a.png", binary(seed) * 255 * (folder != "good") + np.uint8(0)
        )
    assert "class_from_folder: true" in inspect(tmp_path)[1]
    for answer, ids in [("true", [1, 2, 0]), ("false", [1, 1, 0])]:
        save(tmp_path / "dataset.yaml", f"class_from_folder: {answer}")
        for cache_gb in (1, 0):
            data = open_data(
                [f"{tmp_path}:all"], cache_gb=cache_gb, cache_dir=tmp_path / f".{cache_gb}"
            )
            truth = [binary(seed) * class_id for seed, class_id in enumerate(ids)]
            np.testing.assert_array_equal(masks_of(data.train), truth)


def write_voc(root, make):
    lay_out(root, "JPEGImages/{n}.jpg", "SegmentationClass/{n}.png", make)
    save(root / "SegmentationObject/0.png", labels(7))
    save(root / "JPEGImages/only_for_detection.jpg", picture(9))
    for split, seeds in SPLITS.items():
        save(root / f"ImageSets/Segmentation/{split}.txt", "\n".join(map(str, seeds)))
        save(root / f"ImageSets/Main/{split}.txt", "only_for_detection")


def test_voc(tmp_path):
    write_voc(tmp_path / "VOC2012", lambda seed: paletted(labels(seed)))
    save(tmp_path / "VOC2012/class_names.txt", "_background_\npotted plant\ntv\n")
    assert assert_splits(tmp_path).class_names == ["_background_", "potted plant", "tv"]


def test_cvat_with_a_background_that_is_not_black(tmp_path):
    write_voc(tmp_path, lambda seed: COLORS[::-1][labels(seed)])
    lines = [
        "# label:color_rgb:parts:actions",
        "background:128,0,0::",
        "a:b:0,128,0::",
        "c:0,0,0::",
    ]
    save(tmp_path / "labelmap.txt", "\r\n".join(lines))
    assert assert_splits(tmp_path).class_names == ["background", "a:b", "c"]


def test_roboflow(tmp_path):
    lay_out(tmp_path, "{split}/{n}_jpg.rf.9f{n}.jpg", "{split}/{n}_jpg.rf.9f{n}_mask.png")
    for split in SPLITS:
        save(tmp_path / split / "_classes.csv", "Pixel Value, Class\n0, background\n1, a b\n2, c")
    (tmp_path / "val").rename(tmp_path / "valid")
    assert assert_splits(tmp_path).class_names == ["background", "a b", "c"]


@pytest.mark.parametrize(
    ("name", "image", "mask", "values", "classes", "count"),
    [
        (
            "camvid",
            "{split}/{n}.png",
            "{split}annot/{n}.png",
            [11, 3, 10],
            ["road", "bicyclist"],
            11,
        ),
        (
            "ade20k",
            "images/{split}/{n}.jpg",
            "annotations/{split}/{n}.png",
            [0, 1, 150],
            ["wall", "flag"],
            150,
        ),
        (
            "cityscapes",
            "leftImg8bit/{split}/ulm/ulm_{n}_leftImg8bit.png",
            "gtFine/{split}/ulm/ulm_{n}_gtFine_labelIds.png",
            [4, 7, 33],
            ["road", "bicycle"],
            19,
        ),
    ],
)
def test_shipped_descriptions(tmp_path, monkeypatch, name, image, mask, values, classes, count):
    lay_out(tmp_path / name, image, mask, lambda seed: np.array(values, np.uint8)[labels(seed)])
    if name == "cityscapes":
        save(tmp_path / name / "gtFine/train/ulm/ulm_0_gtFine_color.png", picture(0))
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for spelling in (name, f"data/{name}.yaml", f"{name}@{tmp_path / name}"):
        data = open_data([spelling])
        assert data.info.num_classes == count and len(names_of(data.test[0])) == 2
        ids = np.array([255, *map(data.info.class_names.index, classes)])
        np.testing.assert_array_equal(masks_of(data.train), ids[expected(range(3))])


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("clases: [a, b]", "did you mean `classes`"),
        ("classes: [a, b", "dataset.yaml is not valid YAML"),
        ("- a", "key: value"),
        ("classes: [a, a]", "a is given twice"),
        ("void: 1\nvoid: 2", "`void` is given twice"),
        ("classes:\n  a: #ff0000", "needs quotes"),
        ("classes: {a: 0, b: [0, 1]}", "two meanings"),
        ("void: sky", "`sky` is not one"),
        ("colors: {nobody: [1, 2, 3]}", "no such class"),
        ("groups: '('", "`groups`"),
        ("val_share: 20", "between 0 and 1"),
        ("masks: nowhere", "nowhere"),
        ("root: nowhere", "no such folder"),
        ("splits: {train: train, val: nowhere}", "no labelled image"),
    ],
)
def test_a_faulty_description_is_explained(tmp_path, description, message):
    assert message in inspect(write_set(tmp_path, description=description))[1]


def test_an_unusable_name_is_explained(tmp_path):
    assert "not a folder" in inspect(tmp_path / "nowhere")[1]
    save(tmp_path / "a.png", picture(0))
    assert "none paired with labels" in inspect(tmp_path)[1]


def test_a_description_can_name_the_folders_inside_each_split(tmp_path):
    lay_out(tmp_path, "{split}/X/{n}.png", "{split}/Y/{n}.png")
    save(tmp_path / "dataset.yml", "images: X\nmasks: Y")
    assert_splits(tmp_path)


def test_namesakes_of_different_subfolders_do_not_pair(tmp_path):
    lay_out(tmp_path, "images/{split}/day1/{n}.png", "masks/{split}/day2/{n}.png")
    assert "none paired" in inspect(tmp_path)[1]


def test_a_split_whose_names_do_not_match_is_an_error(tmp_path):
    write_set(tmp_path)
    for seed in (4, 5):
        (tmp_path / f"masks/val/{seed}.png").rename(tmp_path / f"masks/val/{seed}b.png")
    assert "like masks/val/4b.png do not pair by name" in inspect(tmp_path)[1]


def test_a_description_with_yolos_key_is_not_passed_over(tmp_path):
    root = write_set(tmp_path, description="names: [a, b]\nvoid: 2")
    assert "unknown key `names`" in inspect(root)[1]
