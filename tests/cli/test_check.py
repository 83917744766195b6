import numpy as np
import pytest
from data_helpers import expected, labels, picture, save, write_set
from PIL import Image

from unet_command import main


@pytest.fixture
def check(tmp_path, capsys):
    def run(name):
        status = main(["check", str(name), "--output", str(tmp_path / "out")])
        return status, capsys.readouterr().out

    return run


@pytest.mark.parametrize("image", [picture, lambda s: picture(s, (24, 32), np.uint16, 4096)])
def test_a_sound_set_shows_shares_empty_masks_and_a_sheet(tmp_path, check, image):
    def mask(seed):
        return labels(seed) * (seed != 1)

    description = 'classes: [background, 划痕, dent]\ncolors: {dent: "#0000ff"}'
    status, text = check(write_set(tmp_path / "set", mask, image, description))
    assert status == 0 and "0 error(s)" in text
    row = next(line for line in text.splitlines() if line.startswith("1 划痕"))
    assert f"{(expected(range(4), mask) == 1).mean():.3%} (3)" in row
    assert "1 empty mask(s) in train: images/train/1.png" in text

    sheet = np.asarray(Image.open(tmp_path / "out/sheet.png")).astype(int)
    tinted = sheet[..., 2] - sheet[..., 0] > 60
    assert tinted[:200].mean() > 0.02 and tinted[300:-100].mean() > 0.02


def test_all_problems_are_listed_in_one_go(tmp_path, check):
    root = tmp_path / "set"
    splits = {"train": range(6), "val": [6, 7], "test": [8, 9]}
    write_set(root, description="classes: [a, b, c]", splits=splits)
    (root / "masks/train/0.png").unlink()
    save(root / "masks/train/1.png", labels(1)[:10])
    save(root / "masks/train/2.png", labels(2) * 4)
    save(root / "images/train/3.png", "cut")
    save(root / "masks/train/3.png", "cut")
    save(root / "images/val/6.png", picture(5))
    save(root / "masks/test/8.png", labels(8) + 1)
    status, text = check(root)
    assert status == 1 and "5 error(s)" in text
    for finding in [
        "images/train/0.png: has no labels",
        "masks/train/1.png: is 32x10",
        "masks/train/2.png: value 4, 8",
        "images/train/3.png: cannot be read",
        "masks/train/3.png: cannot be read",
        "images/val/6.png: is also trained on",
        "masks/test/8.png: value 3",
    ]:
        assert finding in text


def test_an_open_question_does_not_hide_other_problems(tmp_path, check):
    root = tmp_path / "set"
    write_set(root, lambda seed: np.uint8([0, 128, 255])[labels(seed)])
    save(root / "images/train/\x1b[2J.png", picture(0))
    save(root / "images/val/4.png", "cut")
    status, text = check(root)
    assert status == 1 and "classes: {" in text and "4.png: cannot be read" in text
    assert "\\x1b[2J.png: has no labels" in text
