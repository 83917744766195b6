import shutil

import cv2
import numpy as np
import pytest
from data_helpers import (
    binary,
    expected,
    inspect,
    labels,
    masks_of,
    names_of,
    picture,
    save,
    write_set,
)

from unet.data.opening import open_data
from unet.data.splitting.copies import _near
from unet.errors import UserError


def seeds_of(dataset):
    return {int(name.rpartition("/")[2].partition(".")[0]) for name in names_of(dataset)}


def smooth(seed):
    return cv2.resize(picture(seed, (6, 8, 3)), (32, 24))


def test_a_made_split_is_stable(tmp_path):
    data = open_data([write_set(tmp_path / "a", splits={"": range(40)})])
    held = seeds_of(data.test[0])
    assert len(held) == 8 and seeds_of(data.train) == set(range(40)) - held

    moved = shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert seeds_of(open_data([], [f"{moved}:val"]).test[0]) == held
    write_set(moved, splits={"": range(40, 45)})
    assert len(held - seeds_of(open_data([moved]).test[0])) <= 1


def test_a_saved_model_is_not_scored_on_its_training_images(tmp_path):
    name = write_set(tmp_path, splits={"": range(10)})
    data = open_data([name])
    assert seeds_of(open_data([], [name], saved=data.info).test[0]) == seeds_of(data.test[0])


def test_a_test_split_is_not_used_for_validation(tmp_path):
    name = write_set(tmp_path, splits={"train": range(10), "test": [10, 11]})
    assert seeds_of(open_data([name]).test[0]) < set(range(10))
    data = open_data([f"{name}:train"], [f"{name}:test"])
    assert (len(data.train), seeds_of(data.test[0])) == (10, {10, 11})
    with pytest.raises(UserError, match="no labelled `extra` split"):
        open_data([f"{name}:extra"])


def test_declared_groups_stay_together(tmp_path):
    name = write_set(tmp_path, splits={"": range(10, 60)}, description=r"groups: '/(\d)'")
    held = seeds_of(open_data([name]).test[0])
    assert len(held) == 10 and len({seed // 10 for seed in held}) == 1


def test_other_exposures_stay_together(tmp_path):
    def exposure(seed):
        return (smooth(seed // 3) * (0.5 + seed % 3 / 4)).astype(np.uint8)

    held = seeds_of(
        open_data([write_set(tmp_path, image=exposure, splits={"": range(30)})]).test[0]
    )
    assert len(held) == 6 and len({seed // 3 for seed in held}) == 2


@pytest.mark.parametrize("rare", [(0, 1), (5, 17), (8, 19)])
def test_both_sides_hold_a_rare_class(tmp_path, rare):
    name = write_set(
        tmp_path, lambda s: labels(s) if s in rare else binary(s), splits={"": range(20)}
    )
    data = open_data([name])
    assert data.train.class_pixels.all() and data.test[0].class_pixels.all()


def test_one_image_cannot_be_split(tmp_path):
    assert "cannot be split" in inspect(write_set(tmp_path, splits={"": [0]}))[1]


@pytest.mark.parametrize("extension", ["png", "bmp", "jpg"])
def test_a_training_image_never_counts_toward_the_score(tmp_path, extension):
    write_set(tmp_path, image=smooth)
    save(tmp_path / f"images/val/copy.{extension}", smooth(2), quality=95, subsampling=0)
    save(tmp_path / "masks/val/copy.png", labels(2 if extension == "jpg" else 9))
    data, errors, warnings = inspect(tmp_path)
    assert not errors and f"copy.{extension}: is also trained on" in warnings
    assert "train/2.png" in warnings
    np.testing.assert_array_equal(masks_of(data.test[0]), expected([4, 5]))
    assert data.test[0].class_pixels.tolist() == np.bincount(expected([4, 5]).ravel()).tolist()


def test_the_same_scene_with_another_defect_still_counts(tmp_path):
    def scene(seed):
        image = cv2.resize(smooth(0), (320, 240))
        image[1, seed] ^= 255
        return image

    def mask(seed):
        return cv2.resize(labels(seed), (320, 240), interpolation=cv2.INTER_NEAREST)

    data, _, warnings = inspect(write_set(tmp_path, mask, scene))
    assert len(data.test[0]) == 2 and "much like a training image" in warnings


def test_the_same_mask_on_another_shot_still_counts(tmp_path):
    def shot(seed):
        return smooth(0) // 2 + picture(seed, top=4)

    assert len(open_data([write_set(tmp_path, lambda _: labels(0), shot)]).test[0]) == 2


def test_validating_on_the_training_set_is_refused(tmp_path):
    name = f"{write_set(tmp_path)}:train"
    with pytest.raises(UserError, match="every image of it is also trained on"):
        open_data([name], [name])


def test_near_duplicates_are_found_in_a_large_set():
    random = np.random.default_rng(0)
    vectors = random.standard_normal((6000, 256))
    vectors[-200:] = vectors[:200] + 0.1 * random.standard_normal((200, 256))
    pairs, _ = _near(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    assert (pairs[:, 1] - pairs[:, 0] == 5800).all() and len(pairs) >= 195
