import shutil

import cv2
import numpy as np
import pytest
from data_helpers import inspect, labels, names_of, picture, save, write_set

from unet.checkpoint.files import history_to_save
from unet.data.opening import open_data
from unet.errors import UserError
from unet.metadata.fingerprints import FINGERPRINT, History, centred_grid, pixel_digest


def digest_of(image):
    image = np.ascontiguousarray(image)
    return pixel_digest(image, centred_grid(image))


def scene(seed, side=120):
    """A smooth picture, which JPEG keeps well, and a mask."""
    image = cv2.resize(picture(seed, (7, 7, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
    return image, (image[..., 1] > 128).astype(np.uint8)


def write(root, name, image, mask, split=""):
    save(root / "images" / split / name, image, quality=95)
    save((root / "masks" / split / name).with_suffix(".png"), mask)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("shape", [(64, 64, 3), (5, 9, 1), (131, 200, 5)])
def test_a_digest_ignores_turns_and_mirrors_and_sees_every_pixel(shape, dtype):
    image = (np.random.default_rng(0).random(shape) * 200).astype(dtype)
    ways = [np.rot90(side, turns) for side in (image, image[::-1]) for turns in range(4)]
    assert len(set(map(digest_of, ways))) == 1
    changed = image.copy()
    changed[0, 1, -1] += 1
    assert digest_of(changed) != digest_of(image)


def test_flat_images_differ_by_the_place_and_colour_of_a_patch():
    digests = set()
    for top, left, channel in np.ndindex(3, 3, 3):
        image = np.zeros((256, 320, 3), np.uint8)
        image[32 * top :, 32 * left :][:32, :32, channel] = 200  # Its sums overflow to zero.
        digests.add(digest_of(image))
    assert len(digests) == 27
    grey = picture(0, (20, 30, 1))
    assert digest_of(grey) == digest_of(grey.repeat(3, 2))


@pytest.mark.parametrize("extension", ["png", "jpg"])
def test_turned_copies_stay_on_one_side(tmp_path, extension):
    for seed in range(10):
        for index, turn in enumerate([np.copy, np.fliplr, np.rot90]):
            write(tmp_path, f"{seed}_{index}.{extension}", *map(turn, scene(seed)))
    data = open_data([str(tmp_path)])
    trained, scored = ({n.split("_")[0] for n in names_of(d)} for d in (data.train, data.test[0]))
    assert len(data.test[0]) == 6 and not trained & scored


def test_roboflow_copies_stay_on_one_side(tmp_path):
    for seed in range(30):
        write(tmp_path, f"p{seed // 3}_png.rf.{seed:032x}.png", picture(seed), labels(seed))
    data = open_data([str(tmp_path)])
    trained, scored = ({n.split(".")[0] for n in names_of(d)} for d in (data.train, data.test[0]))
    assert len(data.test[0]) == 6 and not trained & scored


def test_given_splits_lose_shared_groups_and_turned_copies(tmp_path):
    for name, seed in (("a_0.jpg", 0), ("b_0.jpg", 1)):
        write(tmp_path, name, *scene(seed), "train")
    write(tmp_path, "a_1.jpg", *scene(2), "val")
    write(tmp_path, "c_0.jpg", *map(np.rot90, scene(1)), "val")
    write(tmp_path, "d_0.jpg", *scene(3), "val")
    save(tmp_path / "dataset.yaml", r"groups: '(\w)_'")
    data, errors, warnings = inspect(tmp_path)
    assert not errors and names_of(data.test[0]) == ["images/val/d_0.jpg"]
    assert sorted(name[-7:] for name in data.test[0].left_out) == ["a_1.jpg", "c_0.jpg"]
    assert "a_1.jpg: is in a group that is also trained on" in warnings


def test_old_images_keep_their_side_under_new_names_among_new_ones(tmp_path):
    for seed in range(20):
        write(tmp_path / "old", f"{seed}.png", *scene(seed))
    old = open_data([str(tmp_path / "old")])
    shutil.rmtree(tmp_path / "old")
    for seed in range(40):  # The odd ones saved again as JPEG
        write(tmp_path / "new", f"x{seed}.{'jpg' if seed % 2 else 'png'}", *scene(seed))
    new = open_data([str(tmp_path / "new")], history=old.history)

    def seeds(dataset):
        return {int(name.strip("imagesx/.pnj")) for name in names_of(dataset)}

    assert seeds(old.train) <= seeds(new.train) and seeds(old.test[0]) <= seeds(new.test[0])
    assert (len(new.test[0]), len(new.history.trained)) == (
        8,
        32 + sum(s % 2 for s in seeds(old.train)),
    )
    unseen = open_data([], [f"{tmp_path / 'new'}:all"], saved=old.info, history=old.history)
    assert seeds(unseen.test[0]) == set(range(40)) - seeds(old.train)


def test_a_group_counts_only_in_the_data_that_it_was_named_in(tmp_path):
    pattern = r"groups: '(\d)\.png'"
    first = open_data([write_set(tmp_path / "a", description=pattern)])
    write(tmp_path / "a", "10.png", picture(10), labels(10), "val")  # Of group 0
    other = write_set(tmp_path / "b", description=pattern, splits={"val": [20, 21]})
    scored = [
        len(open_data([], [f"{name}:val"], saved=first.info, history=first.history).test[0])
        for name in (tmp_path / "a", other)
    ]
    assert scored == [2, 2]


def test_nothing_is_held_out_of_what_was_all_trained_on(tmp_path):
    name = write_set(tmp_path, splits={"": range(6)})
    with pytest.raises(UserError, match="trained on every image.*:all"):
        open_data([name], history=open_data([f"{name}:all"]).history)


def test_a_hundred_thousand_images_take_under_ten_megabytes():
    saved = history_to_save(History(np.zeros(80_000, FINGERPRINT), np.zeros(20_000, FINGERPRINT)))
    assert sum(rows.nbytes for rows in saved.values()) < 10e6


@pytest.mark.parametrize("extension", ["jpg", "webp"])
def test_lossy_turned_copies_are_known_with_the_training_data_gone(tmp_path, extension):
    for seed in range(8):
        write(tmp_path / "old", f"{seed}.png", *scene(seed))
    for seed in range(10):
        image, mask = map(np.rot90, scene(seed))
        save(tmp_path / f"new/images/{seed}.{extension}", image)
        save(tmp_path / f"new/masks/{seed}.png", mask)
    old = open_data([f"{tmp_path / 'old'}:all"])
    new = open_data([], [str(tmp_path / "new")], saved=old.info, history=old.history)
    assert names_of(new.test[0]) == [f"images/{seed}.{extension}" for seed in (8, 9)]


def test_groups_hold_in_a_moved_split_that_was_never_opened(tmp_path):
    for seed, split in enumerate(["train", "train", "val", "test", "test"]):
        write(tmp_path / "a", f"p{seed % 4}_png.rf.{seed}.png", *scene(seed), split)
    old = open_data([str(tmp_path / "a")])
    moved = (tmp_path / "a").rename(tmp_path / "b")
    new = open_data([], [f"{moved}:test"], saved=old.info, history=old.history)
    assert names_of(new.test[0]) == ["images/test/p3_png.rf.3.png"]
