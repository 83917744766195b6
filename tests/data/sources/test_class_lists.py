import numpy as np
import pytest
from data_helpers import (
    SPLITS,
    assert_splits,
    binary,
    expected,
    inspect,
    labels,
    masks_of,
    paletted,
    picture,
    save,
    write_set,
)

from unet.data.opening import open_data
from unet.data.sources.description import load_description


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
