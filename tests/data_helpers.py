"""Small generated data sets, in any layout."""

import json

import numpy as np
from PIL import Image

from unet.data.check import check_data
from unet.data.store.cache import Cache
from unet.data.store.split import Wanted
from unet.io.images import read_raster

HEIGHT, WIDTH = 24, 32
COLORS = np.array([[0, 0, 0], [0, 128, 0], [128, 0, 0]], np.uint8)


def picture(seed, shape=(HEIGHT, WIDTH, 3), dtype=np.uint8, top=256):
    return np.random.default_rng(seed).integers(0, top, shape).astype(dtype)


def boxes(seed):
    """(class, left, top, right, bottom), the ends excluded."""
    x, y = seed % 5, seed // 5 % 5
    return [(1, 1 + x, 1 + y, 10 + x, 9 + y), (2, 18, 8 + y, 26 + x, 23)]


def labels(seed):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for class_id, left, top, right, bottom in boxes(seed):
        mask[top:bottom, left:right] = class_id
    return mask


def binary(seed):
    return (labels(seed) > 0).astype(np.uint8)


def paletted(mask, colors=COLORS):
    image = Image.fromarray(mask)
    image.putpalette(np.asarray(colors, np.uint8).tobytes())
    return image


def save(path, content, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = Image.fromarray(content)
    if isinstance(content, Image.Image):
        content.save(path, **options)
    else:
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_bytes(text.encode())
    return path


def write_set(root, mask=labels, image=picture, description="", splits=None, extension="png"):
    """images/<split>/<seed>.png and masks/<split>/<seed>.<extension>. Returns its name."""
    for split, seeds in (splits or {"train": range(4), "val": range(4, 6)}).items():
        for seed in seeds:
            save(root / "images" / split / f"{seed}.png", image(seed))
            save(root / "masks" / split / f"{seed}.{extension}", mask(seed))
    if description:
        save(root / "dataset.yaml", description)
    return str(root)


def masks_of(dataset):
    return np.stack([dataset.load(index)[1] for index in range(len(dataset))])


def expected(seeds, mask=labels):
    return np.stack([mask(seed) for seed in seeds])


def names_of(dataset):
    return [record["image_id"] for record in dataset.records]


def inspect(root, **options):
    """The data, and its errors and warnings as text."""
    data, problems = check_data([str(root)], [], Wanted(**options), Cache())
    return data, "\n".join(problems.errors), "\n".join(problems.warnings)


def read_image(path):
    """H,W,C pixels as a viewer shows them."""
    return read_raster(path).as_image().pixels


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
