"""Generated samples whose pixels say where they came from."""

import contextlib
import copy
import itertools

import numpy as np
import torch
from PIL import Image

from unet.augment.draws import Draws
from unet.augment.pipeline import BatchAugment, as_batch
from unet.data.opening import open_data
from unet.io.images import ImageSpec
from unet.loading.loader import TrainLoader
from unet.loading.mapper import UnetDatasetMapper
from unet.loading.windows import Cutter
from unet.metadata.info import DataInfo

IGNORE = 255
BLOCK = 8
EVERYTHING = {
    "scale": (0.5, 2.0),
    "aspect": 1.3,
    "translate": 0.1,
    "rotate": 30.0,
    "quarter_turns": True,
    "flip": "both",
    "brightness": (0.7, 1.3),
    "contrast": (0.7, 1.3),
    "hue": 0.1,
    "saturation": 0.3,
    "value": 0.2,
    "gamma": 1.5,
    "noise": 0.2,
    "blur": 0.8,
    "cutout": 0.5,
    "cutmix": 0.5,
    "mixup": 0.5,
}


def info_for(image, ignore_value=IGNORE, mean=77.0):
    channels, dtype = image.shape[2], image.dtype.name
    white = {"uint8": 255, "uint16": 65535, "float32": 1.0}[dtype]
    names, colours = ["a", "b"], [(0, 0, 0), (255, 0, 0)]
    spec = ImageSpec(channels, dtype)
    return DataInfo(spec, names, colours, ignore_value, [mean] * channels, [10.0] * channels, white)


def block_labels(ys, xs):
    """Even labels, so that an interpolated one would show."""
    return (2 * (ys // BLOCK % 10 * 10 + xs // BLOCK % 10)).astype(np.uint8)


def coordinate_sample(height, width):
    """A float image of each pixel's own (y, x), and a mask of blocks."""
    ys, xs = np.mgrid[:height, :width] + 0.5
    return np.dstack([ys, xs]).astype(np.float32), block_labels(ys, xs)


def random_sample(height, width, channels=3, dtype="uint8", seed=0):
    values = np.random.default_rng(seed).random((height, width, channels))
    white = 1 if dtype == "float32" else np.iinfo(dtype).max
    return (values * white).astype(dtype), coordinate_sample(height, width)[1]


def host_batch(recipe, samples, info=None, anchors=None, seed=0):
    """The module for these samples, and its input."""
    info = info or info_for(samples[0][0])
    sizes = np.array([mask.shape for _, mask in samples])
    cutter, draws = Cutter(recipe, sizes, info), Draws(seed, 0, len(samples))
    augment = BatchAugment(recipe, cutter.layout, info)
    anchors = np.full(sizes.shape, np.nan) if anchors is None else anchors
    jobs, warp = cutter.plan(draws, sizes, anchors)
    pixels, labels = cutter.empty_windows(len(samples))
    for row, (image, mask) in enumerate(samples):
        cutter.cut(jobs[row], image, mask, pixels[row], labels[row])
    return augment, as_batch(pixels, labels, {"warp": warp, **augment.draw(draws)})


def augmented(recipe, samples, **options):
    """N,H,W,C images and N,H,W targets, as arrays."""
    augment, batch = host_batch(recipe, samples, **options)
    images, targets = augment(batch)
    return images.permute(0, 2, 3, 1).numpy(), targets.numpy()


def write_dataset(folder, sizes):
    """Red is the image's number, green and blue are 3y and 3x; image 0 has a rare class 2."""
    for name in ("images", "masks"):
        for split in ("train", "val"):
            (folder / name / split).mkdir(parents=True)
    for number, (height, width) in enumerate([*sizes, (30, 44)]):
        split = "train" if number < len(sizes) else "val"
        ys, xs = np.mgrid[:height, :width]
        image = np.dstack([np.full_like(ys, 10 * number), 3 * ys, 3 * xs]).astype(np.uint8)
        mask = ((ys // BLOCK + xs // BLOCK) % 2).astype(np.uint8)
        if number == 0:
            mask[3:5, 3:5] = 2
        if split == "val":
            image = random_sample(height, width)[0]
        Image.fromarray(image).save(folder / "images" / split / f"{number:02}.png")
        Image.fromarray(mask).save(folder / "masks" / split / f"{number:02}.png")
    return folder


def open_dataset(folder, **options):
    return open_data([str(folder)], [], **options).train


def take(loader, count, start=0):
    """The augmented images and targets of some iterations, each joined into one tensor."""
    with contextlib.closing(loader.batches(start)) as batches:
        copies = map(copy.deepcopy, itertools.islice(batches, count))
        results = [loader.augment(batch) for batch in copies]
    return tuple(torch.cat(parts) for parts in zip(*results, strict=True))


def loader_of(dataset, recipe=None, augmentations=None, batch=4, **options):
    mapper = UnetDatasetMapper(dataset=dataset, recipe=recipe, augmentations=augmentations)
    return TrainLoader(mapper, total_batch_size=batch, **options)
