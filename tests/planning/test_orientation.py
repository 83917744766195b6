import cv2
import numpy as np
import pytest
from PIL import Image

from unet.data.opening import open_data
from unet.planning.orientation import symmetries


def specks(image, mask, rng):
    for class_id, radius in ((1, 3), (2, 9)):
        cv2.circle(mask, rng.integers(10, 86, 2).tolist(), radius, class_id, -1)


def sky(image, mask, rng):
    specks(image, mask, rng)
    image[: rng.integers(20, 40)] = 230


def lengthwise_and_cross(image, mask, rng):
    y, x = rng.integers(10, 40, 2)
    mask[y : y + 2, 5:45], mask[50:90, 45 + x : 47 + x] = 1, 2
    mask[:] = np.rot90(mask, 2 * rng.integers(2))


def hatching(image, mask, rng):
    """Two classes of one shape, told apart by the direction of their stripes."""
    y, x = rng.integers(0, 8, 2)
    mask[y : y + 40, x : x + 40], mask[48 + y : 88 + y, 48 + x : 88 + x] = 1, 2
    mask[:] = np.rot90(mask, 2 * rng.integers(2))
    rows, columns = np.indices(mask.shape) % 4 < 2
    image += 90 * np.where(mask == 1, rows, (mask == 2) & columns)


def arrows(image, mask, rng):
    for class_id, way, left in ((1, 1, 24), (2, -1, 72)):
        corners = np.array([[-14, 14 * way], [14, 14 * way], [0, -14 * way]])
        cv2.fillPoly(mask, [corners + np.array([left, rng.integers(20, 76)])], class_id)


def walls(image, mask, rng):
    y = rng.integers(5, 30)
    mask[y : y + 4], mask[y + 55 : y + 59] = 1, 2


def kerbs(image, mask, rng):
    walls(image, mask.T, rng)


def teeth(image, mask, rng):
    top, left = rng.integers(60), rng.integers(32)
    for row in (0, 1):
        mask[top + 12 * row :][:12, left : left + 64] = np.arange(64) // 4 + 1 + 16 * row


def verge(image, mask, rng):
    """Beside a class that is far wider, and so no twin of it."""
    mask[:, rng.integers(84, 92) :] = 1


@pytest.mark.parametrize(
    ("draw", "count", "expected"),
    [
        (specks, 20, (True, True, True)),
        (specks, 5, (True, False, False)),
        (sky, 20, (True, False, False)),
        (lengthwise_and_cross, 20, (True, True, False)),
        (hatching, 20, (True, True, False)),
        (arrows, 20, (False, False, False)),
        (walls, 20, (True, False, False)),
        (kerbs, 20, (False, True, False)),
        (kerbs, 9, (False, False, False)),
        (teeth, 20, (False, False, False)),
        (verge, 20, (True, True, False)),
    ],
)
def test_images_are_turned_only_where_that_keeps_their_meaning(tmp_path, draw, count, expected):
    rng = np.random.default_rng(0)
    for index in range(count):
        image, mask = rng.normal(80, 10, (96, 96)), np.zeros((96, 96), np.uint8)
        draw(image, mask, rng)
        for kind, content in (("images", (image + 50 * (mask > 0)).clip(0, 255)), ("masks", mask)):
            (tmp_path / kind).mkdir(exist_ok=True)
            Image.fromarray(content.astype(np.uint8)).save(tmp_path / kind / f"{index}.png")
    (tmp_path / "dataset.yaml").write_text("encoding: index\n")
    assert symmetries(open_data([f"{tmp_path}:all"]).train) == expected
