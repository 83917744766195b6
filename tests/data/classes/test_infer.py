import json
import re

import cv2
import numpy as np
import pytest
from data_helpers import (
    COLORS,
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
from unet.errors import UserError
from unet.metadata.info import DataInfo


def mapped(*values, dtype=np.uint8):
    return lambda seed: np.array(values, dtype)[labels(seed)]


def with_void(value, mask=labels):
    def make(seed):
        result = mask(seed).copy()
        result[-1] = value
        return result

    return make


def soft(seed):
    return cv2.GaussianBlur(binary(seed) * 255, (5, 5), 0.8, borderType=cv2.BORDER_CONSTANT)


def on_transparent(seed):
    hidden = np.where(binary(seed)[..., None], COLORS[labels(seed)], np.uint8(77))
    return np.dstack([hidden, binary(seed) * 255])


def assert_reads_as(name, truth, **options):
    data = open_data([name], **options)
    np.testing.assert_array_equal(masks_of(data.train), expected(range(4), truth))
    np.testing.assert_array_equal(masks_of(data.test[0]), expected(range(4, 6), truth))
    return data.info


def settle(root, choice, **options):
    """Write the line that the message offers into the description."""
    with pytest.raises(UserError, match="dataset.yaml") as stop:
        open_data([root], **options)
    lines = [line.strip() for line in str(stop.value).splitlines()[1:]]
    save(root / "dataset.yaml", "\n".join(line for line in lines if re.match(choice, line)))


@pytest.mark.parametrize(
    ("mask", "description", "extension"),
    [
        (labels, "", "png"),
        (labels, "", "bmp"),
        (mapped(0, 1, 2, dtype=np.uint16), "", "png"),
        (mapped(0, 1, 2, dtype=np.int32), "", "tif"),
        (mapped(0, 1, 2, dtype=np.float32), "", "tif"),
        (lambda seed: np.dstack([labels(seed)] * 3), "", "png"),
        (lambda seed: paletted(labels(seed)), "", "png"),
        (lambda seed: paletted(labels(seed)), "", "tif"),
        (lambda seed: COLORS[labels(seed)], "", "png"),
        (on_transparent, "", "png"),
        (mapped(0, 100, 200), "", "png"),
        (mapped(0, 128, 255), "classes: [a, b, c]", "png"),
        (mapped(1, 2, 3), "void: 0", "png"),
        (mapped(700, 5, 255, dtype=np.uint16), "classes: {a: 700, b: 5, c: 255}", "png"),
        (mapped(3, 5, 9), "classes: {3: a, 9: c, 5: b}", "png"),
        (
            lambda s: COLORS[2 - labels(s)],
            'classes: {a: "#800000", b: [0, 128, 0], c: "0,0,0"}',
            "png",
        ),
        (
            lambda s: paletted(2 - labels(s)),
            "classes: {a: [128,0,0], b: [0,128,0], c: [0,0,0]}",
            "png",
        ),
    ],
)
def test_every_encoding_gives_the_same_masks(tmp_path, mask, description, extension):
    name = write_set(tmp_path, mask, description=description, extension=extension)
    assert assert_reads_as(name, labels).num_classes == 3


@pytest.mark.parametrize(
    ("mask", "extension"),
    [
        (binary, "png"),
        (lambda seed: binary(seed) * 255, "png"),
        (lambda seed: binary(seed) * 255, "gif"),
        (lambda seed: binary(seed) * 255, "jpg"),
        (lambda seed: binary(seed).astype(bool), "png"),
        (lambda seed: binary(seed).astype(bool), "tif"),
        (lambda seed: binary(seed) * np.uint16(65535), "png"),
        (lambda seed: np.dstack([binary(seed) * 255] * 3), "jpg"),
        (lambda seed: np.dstack([np.zeros((24, 32, 3), np.uint8), binary(seed) * 255]), "png"),
        (soft, "png"),
        (lambda seed: soft(seed) * np.uint16(257), "png"),
    ],
)
def test_binary_masks_are_two_classes(tmp_path, mask, extension):
    assert assert_reads_as(write_set(tmp_path, mask, extension=extension), binary).num_classes == 2


def test_thresholding_is_said(tmp_path, caplog):
    with caplog.at_level("INFO", "unet"):
        open_data([write_set(tmp_path, soft)])
    assert "thresholded at half" in caplog.text


@pytest.mark.parametrize("mask", [mapped(0, 128, 255), labels, lambda seed: COLORS[labels(seed)]])
def test_jpeg_masks_of_more_classes_are_refused(tmp_path, mask):
    assert "JPEG has blurred" in inspect(write_set(tmp_path, mask, extension="jpg"))[1]


def test_a_colour_is_one_class_in_every_file(tmp_path):
    def truth(seed):
        return labels(seed) * (labels(seed) == 1 + seed % 2)

    info = assert_reads_as(write_set(tmp_path, lambda seed: COLORS[truth(seed)]), truth)
    assert info.class_colors == [tuple(color) for color in COLORS]


@pytest.mark.parametrize(
    ("mask", "description"),
    [
        (with_void(255), ""),
        (with_void(3), "void: 3"),
        (with_void(11), "classes: [a, b, c]\nvoid: 11"),
        (with_void(0, mapped(1, 2, 3)), "classes: [a, b, c]\nvoid: 0"),
        (with_void(9), "classes: [a, b, c]\nvoid: other"),
        (with_void((9, 9, 200), lambda seed: COLORS[labels(seed)]), "void: [9, 9, 200]"),
    ],
)
def test_void_is_declared_once(tmp_path, mask, description):
    info = assert_reads_as(write_set(tmp_path, mask, description=description), with_void(255))
    assert (info.num_classes, info.ignore_value) == (3, 255)


def test_values_merge(tmp_path):
    name = write_set(tmp_path, description="classes: {no: 0, yes: [1, 2]}")
    assert assert_reads_as(name, binary).class_names == ["no", "yes"]


def test_more_than_255_classes(tmp_path):
    def mask(seed):
        return (np.arange(24 * 32).reshape(24, 32) % 300).astype(np.uint16)

    info = assert_reads_as(write_set(tmp_path, mask), mask, num_classes=300)
    assert info.ignore_value == 65535
    with pytest.raises(UserError, match="limit of 4,096"):
        open_data([tmp_path], num_classes=5000)


@pytest.mark.parametrize(("description", "classes"), [("classes: [a, b, c]", 0), ("", 3), ("", 0)])
def test_a_label_beyond_the_classes_is_named(tmp_path, description, classes):
    write_set(tmp_path, description=description)
    save(tmp_path / "masks/val/5.png", with_void(77)(5))
    with pytest.raises(UserError, match=r"val/5\.png: .*value 77"):
        open_data([tmp_path], num_classes=classes)


def test_levels_with_white_need_a_line(tmp_path):
    settle(write_set(tmp_path, mapped(0, 128, 255)) and tmp_path, "classes.*128")
    assert_reads_as(tmp_path, labels)


def test_ones_in_some_files_and_white_in_others_need_a_line(tmp_path):
    write_set(tmp_path, lambda seed: binary(seed) * (255 if seed > 3 else 1))
    settle(tmp_path, "classes")
    assert_reads_as(tmp_path, binary)


def test_palettes_that_differ_need_a_line(tmp_path):
    write_set(
        tmp_path, lambda s: paletted(2 - labels(s), COLORS[::-1]) if s else paletted(labels(s))
    )
    settle(tmp_path, "encoding: color")
    assert_reads_as(tmp_path, labels)


def test_names_do_not_say_which_colour_is_which(tmp_path):
    write_set(tmp_path, lambda seed: COLORS[labels(seed)], description="classes: [a, b, c]")
    settle(tmp_path, "classes")
    assert assert_reads_as(tmp_path, labels).class_names == ["a", "b", "c"]


def test_blended_colours_need_a_line(tmp_path):
    write_set(tmp_path, lambda seed: cv2.GaussianBlur(COLORS[labels(seed)], (3, 3), 0.5))
    settle(tmp_path, "classes|void")
    masks = masks_of(open_data([tmp_path]).train)
    assert set(np.unique(masks)) == {0, 1, 2, 255}
    np.testing.assert_array_equal(masks[masks != 255], expected(range(4))[masks != 255])


def test_ids_among_colours_need_a_line(tmp_path):
    write_set(tmp_path, lambda seed: COLORS[labels(seed)] if seed > 3 else labels(seed))
    assert "holds ids, but other masks hold colours" in inspect(tmp_path)[1]
    save(tmp_path / "dataset.yaml", 'classes: {a: 0, b: [1, "#008000"], c: [2, "#800000"]}')
    assert_reads_as(tmp_path, labels)


def test_photographs_are_not_taken_for_masks(tmp_path):
    assert "no flat regions" in inspect(write_set(tmp_path, lambda s: picture(s, (24, 32))))[1]


@pytest.mark.parametrize("description", ["void: 255", "classes: [a, b, c]"])
def test_one_class_and_void_cannot_train(tmp_path, description):
    name = write_set(tmp_path, lambda seed: binary(seed) * 255, description=description)
    assert "nothing to learn" in inspect(name)[1]


def test_the_config_may_add_classes_to_unnamed_ids_only(tmp_path):
    assert assert_reads_as(write_set(tmp_path / "a"), labels, num_classes=5).num_classes == 5
    named = write_set(tmp_path / "b", description="classes: [a, b, c]")
    for name in (named, write_set(tmp_path / "c", lambda seed: binary(seed) * 255)):
        with pytest.raises(UserError, match="NUM_CLASSES is 5"):
            open_data([name], num_classes=5)


def test_the_configs_ignore_value_must_agree(tmp_path):
    name = write_set(tmp_path, with_void(11))
    assert assert_reads_as(name, with_void(11), ignore_value=11).num_classes == 3
    save(tmp_path / "dataset.yaml", "classes: [a, b, c]\nvoid: 11")
    with pytest.raises(UserError, match="IGNORE_VALUE is 2"):
        open_data([name], ignore_value=2)


def saved_info(name):
    info = open_data([name]).info
    restored = DataInfo.from_dict(json.loads(json.dumps(info.to_dict())))
    assert restored == info
    return restored


@pytest.mark.parametrize(
    ("mask", "description"),
    [
        (lambda ids: np.array([7, 3, 9], np.uint8)[ids], "classes: {a: 7, b: 3, c: 9}"),
        (lambda ids: ids + 1, "void: 0"),
        (lambda ids: ids * 100, ""),
        (lambda ids: COLORS[ids], ""),
    ],
)
def test_another_folder_is_read_the_saved_way(tmp_path, mask, description):
    info = saved_info(write_set(tmp_path / "a", lambda s: mask(labels(s)), description=description))
    other = write_set(tmp_path / "b", lambda s: mask(binary(s) * 2), splits={"": [7, 8]})
    data = open_data([], [other], saved=info)
    assert data.info == info
    np.testing.assert_array_equal(masks_of(data.test[0]), expected([7, 8], binary) * 2)


def test_another_folders_own_names_are_matched_by_name(tmp_path):
    info = saved_info(write_set(tmp_path / "a", description="classes: [a, b, c]"))
    other = write_set(tmp_path / "b", mapped(2, 1, 0), description="classes: [c, b, a]")
    assert_reads_as(other, labels, saved=info)
    save(tmp_path / "b/dataset.yaml", "classes: [c, z, a]")
    with pytest.raises(UserError, match="value 1 belongs to no class"):
        open_data([], [other], saved=info)


@pytest.mark.parametrize("description", ["", "classes: [sky, 'a: b']"])
def test_white_is_not_void_in_another_folder_of_binary_masks(tmp_path, description):
    info = saved_info(write_set(tmp_path / "a", binary, description=description))
    other = write_set(tmp_path / "b", lambda seed: binary(seed) * 255)
    settle(tmp_path / "b", "classes", saved=info)
    assert_reads_as(other, binary, saved=info)


def test_a_saved_threshold_does_not_erase_ids(tmp_path):
    info = saved_info(write_set(tmp_path / "a", soft))
    with pytest.raises(UserError, match="erases them"):
        open_data([], [write_set(tmp_path / "b")], saved=info)


def test_far_apart_palette_indices_do_not_make_hundreds_of_classes(tmp_path):
    def web_palette(seed):
        return (
            paletted(binary(seed) * 255, [[v] * 3 for v in range(256)]).convert("RGB").convert("P")
        )

    data = open_data([write_set(tmp_path, web_palette)])
    assert data.info.num_classes == 2
    np.testing.assert_array_equal(masks_of(data.train), expected(range(4), binary))


@pytest.mark.parametrize("reordered", [(4, 5), (5,)])
def test_a_saved_model_asks_about_another_palette(tmp_path, reordered):
    colors, order = COLORS[[0, 2, 1]], np.uint8([0, 2, 1])  # Not in the order of `#rrggbb`

    def mask(seed):
        if seed in reordered:
            return paletted(order[labels(seed)], colors[order])
        return paletted(labels(seed), colors)

    saved = open_data([write_set(tmp_path / "a", mask, splits={"train": range(4)})]).info
    other = write_set(tmp_path / "b", mask, splits={"val": (4, 5)})
    with pytest.raises(UserError, match="encoding: color"):
        open_data([], [other], saved=saved)
    save(tmp_path / "b/dataset.yaml", "encoding: color")
    scored = open_data([], [other], saved=saved).test[0]
    np.testing.assert_array_equal(masks_of(scored), expected((4, 5)))


def test_evenly_stepped_values_are_a_class_each(tmp_path):
    name = write_set(
        tmp_path,
        lambda seed: (labels(seed) + 1) * 10 * (np.arange(32) > 0).astype("u1"),
        description="void: 0",
    )
    assert open_data([name]).info.label_values == [10, 20, 30]


def test_objects_numbered_through_the_whole_set_are_a_question(tmp_path):
    def numbered(seed):
        return np.where(labels(seed), labels(seed) + 2 * seed, 0).astype(np.uint8)

    assert (
        "seem to number objects"
        in inspect(write_set(tmp_path, numbered, splits={"": range(10)}))[1]
    )


@pytest.mark.parametrize("title", ["Defect classes", "3"])
def test_a_legends_title_is_no_class(tmp_path, title):
    save(tmp_path / "classes.txt", f"{title}\nbackground\nspot\ndent\n")
    assert open_data([write_set(tmp_path)]).info.class_names == ["background", "spot", "dent"]
