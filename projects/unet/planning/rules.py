"""The planner's rules. `work` is the pixels that the lightest network trains on in the budget."""

import math
from collections.abc import Iterator

from .plan import Choice
from .statistics import DataStatistics

ENCODER = "resnet18.a1_in1k"
_BACKBONE, _HEAD = "MODEL.BACKBONE.", "MODEL.SEM_SEG_HEAD."
AMPLE_WORK = 5e9  # From here on a deeper network, at a finer stride, has time to converge.
_KEPT_THICKNESS = {False: 4.8, True: 8}  # In pixels, by whether the work is ample
_SPARE_PASSES, _MANY_PASSES = 20, 100  # Over the data
_THIN = 8
_MOST_SHIFT = 1.5  # Deviations by which a gain may move a channel. Far more drowns an elevation.
_WANTED_STEPS = 2500
_SCALE_FACTORS = (1 / 4, 1 / 3, 2 / 5, 1 / 2, 3 / 5, 2 / 3, 7 / 10, 3 / 4)  # Simple, so tiles align
_SMALL_CROP, _SMALLEST_CROP = 128, 64


def choose_scale(data: DataStatistics, work: float) -> Choice:
    """Shrink as far as the thinnest class allows, while the shorter side holds two crops."""
    kept = _KEPT_THICKNESS[work >= AMPLE_WORK]
    least = max(kept / data.thickness, 2 * _crop_side(work) / data.short_side)
    factor = next((factor for factor in _SCALE_FACTORS if factor >= least), 1.0)
    shrunk = f"In prediction too; {data.thinnest} stays thick enough to see"
    reason = shrunk if factor < 1 else "Native scale: shrinking would lose detail"
    return Choice("INPUT.SCALE_FACTOR", round(factor, 4), reason)


def choose_network(
    data: DataStatistics, work: float, pretrained: bool, scale: float, fast: bool = False
) -> list[Choice]:
    ample, thickness = work >= AMPLE_WORK, data.thickness * scale
    # The coarsest stride that can still draw the thinnest class; one finer when time allows.
    has_spare_time = not fast and _passes(data, work, scale) >= _SPARE_PASSES
    finer = ample or (has_spare_time and thickness < _THIN)
    level = max(min(int(math.log2(max(2 * thickness, 1))), 2) - finer, 0)
    if pretrained:
        channels = [16, 32, 64, 128, 256, 512][: 5 + ample]
        encoder = Choice(_BACKBONE + "ENCODER", ENCODER, "Pretrained weights learn fastest")
    else:
        channels = [32, 64, 128, 256, 512] if ample else [16, 32, 64, 128, 256]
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


def choose_recipe(data: DataStatistics, work: float, scale: float) -> list[Choice]:
    rare = 0.66 if data.rarest_share < 0.01 else 0.33 if data.rarest_share < 0.1 else 0.0
    rarest = f"The rarest class, {data.rarest}, has {data.rarest_share:.2%} of the pixels"
    return [
        Choice("INPUT.CROP.ENABLED", True, ""),
        Choice("INPUT.CROP.TYPE", "absolute", ""),
        Choice("INPUT.CROP.RARE_CLASS_SHARE", rare, rarest),
        *_choose_augmentation(data, _passes(data, work, scale)),
        Choice("SOLVER.OPTIMIZER", "Muon", "Learns the most from few steps"),
        Choice("SOLVER.LR_SCHEDULER_NAME", "WarmupPolyLR", ""),
        Choice("SOLVER.BASE_LR", 0.005, ""),
        Choice("SOLVER.WEIGHT_DECAY", 0.05, ""),
    ]


def choose_mixing(data: DataStatistics, work: float, scale: float) -> list[Choice]:
    """For a run with no cached views, which cannot be mixed."""
    many = _passes(data, work, scale) >= _MANY_PASSES
    return [Choice("INPUT.AUG.CUTMIX", 0.5, "Slows memorising the images")] * many


def choose_loss(data: DataStatistics) -> list[Choice]:
    return [Choice(_HEAD + "DICE_WEIGHT", 1.0, "Beside cross-entropy; it weighs all classes alike")]


def batch_choices(
    data: DataStatistics, work: float, scale: float, processes: int
) -> Iterator[list[Choice]]:
    """The best crop and batch, and then ever smaller ones, for a memory that is too small."""
    crop = min(_crop_side(work), math.ceil(data.short_side * scale / 32) * 32)
    crops = work / crop**2 / _WANTED_STEPS  # For each of the wanted steps
    share = math.ceil((16 if crops >= 64 else 8 if crops >= 6 else 6) / processes)
    crop_reason = "The most context that leaves enough steps"
    batch_reason = "Larger batches pay only in long runs"
    while True:
        yield [
            Choice("INPUT.CROP.SIZE", [crop, crop], crop_reason),
            Choice("SOLVER.IMS_PER_BATCH", share * processes, batch_reason),
        ]
        if share > math.ceil(8 / processes) or (crop <= _SMALL_CROP and share > 2):
            share, batch_reason = share - 1, "The most that fits the free memory"
        elif crop > _SMALLEST_CROP:
            crop, crop_reason = crop - 32, "The most that fits the free memory"
        else:
            return


def _choose_augmentation(data: DataStatistics, passes: float) -> list[Choice]:
    strong = passes >= _MANY_PASSES
    reason = f"{'Strong' if strong else 'Light'}: the time allows up to {passes:.1f} passes"
    usual = 0.3 if strong else 0.2
    change = min(usual, _MOST_SHIFT / max(data.offset, 1))
    jitter = [round(1 + way * change, 4) for way in (-1, 1)]
    mild = "Mild, as a channel varies little beside its level" * (change < usual)
    choices = [
        Choice("INPUT.ENABLE_RANDOM_BRIGHTNESS", jitter, mild),
        Choice("INPUT.ENABLE_RANDOM_CONTRAST", jitter, ""),
        Choice("INPUT.AUG.SCALE", [0.67, 1.75] if strong else [0.8, 1.25], reason),
    ]
    mirrored, upside_down, turned = data.symmetries
    if not mirrored:
        flip = "vertical" if upside_down else "none"
        choices.append(Choice("INPUT.RANDOM_FLIP", flip, "A class keeps to the left of its twin"))
    elif upside_down:
        choices.append(Choice("INPUT.RANDOM_FLIP", "both", "The images show no up"))
    if turned:
        choices.append(Choice("INPUT.AUG.QUARTER_TURNS", True, "No class turns into another"))
    if strong and data.colour:
        choices.append(Choice("INPUT.AUG.SATURATION", 0.3, ""))
    return choices


def _passes(data: DataStatistics, work: float, scale: float) -> float:
    return work / (data.pixels * scale**2)


def _crop_side(work: float) -> int:
    return min(max(round(math.sqrt(work / (8 * _WANTED_STEPS)) / 32) * 32, _SMALL_CROP), 512)
