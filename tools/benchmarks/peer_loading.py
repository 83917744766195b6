"""MONAI's data pipeline, set up for speed: cached on the device, cropped first, with no metadata.

It has no hue, saturation, CutMix or Mixup for hard labels, so it is spared those.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from PIL import Image
from torch import Tensor
from torch.utils.data import RandomSampler

from .race import DEVICE, ON_GPU

_BOTH = ["image", "mask"]
Pairs = list[tuple[Path, Path]]


def cached(files: Pairs, later: Any = ()) -> Any:
    from monai import data, transforms

    with Image.open(files[0][0]) as first:
        dtype = np.uint8 if first.mode == "RGB" else np.float32
    reader = {"reader": "PILReader", "reverse_indexing": False, "ensure_channel_first": True}
    load = [
        transforms.LoadImaged("image", dtype=dtype, **reader),
        transforms.LoadImaged("mask", dtype=np.uint8, **reader),
        transforms.EnsureTyped(_BOTH, device=DEVICE, track_meta=False),
    ]
    records = [dict(zip(_BOTH, pair, strict=True)) for pair in files]
    return data.CacheDataset(
        records,
        transforms.Compose([*load, *later]),
        num_workers=None,
        progress=False,
        copy_cache=False,
        as_contiguous=False,
    )


def batches(cfg: CfgNode, files: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
    """Float N,C,H,W images and N,H,W targets."""
    from monai import data

    with Image.open(files[0][0]) as first:
        shorter = min(first.size)
    dataset = cached(files, [*_geometry(cfg.INPUT, shorter), *_intensity(cfg.INPUT)])
    data.set_track_meta(False)
    sampler = RandomSampler(dataset, replacement=True, num_samples=10**9)
    # On a CPU, a loading thread would fight the step for the cores.
    loader = data.ThreadDataLoader if ON_GPU else data.DataLoader
    for batch in loader(dataset, batch_size=cfg.SOLVER.IMS_PER_BATCH, sampler=sampler):
        yield batch["image"], batch["mask"][:, 0].long()


def _geometry(inputs: CfgNode, shorter: int) -> list[Any]:
    from monai import transforms as M

    crop, sizes, aug = inputs.CROP.SIZE, inputs.MIN_SIZE_TRAIN, inputs.AUG
    if any(sizes):
        least, most = (crop[0] * shorter // size for size in (max(sizes), min(sizes)))
        steps = [
            M.RandSpatialCropd(_BOTH, least, most, random_size=True),
            M.Resized(_BOTH, crop, mode=("area", "nearest")),
        ]
    elif aug.ROTATE:
        steps = [
            M.RandSpatialCropd(_BOTH, 2 * crop[0]),
            M.RandAffined(
                _BOTH,
                crop,
                prob=1,
                rotate_range=math.radians(aug.ROTATE),
                translate_range=[aug.TRANSLATE * side for side in crop],
                scale_range=[aug.SCALE[1] - 1] * 2,
                mode=("bilinear", "nearest"),
                cache_grid=True,
                device=DEVICE,
            ),
            M.RandRotate90d(_BOTH, prob=0.75),
        ]
    else:
        steps = [M.RandSpatialCropd(_BOTH, crop)]
    return [*steps, M.RandFlipd(_BOTH, prob=0.5, spatial_axis=1)]


def _intensity(inputs: CfgNode) -> list[Any]:
    from monai import transforms as M

    aug, steps = inputs.AUG, [M.CastToTyped("image", np.float32)]
    if brightness := inputs.ENABLE_RANDOM_BRIGHTNESS:
        steps.append(M.RandScaleIntensityd("image", brightness[1] - 1, prob=1))
    if contrast := inputs.ENABLE_RANDOM_CONTRAST:
        steps.append(M.RandScaleIntensityFixedMeand("image", contrast[1] - 1, prob=1))
    if aug.ROTATE:
        steps += [
            M.RandAdjustContrastd("image", prob=1, gamma=(1 / aug.GAMMA, aug.GAMMA)),
            M.RandGaussianSmoothd("image", prob=0.5),
            M.RandGaussianNoised("image", prob=0.5),
            M.RandCoarseDropoutd("image", holes=1, spatial_size=96, fill_value=0, prob=aug.CUTOUT),
        ]
    return steps
