import base64
import io
import json

import cv2
import numpy as np
import pytest
from data_helpers import (
    HEIGHT,
    WIDTH,
    boxes,
    expected,
    inspect,
    labels,
    masks_of,
    picture,
    save,
    write_set,
)
from PIL import Image
from pycocotools import mask as coco

from unet.data.opening import open_data

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

NAMES = ["background", "crack", "potted plant"]
SPLITS = {"train": range(3), "val": range(3, 5)}


def corners(left, top, right, bottom):
    return [left, top, right, top, right, bottom, left, bottom]


def shape(label, kind, *points, **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def write_labelme(root):
    for split, seeds in SPLITS.items():
        for seed in seeds:
            save(root / split / f"{seed}.png", picture(seed))
            shapes = [
                shape(NAMES[c], "rectangle", (x1 - 1, y1 - 1), (x0, y0))
                for c, x0, y0, x1, y1 in boxes(seed)
            ]
            save(root / split / f"{seed}.json", {"shapes": shapes[::-1]})


def write_yolo(root):
    for split, seeds in SPLITS.items():
        for seed in seeds:
            save(root / split / f"images/{seed}.png", picture(seed))
            rows = [
                [c - 1, *np.divide(corners(x0, y0, x1 - 1, y1 - 1), [WIDTH, HEIGHT] * 4).round(6)]
                for c, x0, y0, x1, y1 in boxes(seed)
            ]
            save(
                root / split / f"labels/{seed}.txt",
                "\r\n\r\n".join(" ".join(map(str, r)) for r in rows),
            )
    save(
        root / "data.yaml",
        "train: ../train/images\nval: /x/val/images\nnames: [crack, potted plant]",
    )


def segmentation(seed, class_id, box):
    region = np.asfortranarray(labels(seed) == class_id, np.uint8)
    if seed % 3 == 0:
        left, top, right, bottom = box
        return [
            corners(left, top, left + 3, bottom),
            corners(left + 3, top, right, bottom),
            [1, 1, 9, 9],
        ]
    if seed % 3 == 1:
        return {"size": [HEIGHT, WIDTH], "counts": coco.encode(region)["counts"].decode()}
    edges = np.flatnonzero(np.diff(region.ravel("F"), prepend=0, append=2))
    return {"size": [HEIGHT, WIDTH], "counts": np.diff(edges, prepend=0).tolist()}


def write_coco(root, images="{split}2017", file="annotations/instances_{split}2017.json"):
    for split, seeds in SPLITS.items():
        ids = {1: 0, 2: 17}
        content = {
            "images": [
                {"id": n, "file_name": f"{i}.png", "height": HEIGHT, "width": WIDTH}
                for i, n in enumerate(seeds)
            ],
            "categories": [{"id": ids[c], "name": NAMES[c]} for c in (2, 1)],
            "annotations": [
                {"image_id": n, "category_id": ids[c], "segmentation": segmentation(n, c, box)}
                for n in seeds
                for c, *box in boxes(n)
            ],
        }
        save(root / file.format(split=split), content)
        for index, seed in enumerate(seeds):
            save(root / images.format(split=split) / f"{index}.png", picture(seed))


def write_roboflow_coco(root):
    write_coco(root, "{split}", "{split}/_annotations.coco.json")


@pytest.mark.parametrize("write", [write_labelme, write_yolo, write_coco, write_roboflow_coco])
def test_every_format_gives_the_same_masks(tmp_path, write):
    write(tmp_path)
    data, errors, warnings = inspect(tmp_path)
    assert (errors, warnings, data.info.class_names) == ("", "", NAMES)
    for dataset, seeds in zip([data.train, data.test[0]], SPLITS.values(), strict=True):
        np.testing.assert_array_equal(masks_of(dataset), expected(seeds))
        np.testing.assert_array_equal(dataset.load(0)[0], picture(seeds[0]))

    save(tmp_path / "dataset.yaml", "classes: {fine: background, flaw: crack}\nvoid: potted plant")
    data = open_data([tmp_path])
    assert data.info.class_names == ["fine", "flaw"]
    np.testing.assert_array_equal(masks_of(data.train), np.array([0, 1, 255])[expected(range(3))])


def test_a_model_of_shapes_scores_named_masks_and_back(tmp_path):
    write_labelme(tmp_path / "a")
    description = "classes: [_background_, potted plant, crack]"
    write_set(
        tmp_path / "b", lambda s: np.uint8([0, 2, 1])[labels(s)], picture, description, SPLITS
    )
    for first, second, ids in [("a", "b", [0, 1, 2]), ("b", "a", [0, 2, 1])]:
        data = open_data([], [tmp_path / second], saved=open_data([tmp_path / first]).info)
        np.testing.assert_array_equal(masks_of(data.test[0]), np.array(ids)[expected([3, 4])])


def png_text(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.mark.parametrize(
    ("drawn", "inside", "outside"),
    [
        (shape("a", None, (2, 2), (20, 2), (2, 20)), (5, 5), (15, 15)),
        (shape("a", "oriented_rectangle", (10, 2), (18, 10), (10, 18), (2, 10)), (10, 10), (3, 3)),
        (shape("a", "circle", (15, 10), (15, 16)), (20, 10), (21, 15)),
        (shape("a", "line", (2, 10), (30, 10)), (15, 14), (15, 17)),
        (shape("a", "linestrip", (2, 5), (25, 5), (25, 22)), (28, 20), (15, 15)),
        (shape("a", "point", (15, 10)), (19, 10), (22, 10)),
        (
            shape("a", "mask", (7, 3), (9, 5), mask=png_text(np.eye(3, dtype=np.uint8))),
            (9, 5),
            (9, 3),
        ),
    ],
)
def test_labelme_shapes(tmp_path, drawn, inside, outside):
    save(tmp_path / "x.png", picture(0))
    save(tmp_path / "x.json", {"shapes": [drawn]})
    _, mask = open_data([f"{tmp_path}:all"]).train.load(0)
    assert (mask[inside[::-1]], mask[outside[::-1]]) == (1, 0)


def test_later_labelme_shapes_cover_earlier_ones(tmp_path):
    order = ["b", "a", "__ignore__", "_background_"]
    shapes = [shape(label, "rectangle", (i, 0), (40, 40)) for i, label in enumerate(order)]
    save(tmp_path / "x.png", picture(0))
    save(tmp_path / "x.json", {"shapes": shapes})
    assert open_data([f"{tmp_path}:all"]).train.load(0)[1][5, :4].tolist() == [2, 1, 255, 0]


def test_coco_polygons_match_pycocotools(tmp_path):
    polygons = np.random.default_rng(0).uniform(-6, 38, (20, 10)).tolist()
    for index in range(20):
        save(tmp_path / f"{index:02}.png", picture(index))
    content = {
        "images": [{"id": i, "file_name": f"C:\\x\\{i:02}.png"} for i in range(20)],
        "categories": [{"id": 0, "name": "_background_"}, {"id": 4, "name": "a"}],
        "annotations": [
            {"image_id": i, "category_id": 4, "segmentation": [p]} for i, p in enumerate(polygons)
        ],
    }
    save(tmp_path / "result.json", content)
    reference = coco.decode(coco.frPyObjects(polygons, HEIGHT, WIDTH)).transpose(2, 0, 1)
    np.testing.assert_array_equal(masks_of(open_data([f"{tmp_path}:all"]).train), reference)


def test_a_yolo_image_with_no_text_is_background(tmp_path):
    write_yolo(tmp_path)
    (tmp_path / "train/labels/1.txt").unlink()
    data = open_data([tmp_path / "data.yaml"])
    assert [mask.any() for mask in masks_of(data.train)] == [True, False, True]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.2 0.2", "not a box"),
        ("0 1 1 20 1 20 20", "between 0 and 1"),
        ("7 0 0 1 0 1 1", "class 7"),
        ("0 0,1 0 1 0 1 1", "0,1"),
    ],
)
def test_faulty_yolo_lines_are_named(tmp_path, line, message):
    write_yolo(tmp_path)
    save(tmp_path / "train/labels/1.txt", f"\n{line}")
    errors = inspect(tmp_path)[1]
    assert "1.txt:2" in errors and message in errors


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"segmentation": []}, "no segmentation"),
        ("annotations", {"category_id": 5}, "unknown category_id 5"),
        (
            "annotations",
            {"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5]}},
            "do not add up",
        ),
        ("images", {"file_name": "gone.png"}, "gone.png"),
        ("images", {"height": 99}, "is 32x99"),
    ],
)
def test_faulty_coco_is_named(tmp_path, section, change, message):
    write_coco(tmp_path)
    path = tmp_path / "annotations/instances_val2017.json"
    content = json.loads(path.read_text())
    content[section][0].update(change)
    save(path, content)
    errors = inspect(tmp_path)[1]
    assert path.name in errors and message in errors


def test_faulty_labelme_files_are_all_named(tmp_path):
    write_labelme(tmp_path)
    save(tmp_path / "dataset.yaml", "classes: [crack, potted plant]")
    save(tmp_path / "train/1.json", '{"shapes": [')
    save(tmp_path / "train/2.json", {"shapes": [shape("crak", "point", (5, 5))]})
    save(tmp_path / "val/3.json", {"shapes": [shape("crack", "polygon", (5, 5))]})
    errors = inspect(tmp_path)[1]
    for part in ("1.json: cannot be read", "2.json: label `crak`", "3.json: `crack` is a polygon"):
        assert part in errors


def test_labels_that_look_alike_are_one_class_or_reported(tmp_path):
    spellings = ["café noir", "cafe\u0301\xa0noir ", "Café noir"]
    save(tmp_path / "x.png", picture(0))
    shapes = [shape(label, "point", (10 * i, 5)) for i, label in enumerate(spellings)]
    save(tmp_path / "x.json", {"shapes": shapes})
    data, _, warnings = inspect(f"{tmp_path}:all")
    assert data.info.class_names == ["background", "Café noir", "café noir"]
    assert "differ only in case" in warnings

    save(tmp_path / "x.json", {"shapes": [shape("a", "point", (float("nan"), 5))]})
    assert "no position in the image" in inspect(f"{tmp_path}:all")[1]


def test_two_formats_need_a_line(tmp_path):
    write_labelme(tmp_path)
    save(tmp_path / "train/0_mask.png", labels(0))
    assert "format: labelme" in inspect(tmp_path)[1]


def test_roboflows_heading_category_is_no_class(tmp_path):
    save(tmp_path / "a.png", picture(0))
    content = {
        "images": [{"id": 0, "file_name": "a.png"}],
        "categories": [
            {"id": 0, "name": "pets", "supercategory": "none"},
            {"id": 1, "name": "cat", "supercategory": "pets"},
            {"id": 2, "name": "dog", "supercategory": "dog"},
        ],
        "annotations": [{"image_id": 0, "category_id": 1, "segmentation": [[1, 1, 20, 1, 9, 20]]}],
    }
    save(tmp_path / "_annotations.coco.json", content)
    assert open_data([f"{tmp_path}:all"]).info.class_names == ["background", "cat", "dog"]


def test_labelme_sizes_written_as_floats(tmp_path):
    save(tmp_path / "a.png", picture(0))
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[1, 1], [4, 3]]}
    save(tmp_path / "a.json", {"shapes": [shape], "imageHeight": 24.0, "imageWidth": 32.0})
    assert open_data([f"{tmp_path}:all"]).train.class_pixels[1] == 12


def draw(root, kind, *polygons):
    """The mask of one image with (class id, flat points) polygons, in that order."""
    save(root / "x.png", picture(0))
    save(root / "classes.txt", "a\nb\nc")
    if kind == "labelme":
        shapes = [
            shape(" abc"[c], "polygon", *np.reshape(p, (-1, 2)).tolist()) for c, p in polygons
        ]
        save(root / "x.json", {"shapes": shapes})
    elif kind == "coco":
        content = {
            "images": [{"id": 0, "file_name": "x.png"}],
            "categories": [{"id": c, "name": " abc"[c]} for c in (1, 2, 3)],
            "annotations": [
                {"image_id": 0, "category_id": c, "segmentation": [p]} for c, p in polygons
            ],
        }
        save(root / "all.json", content)
    else:
        rows = [
            [c - 1, *(np.reshape(p, (-1, 2)) / (WIDTH, HEIGHT)).round(6).flat] for c, p in polygons
        ]
        save(root / "x.txt", "\n".join(" ".join(map(str, row)) for row in rows))
    return open_data([f"{root}:all"]).train.load(0)[1]


@pytest.mark.parametrize("kind", ["coco", "yolo", "labelme"])
@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1), (2, 1, 3), (3, 1, 2)])
def test_nested_shapes_all_show_in_any_order(tmp_path, kind, order):
    truth, end = np.zeros((HEIGHT, WIDTH)), kind != "coco"
    for c in (1, 2, 3):
        truth[3 * c : 23 - 3 * c + end, 3 * c : 30 - 3 * c + end] = c
    polygons = [(c, corners(3 * c, 3 * c, 30 - 3 * c, 23 - 3 * c)) for c in order]
    np.testing.assert_array_equal(draw(tmp_path, kind, *polygons), truth)


@pytest.mark.parametrize(("kind", "on_top"), [("coco", 1), ("yolo", 1), ("labelme", 2)])
def test_a_small_shape_partly_under_a_later_one(tmp_path, kind, on_top):
    mask = draw(tmp_path, kind, (1, corners(2, 2, 8, 8)), (2, corners(5, 0, 30, 20)))
    assert mask[4, [3, 6, 20]].tolist() == [1, on_top, 2]


@pytest.mark.parametrize("width", [1, 2, 3])
def test_yolo_outlines_give_back_the_cracks_they_were_traced_from(tmp_path, width):
    crack = np.zeros((HEIGHT, WIDTH), np.uint8)
    for x in range(2, 30):
        crack[10 + abs(x % 8 - 4) :, x][:width] = 1
    (outline,), _ = cv2.findContours(crack, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    np.testing.assert_array_equal(draw(tmp_path, "yolo", (1, outline.ravel())), crack)


@pytest.mark.parametrize("points", [corners(4, 5, 20, 5), corners(4, 5, 20, 5.3), [4, 5, 20, 5]])
def test_a_coco_polygon_that_holds_no_pixel_is_its_outline(tmp_path, points):
    mask = draw(tmp_path, "coco", (1, points))
    assert np.argwhere(mask).tolist() == [[5, x] for x in range(4, 21)]


def test_two_coco_files_for_one_split_are_settled_by_splits(tmp_path):
    write_coco(tmp_path, file="{split}.json")
    save(tmp_path / "train_old.json", (tmp_path / "train.json").read_text())
    assert "here and in train.json" in (errors := inspect(tmp_path)[1]) and "`splits:`" in errors
    save(tmp_path / "dataset.yaml", "splits: {train: train.json, val: val.json}")
    np.testing.assert_array_equal(masks_of(open_data([tmp_path]).test[0]), expected([3, 4]))


def test_each_offered_format_is_read(tmp_path):
    write_yolo(tmp_path)
    for split, seeds in SPLITS.items():
        for seed in seeds:
            save(tmp_path / split / f"masks/{seed}.png", labels(seed))
    _, *lines = inspect(tmp_path)[1].splitlines()
    assert lines == ["  format: masks", "  format: yolo"]
    for line in lines:
        save(tmp_path / "dataset.yaml", line)
        np.testing.assert_array_equal(masks_of(open_data([tmp_path]).train), expected(range(3)))
