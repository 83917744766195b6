"""The planner's rules. `work` is the pixels that the lightest network trains on in the budget."""

import math
from typing import Any, NamedTuple

from .statistics import DataStatistics

ENCODER = "resnet18.a1_in1k"
_BACKBONE, _HEAD = "MODEL.BACKBONE.", "MODEL.SEM_SEG_HEAD."
_AMPLE_WORK = 5e9  # From here on a deeper network, at a finer stride, has time to converge.
_KEPT_THICKNESS = 8
_WANTED_STEPS = 2500


class Choice(NamedTuple):
    key: str
    value: Any
    reason: str


def choose_network(data: DataStatistics, work: float, pretrained: bool) -> list[Choice]:
    ample, thickness = work >= _AMPLE_WORK, data.thickness * _scale(data, work)
    # The coarsest stride that can still draw the thinnest class; one finer when time allows.
    level = max(min(int(math.log2(max(2 * thickness, 1))), 2) - ample, 0)
    if pretrained:
        channels = [16, 32, 64, 128, 256, 512][: 5 + ample]
        encoder = Choice(_BACKBONE + "ENCODER", ENCODER, "Pretrained weights learn fastest")
    else:
        channels = [32, 64, 128, 256, 512] if ample else [16, 32, 64, 128, 256]
        level = min(level, 1)
        encoder = Choice(_BACKBONE + "ENCODER", "", f"None, as {ENCODER} could not be downloaded")
    size = "Time allows a larger network" if ample else "A light network gets more steps"
    return [
        encoder,
        Choice(_BACKBONE + "UNET_CHANNELS", channels, f"{size}; {len(channels)} levels"),
        Choice(
            _HEAD + "IN_FEATURES",
            [f"p{level}"],
            f"Stride {2**level} resolves {data.thinnest}, about {thickness:.1f} pixels thick",
        ),
        Choice(_HEAD + "AUX_FEATURES", [f"p{level + 1}", f"p{level + 2}"], "Speeds up learning"),
    ]


def choose_recipe(data: DataStatistics, work: float, pretrained: bool) -> list[Choice]:
    scale = _scale(data, work)
    short_side = data.short_side * scale
    crop = min(_crop_side(work, pretrained), math.ceil(short_side / 32) * 32)
    batch = 16 if work / (16 * crop**2) >= 4 * _WANTED_STEPS else 8
    rare = 0.66 if data.rarest_share < 0.01 else 0.33 if data.rarest_share < 0.1 else 0.0
    rarest = f"The rarest class, {data.rarest}, has {data.rarest_share:.2%} of the pixels"
    scaled = f"Shorter side, in prediction too; {data.thinnest} stays thick enough to see"
    return [
        Choice(_HEAD + "DICE_WEIGHT", 1.0, "Beside cross-entropy; it weighs all classes alike"),
        Choice("INPUT.MIN_SIZE_TRAIN", [round(short_side)], scaled)
        if scale < 1
        else Choice("INPUT.MIN_SIZE_TRAIN", [0], "Native scale: shrinking would lose detail"),
        Choice("INPUT.CROP.ENABLED", True, ""),
        Choice("INPUT.CROP.TYPE", "absolute", ""),
        Choice("INPUT.CROP.SIZE", [crop, crop], "The most context that leaves enough steps"),
        Choice("INPUT.CROP.RARE_CLASS_SHARE", rare, rarest),
        *_choose_augmentation(data, passes=work / (data.pixels * scale**2)),
        Choice("SOLVER.OPTIMIZER", "AdamW", "Needs no tuning for a short run"),
        Choice("SOLVER.BASE_LR", 0.003, ""),
        Choice("SOLVER.WEIGHT_DECAY", 0.01, ""),
        Choice("SOLVER.IMS_PER_BATCH", batch, "Larger batches pay only in long runs"),
    ]


def _choose_augmentation(data: DataStatistics, passes: float) -> list[Choice]:
    strong = passes >= 100
    reason = f"{'Strong' if strong else 'Light'}: each pixel is seen up to {passes:.0f} times"
    jitter = [0.7, 1.3] if strong else [0.8, 1.2]
    choices = [
        Choice("INPUT.ENABLE_RANDOM_BRIGHTNESS", jitter, ""),
        Choice("INPUT.ENABLE_RANDOM_CONTRAST", jitter, ""),
        Choice("INPUT.AUG.SCALE", [0.67, 1.75] if strong else [0.8, 1.25], reason),
    ]
    if strong:
        choices.append(Choice("INPUT.AUG.CUTMIX", 0.5, "Slows memorising the images"))
    if strong and data.colour:
        choices.append(Choice("INPUT.AUG.SATURATION", 0.3, ""))
    return choices


def _crop_side(work: float, pretrained: bool = True) -> int:
    # From scratch, small crops teach a network to rely on their padded border.
    least = 128 if pretrained else 192
    return min(max(round(math.sqrt(work / (8 * _WANTED_STEPS)) / 32) * 32, least), 512)


def _scale(data: DataStatistics, work: float) -> float:
    """Shrink as far as the thinnest class allows, to between a quarter and three quarters."""
    scale = max(_KEPT_THICKNESS / data.thickness, 2 * _crop_side(work) / data.short_side, 0.25)
    return scale if scale < 0.75 else 1.0
