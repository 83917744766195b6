import unicodedata

import numpy as np
import pytest
from data_helpers import (
    COLORS,
    binary,
    expected,
    inspect,
    labels,
    masks_of,
    names_of,
    paletted,
    picture,
    save,
    write_set,
)
from PIL import Image

from unet.data.opening import open_data
from unet.data.sources.description import load_description
from unet.errors import UserError

SPLITS = {"train": range(3), "val": range(3, 5)}


def lay_out(root, image, mask, make=labels):
    for split, seeds in SPLITS.items():
        for seed in seeds:
            save(root / image.format(split=split, n=seed), picture(seed))
            save(root / mask.format(split=split, n=seed), make(seed))


def assert_splits(name):
    data, errors, warnings = inspect(name)
    assert (errors, warnings) == ("", "")
    np.testing.assert_array_equal(masks_of(data.train), expected(SPLITS["train"]))
    np.testing.assert_array_equal(masks_of(data.test[0]), expected(SPLITS["val"]))
    assert (
        np.corrcoef(data.train.load(1)[0].mean(2).ravel(), picture(1).mean(2).ravel())[0, 1] > 0.7
    )
    return data.info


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


@pytest.mark.parametrize(
    ("text", "mask", "names"),
    [
        ("2: dent\n0: ground\n1: scratch", labels, ["ground", "scratch", "dent"]),
        ("1 scratch\n2 dent", labels, ["background", "scratch", "dent"]),
        ("scratch", lambda seed: binary(seed) * 255, ["background", "scratch"]),
    ],
)
def test_class_lists_with_ids_or_no_background(tmp_path, text, mask, names):
    save(tmp_path / "classes.txt", text)
    assert open_data([write_set(tmp_path, mask)]).info.class_names == names


@pytest.mark.parametrize("description", ["", "classes: [background, cat, dog]"])
def test_labelme_exports_that_number_each_image_anew_are_refused(tmp_path, description):
    for seed, label in enumerate(["cat", "dog"]):
        save(tmp_path / f"{seed}_json/img.png", picture(seed))
        save(tmp_path / f"{seed}_json/label.png", paletted(binary(seed)))
        save(tmp_path / f"{seed}_json/label_names.txt", f"_background_\n{label}")
    save(tmp_path / "dataset.yaml", description)
    assert "1_json/label_names.txt: names other classes" in inspect(tmp_path)[1]


def test_two_folders_of_labels_are_one_question_whose_answer_settles_it(tmp_path):
    for seed in range(4):
        save(tmp_path / f"images/{seed}_image.png", picture(seed))
        save(tmp_path / f"annotations/{seed}_annotation.png", labels(seed))
        save(tmp_path / f"masks/{seed}_mask.png", binary(seed))
    with pytest.raises(UserError) as error:
        open_data([f"{tmp_path}:all"])
    _, *answers = str(error.value).splitlines()
    assert answers == ["  masks: annotations", "  masks: masks"]
    (tmp_path / "dataset.yaml").write_text(answers[0])
    np.testing.assert_array_equal(
        masks_of(open_data([f"{tmp_path}:all"]).train), expected(range(4))
    )


def answers(root):
    """The groups of lines that the folder's one error offers."""
    return inspect(root)[1].partition("\n")[2].split("\nor\n")


def field_of_view(seed):
    return binary(seed + 7) * 255


def write_drive(root):
    for split, seeds in (("training", range(3)), ("val", range(3, 5))):
        for n in seeds:
            save(root / split / f"images/{n}_{split}.png", picture(n))
            save(root / split / f"mask/{n}_{split}_mask.png", field_of_view(n))
            save(root / split / f"1st_manual/{n}_manual1.png", labels(n))
    for n in (3, 4):
        save(root / f"val/2nd_manual/{n}_manual2.png", labels(n + 1))


def test_label_folders_with_names_of_their_own_are_a_question(tmp_path):
    write_drive(tmp_path)
    vessels, view = answers(tmp_path)
    save(tmp_path / "dataset.yaml", vessels)
    assert_splits(tmp_path)
    save(tmp_path / "dataset.yaml", view)
    np.testing.assert_array_equal(
        masks_of(open_data([tmp_path]).test[0]), expected([3, 4], field_of_view) // 255
    )
    save(tmp_path / "dataset.yaml", "masks: 1st_manual")
    save(tmp_path / "dataset.yaml", f"  masks: 1st_manual\n{answers(tmp_path)[0]}")
    assert_splits(tmp_path)


def test_a_second_label_folder_of_any_name_is_a_question_but_other_pictures_are_not(tmp_path):
    lay_out(tmp_path, "{split}/images/{n}.png", "{split}/mask/{n}.png", field_of_view)
    lay_out(tmp_path, "{split}/images/{n}.png", "{split}/depth/{n}.png", picture)
    assert not inspect(tmp_path)[1]
    lay_out(tmp_path, "{split}/images/{n}.png", "{split}/vessels/{n}.png")
    assert answers(tmp_path)[0].splitlines() == ["  masks: mask", "  masks: vessels"]
    save(tmp_path / "dataset.yaml", "masks: vessels")
    np.testing.assert_array_equal(masks_of(open_data([tmp_path]).train), expected(range(3)))


def test_a_line_that_would_lose_a_split_is_not_offered(tmp_path):
    lay_out(tmp_path, "{split}_images/{n}.png", "{split}_masks/{n}.png")
    lay_out(tmp_path, "{split}_images/{n}.png", "{split}_labels/{n}.png")
    errors = inspect(tmp_path)[1]
    assert "cannot tell what belongs together" in errors and "  masks:" not in errors


@pytest.mark.parametrize("masks", ["_manual1", "_manual1\nunlabelled: skip"])
@pytest.mark.parametrize("split", ["val", "test"])
def test_a_split_that_a_suffix_passes_over_is_announced(tmp_path, masks, split):
    write_drive(tmp_path)
    (tmp_path / "val").rename(tmp_path / split)
    save(
        tmp_path / "dataset.yaml",
        f"masks: 1st_manual\nimage_suffix: _training\nmask_suffix: {masks}",
    )
    _, errors, warnings = inspect(f"{tmp_path}:all")
    assert not errors and f"The split `{split}` is left out" in warnings


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{split}/{n}_fram.png", "masks/{split}/{n}_mask.png"),
        ("images/{split}/{n}-ch 1.png", "masks/{split}/{n}#drawn.png"),
        ("images/{split}/{n}_{split}.png", "masks/{split}/{n}.png"),
    ],
)
def test_suffixes_that_pair_the_files_are_offered(tmp_path, image, mask):
    lay_out(tmp_path, image, mask)
    save(tmp_path / "dataset.yaml", *answers(tmp_path))
    assert_splits(tmp_path)


@pytest.mark.parametrize("extra", [range(10, 13), range(10, 20)])
def test_mostly_unused_masks_are_a_question(tmp_path, extra):
    write_set(tmp_path, splits=SPLITS)
    for seed in extra:
        save(tmp_path / f"masks/train/{seed}.png", labels(seed))
    assert answers(tmp_path) == ["  unlabelled: skip"]
    save(tmp_path / "dataset.yaml", "unlabelled: skip")
    np.testing.assert_array_equal(masks_of(open_data([tmp_path]).train), expected(range(3)))


def test_background_is_not_offered_for_an_image_whose_mask_may_be_misnamed(tmp_path):
    write_set(tmp_path)
    (tmp_path / "masks/train/1.png").rename(tmp_path / "masks/train/l.png")
    assert "unlabelled" not in inspect(tmp_path)[2].replace(str(tmp_path), "")
    (tmp_path / "masks/train/l.png").unlink()
    assert "`unlabelled: background`" in inspect(tmp_path)[2]


@pytest.mark.parametrize("description", ["", "mask_suffix: _mask"])
@pytest.mark.parametrize("folder", ["", "masks/"])
def test_further_masks_are_joined(tmp_path, folder, description):
    mask = f"{{split}}/{folder}scan ({{n}})_mask"
    lay_out(tmp_path, "{split}/scan ({n}).png", f"{mask}.png", lambda n: labels(n) % 2)
    lay_out(tmp_path, "{split}/scan ({n}).png", f"{mask}_1.png", lambda n: labels(n) & 2)
    save(tmp_path / "dataset.yaml", description)
    assert_splits(tmp_path)
    for wrong in (labels(0)[1:], 255 - labels(0)):
        save(tmp_path / f"{mask}_2.png".format(split="val", n=3), wrong | 1)
        save(tmp_path / f"{mask}.png".format(split="val", n=3), 255 - labels(0))
        assert "_mask_2.png: cannot be joined" in inspect(tmp_path)[1]


def test_a_numbered_mask_with_an_image_of_its_own_is_not_joined(tmp_path):
    for seed, end in enumerate(["", "_1"]):
        save(tmp_path / f"a{end}.png", picture(seed))
        save(tmp_path / f"a_mask{end}.png", labels(seed))
    np.testing.assert_array_equal(masks_of(open_data([f"{tmp_path}:all"]).train), expected([0, 1]))


@pytest.mark.parametrize("sparse", [False, True])
def test_a_mask_for_each_class_is_refused_by_name(tmp_path, sparse):
    lay_out(tmp_path, "images/{split}/{n}.png", "masks/{split}/crack/{n}.png")
    lay_out(tmp_path, "images/{split}/{n}.png", "masks/{split}/rust/{n}_r.png", binary)
    if sparse:  # An image has masks only of the classes that it shows.
        (tmp_path / "masks/train/rust/0_r.png").unlink()
    assert "subfolders crack, rust. A mask for each class is not read" in inspect(tmp_path)[1]
    save(tmp_path / "dataset.yaml", "masks: crack")
    assert_splits(tmp_path)


def test_nnunets_layout_is_refused_by_name(tmp_path):
    for channel in ("0000", "0001"):
        lay_out(tmp_path, f"imagesTr/c{{n}}_{channel}.png", "labelsTr/c{n}.png")
    assert "nnU-Net's layout" in inspect(tmp_path)[1]
    save(tmp_path / "dataset.yaml", "images: imagesTr\nmasks: labelsTr\nimage_suffix: _0000")
    assert "only one channel is used" in inspect(tmp_path)[2]


@pytest.mark.parametrize("step", [2, 3, 0.5])
def test_masks_of_their_images_proportions_can_be_resized(tmp_path, step):
    size = round(32 / step), round(24 / step)

    def stored(seed):
        return Image.fromarray(labels(seed)).resize(size, Image.NEAREST) if seed else labels(0)

    def truth(seed):
        return np.asarray(stored(seed).resize((32, 24), Image.NEAREST)) if seed else labels(0)

    write_set(tmp_path, stored, description="resize_masks: true")
    np.testing.assert_array_equal(masks_of(open_data([tmp_path]).train), expected(range(4), truth))
    save(tmp_path / "masks/train/1.png", labels(1)[:12, :12])
    assert "is 12x12" in inspect(tmp_path)[1]


@pytest.mark.parametrize(
    "text",
    [
        "# classes\nground\n  # small ones\n#4 screw\ndent",
        "Class name\nground\n#4 screw\ndent",
        "My parts:\nground\n#4 screw\ndent",
        "id,name\n0,ground\n1,#4 screw\n2,dent",
        "sep=,\nid,name\n0.0,ground\n1.0,#4 screw\n2.0,dent",
        'Parts\n0 ground\n1 "#4 screw"\n2 dent',
        "name;color;class_id\ndent;red;2\nground;black;0\n#4 screw;blue;1",
        "ground: 0\ndent: 2\n#4 screw: 1",
    ],
)
def test_class_lists_with_comments_and_headers(tmp_path, text):
    save(tmp_path / "classes.txt", text)
    write_set(tmp_path, splits=SPLITS)
    assert assert_splits(tmp_path).class_names == ["ground", "#4 screw", "dent"]


@pytest.mark.parametrize("names", [["label", "cap", "bottle"], ["2 wheel", "4 seat", "6 axle"]])
def test_class_names_that_look_like_a_header_or_ids(tmp_path, names):
    save(tmp_path / "classes.txt", "\n".join(names))
    assert open_data([write_set(tmp_path)]).info.class_names == names


def test_a_class_list_whose_ids_have_gaps(tmp_path):
    save(tmp_path / "classes.txt", "id,name\n0,ground\n9,dent\n4,scratch")
    write_set(tmp_path, lambda seed: np.uint8([0, 4, 9])[labels(seed)], splits=SPLITS)
    assert assert_splits(tmp_path).class_names == ["ground", "scratch", "dent"]


@pytest.mark.parametrize(
    ("settings", "values", "names", "ids"),
    [
        ("names: [a, b, c]", [0, 1, 2], ["a", "b", "c"], [0, 1, 2]),
        ("names: {0: a}", [0, 1, 255], ["background", "a"], [0, 1, 255]),
        ("names: [a, b, a]", [0, 1, 2], ["a", "b", "a (2)"], [0, 1, 2]),
        (
            "names: [a, b]\nlabel_mapping: {-1: ignore_label, 0: ignore_label, 7: 1, 26: 0}",
            [0, 7, 26],
            ["a", "b"],
            [255, 1, 0],
        ),
        ("names: [a, b]\nlabel_mapping:\n  255: 1\n  9:", [0, 255, 9], ["a", "b"], [0, 1, 255]),
    ],
)
@pytest.mark.parametrize(("folder", "key"), [("masks", ""), ("drawn", "masks_dir: drawn")])
def test_ultralytics_masks(tmp_path, settings, values, names, ids, folder, key):
    for day, seeds in zip(("mon", "tue"), SPLITS.values(), strict=True):
        for seed in seeds:
            save(tmp_path / f"images/{day}/{seed}.png", picture(seed))
            save(tmp_path / f"{folder}/{day}/{seed}.png", np.uint8(values)[labels(seed)])
    save(tmp_path / "data.yaml", f"train: images/mon\nval: images/tue\n{key}\n{settings}")
    for name in (tmp_path, tmp_path / "data.yaml"):
        data = open_data([name])
        assert data.info.class_names == names
        np.testing.assert_array_equal(masks_of(data.test[0]), np.array(ids)[expected([3, 4])])


@pytest.mark.parametrize(
    ("mapping", "message"),
    [("{1: 5}", "`1: 5` maps to no class"), ("{1: b}", "`label_mapping`"), ("[1]", "must hold")],
)
def test_a_faulty_label_mapping_is_named(tmp_path, mapping, message):
    save(tmp_path / "data.yaml", f"names: [a, b]\nlabel_mapping: {mapping}")
    assert message in inspect(write_set(tmp_path))[1]


@pytest.mark.parametrize(
    "classes", ["{background: 0, cell: other}", "{other: cell, 0: background}"]
)
def test_other_as_a_classes_key(tmp_path, classes):
    legend = load_description(save(tmp_path / "a.yaml", f"classes: {classes}"), tmp_path).legend
    assert list(legend.keys.items()) == [("background", ["0"]), ("cell", ["other"])]
