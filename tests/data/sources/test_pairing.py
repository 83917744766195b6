import numpy as np
import pytest
from data_helpers import (
    SPLITS,
    assert_splits,
    binary,
    expected,
    inspect,
    labels,
    lay_out,
    masks_of,
    picture,
    save,
    write_set,
)
from PIL import Image

from unet.data.opening import open_data
from unet.errors import UserError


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
