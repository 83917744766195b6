"""Settings that a run refuses."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, SEM_SEG_HEADS_REGISTRY

from ..errors import UserError
from ..metadata.overrides import flatten
from .values import default_config, same_value

_AT_LEAST = {
    "MAX_ITER": 1,
    "IMS_PER_BATCH": 1,
    "CHECKPOINTS_KEPT": 1,
    "BASE_LR": 0,
    "MOMENTUM": 0,
    "WEIGHT_DECAY": 0,
    "EMA_DECAY": 0,
    "ENCODER_LR_FACTOR": 0,
    "TRANSFORMER_LR_FACTOR": 0,
}

_UNETS = ("build_unet_backbone", "build_unet_fpn_backbone")
_RESNETS = ("build_resnet_backbone", "build_resnet_fpn_backbone", "build_resnet_deeplab_backbone")
_DEEPLABS = ("DeepLabV3Head", "DeepLabV3PlusHead", "AnySizeDeepLabV3PlusHead")
_UNET_HEAD, _FPN_HEAD = "UnetSemSegHead", "SemSegFPNHead"
_COSINE, _POLY = "WarmupCosineLR", "WarmupPolyLR"
_STEPS, _FIXED_STEPS = "WarmupMultiStepLR", "WarmupStepWithFixedGammaLR"
_HEAD, _SCHEDULER = "MODEL.SEM_SEG_HEAD.", "SOLVER.LR_SCHEDULER_NAME"
_TRANSFORMERS_KEYS = "MODEL.BACKBONE.TRANSFORMER_ SOLVER.TRANSFORMER_ DATALOADER.CACHED_"
_TEACHER = "MODEL.TEACHER.TRANSFORMER"
_STOCK_HEADS_KEYS = [_HEAD + key for key in ("LOSS_TYPE", "NORM", "CONVS_DIM", "COMMON_STRIDE")]

# The key that chooses a part -> the parts that ignore some keys, those keys (a group, then how
# their names begin), and what to use instead. Parts that a user registers may read any key.
_IGNORED: dict[str, list[tuple[tuple[Any, ...], str, str, str]]] = {
    "MODEL.META_ARCHITECTURE": [
        (("SemanticSegmentor",), "", "VIS_PERIOD", "`unet check` draws augmented crops"),
        (("SemanticSegmentor",), "MODEL.", "MASK_ON KEYPOINT_ON", "it labels pixels, not objects"),
    ],
    "MODEL.BACKBONE.NAME": [
        (_UNETS, "MODEL.", "RESNETS.", "use MODEL.BACKBONE.ENCODER and NORM"),
        (_UNETS[:1], "MODEL.", "FPN.", "use build_unet_fpn_backbone"),
        (_RESNETS, "MODEL.BACKBONE.", "ENCODER TRANSFORMER ACTIVATION NORM RESIDUAL UPSAMPLE",
         "use MODEL.RESNETS, or build_unet_backbone"),
    ],
    _HEAD + "NAME": [
        ((_UNET_HEAD,), _HEAD, "LOSS_TYPE", "use CE_WEIGHT, DICE_WEIGHT and FOCAL_WEIGHT"),
        ((_UNET_HEAD,), _HEAD, "NORM", "use MODEL.BACKBONE.NORM"),
        ((_UNET_HEAD,), _HEAD, "CONVS_DIM", "use MODEL.BACKBONE.UNET_CHANNELS"),
        ((_UNET_HEAD,), _HEAD, "COMMON_STRIDE", "use IN_FEATURES, where pK has stride 2^K"),
        ((_FPN_HEAD,), _HEAD, "LOSS_TYPE", "use UnetSemSegHead for other losses"),
        ((_UNET_HEAD, _FPN_HEAD), _HEAD, "ASPP_ PROJECT_ USE_DEPTHWISE",
         "use AnySizeDeepLabV3PlusHead"),
        ((_UNET_HEAD, _FPN_HEAD, *_DEEPLABS), "MODEL.", "POINT_HEAD.", "use PointRendSemSegHead"),
        ((_FPN_HEAD, *_DEEPLABS), _HEAD, "KERNEL_SIZE AUX_ CE_ DICE_ FOCAL_ CLASS_WEIGHTS",
         "use UnetSemSegHead"),
    ],
    _SCHEDULER: [
        ((_COSINE, _POLY, _FIXED_STEPS), "SOLVER.", "STEPS", f"use {_STEPS}"),
        ((_COSINE, _POLY), "SOLVER.", "GAMMA", f"use {_STEPS}"),
        ((_COSINE, _POLY, _STEPS), "SOLVER.", "NUM_DECAYS", f"use {_FIXED_STEPS}"),
        ((_COSINE, _STEPS, _FIXED_STEPS), "SOLVER.", "POLY_LR_", f"use {_POLY}"),
        ((_POLY, _STEPS, _FIXED_STEPS), "SOLVER.", "BASE_LR_END", f"use {_COSINE}"),
    ],
    "MODEL.BACKBONE.TRANSFORMER": [(("",), "", _TRANSFORMERS_KEYS, "name a timm ViT there")],
    _TEACHER: [(("",), "", "MODEL.TEACHER. DATASETS.UNLABELLED", "name a timm ViT there")],
    "SOLVER.OPTIMIZER": [
        (("AdamW",), "SOLVER.", "MOMENTUM", "use SGD or Muon"),
        (("AdamW", "Muon"), "SOLVER.", "NESTEROV", "use SGD"),
    ],
    "SOLVER.EAGER": [((True,), "SOLVER.", "AMP.", "eager runs are in fp32")],
    "SOLVER.DETERMINISTIC": [((True,), "", "CUDNN_BENCHMARK", "timed kernels vary between runs")],
}  # fmt: skip


def check_config(cfg: CfgNode) -> None:
    """Refuse what would otherwise fail late."""
    require_buildable(cfg)
    for key, least in _AT_LEAST.items():
        if cfg.SOLVER[key] < least:
            raise UserError(f"SOLVER.{key} must be at least {least}, not {cfg.SOLVER[key]}.")
    if cfg.SOLVER.EMA_DECAY >= 1:
        raise UserError(f"SOLVER.EMA_DECAY must be below 1, not {cfg.SOLVER.EMA_DECAY}.")
    if cfg.SOLVER.CLIP_GRADIENTS.CLIP_TYPE not in ("value", "norm", "full_model"):
        raise UserError("SOLVER.CLIP_GRADIENTS.CLIP_TYPE must be value, norm or full_model.")
    if cfg.MODEL.TEACHER.TRANSFORMER and cfg.MODEL.BACKBONE.TRANSFORMER:
        raise UserError("MODEL.TEACHER teaches a UNet with no MODEL.BACKBONE.TRANSFORMER.")
    if cfg.TEST.PRECISE_BN.ENABLED:
        raise UserError("TEST.PRECISE_BN is not supported.")
    if not 0.01 <= cfg.INPUT.SCALE_FACTOR <= 8:
        raise UserError(f"INPUT.SCALE_FACTOR must be from 0.01 to 8, not {cfg.INPUT.SCALE_FACTOR}.")
    if cfg.INPUT.SCALE_FACTOR != 1 and (any(cfg.INPUT.MIN_SIZE_TRAIN) or cfg.INPUT.LETTERBOX):
        raise UserError(
            "INPUT.SCALE_FACTOR and a size in pixels (MIN_SIZE_TRAIN or LETTERBOX) both resize the "
            "images. Set INPUT.SCALE_FACTOR 1, or leave the size out."
        )


def refuse_ignored_keys(
    cfg: CfgNode, saved: Mapping[str, Any] | None = None, stated: Collection[str] = ()
) -> None:
    """Refuse, as a training run starts, the settings that none of its parts would read.

    A default passes, and so does a value of `saved`, the config of the run that is resumed. The
    defaults of the stock heads' keys ask for something, so those fail where the user `stated` them.
    """
    values, defaults = flatten(cfg), flatten(default_config())
    unset = {k: v for k, v in defaults.items() if k not in stated or k not in _STOCK_HEADS_KEYS}
    passing = unset, flatten(saved or {}), _true_anyway(cfg)
    problems = [
        f"{key} {values[key]!r} does nothing with {reason}. Leave that key out."
        for key, reason in _ignored_keys(values)
        if key in defaults
        and not any(key in p and same_value(values[key], p[key]) for p in passing)
    ]
    if problems:
        raise UserError("\n".join(problems))


def _ignored_keys(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key that the chosen parts ignore, with the part and the way out."""
    stock_model = values["MODEL.META_ARCHITECTURE"] == "SemanticSegmentor"
    for choice, rules in _IGNORED.items():
        if choice.startswith("MODEL.") and not stock_model:
            continue
        refined = values[choice] == "PointRendSemSegHead"  # Its coarse head reads the head's keys.
        part = values["MODEL.POINT_HEAD.COARSE_SEM_SEG_HEAD_NAME" if refined else choice]
        for parts, group, names, advice in rules:
            chosen = str(part).lower() in [str(known).lower() for known in parts]
            if chosen and not (refined and names == "POINT_HEAD."):
                beginnings = tuple(group + name for name in names.split())
                reason = f"{choice} {part or repr(part)}: {advice}"
                yield from ((key, reason) for key in values if key.startswith(beginnings))


def _true_anyway(cfg: CfgNode) -> dict[str, Any]:
    """Values that nothing reads, but that describe what the run does."""
    head = cfg.MODEL.SEM_SEG_HEAD
    true: dict[str, Any] = {_HEAD + "NORM": cfg.MODEL.BACKBONE.NORM}
    true["MODEL.POINT_HEAD.NUM_CLASSES"] = cfg.MODEL.POINT_HEAD.NUM_CLASSES  # A run fills it in.
    if levels := [int(name[-1]) for name in map(str, head.IN_FEATURES) if name[-1:].isdecimal()]:
        true[_HEAD + "COMMON_STRIDE"] = 2 ** min(levels)
    if cfg.MODEL.TEACHER.TRANSFORMER:  # These then serve the teacher.
        true["MODEL.BACKBONE.TRANSFORMER_BLOCKS"] = cfg.MODEL.BACKBONE.TRANSFORMER_BLOCKS
        true["SOLVER.TRANSFORMER_LR_FACTOR"] = cfg.SOLVER.TRANSFORMER_LR_FACTOR
        true["DATALOADER.CACHED_MEGAPIXELS"] = cfg.DATALOADER.CACHED_MEGAPIXELS
    if head.CE_WEIGHT:
        true[_HEAD + "LOSS_TYPE"] = "cross_entropy"
    return true


def require_buildable(cfg: CfgNode) -> None:
    """Refuse a model that this process lacks the parts or the device for."""
    parts = [("META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, META_ARCH_REGISTRY)]
    if cfg.MODEL.META_ARCHITECTURE == "SemanticSegmentor":
        parts.append(("BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, BACKBONE_REGISTRY))
        parts.append(("SEM_SEG_HEAD.NAME", cfg.MODEL.SEM_SEG_HEAD.NAME, SEM_SEG_HEADS_REGISTRY))
    for key, name, registry in parts:
        if name not in registry:
            raise UserError(
                f"MODEL.{key} is {name!r}, which is not registered. Choose one of "
                f"{', '.join(known for known, _ in registry)}, or import the code that adds it."
            )
    name = cfg.MODEL.DEVICE
    try:
        device = torch.device(name)
    except RuntimeError:
        raise UserError(f"MODEL.DEVICE must be cpu, cuda or cuda:N, not {name!r}.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"MODEL.DEVICE is {name}, but PyTorch sees {torch.cuda.device_count()} GPUs here. "
            "Set MODEL.DEVICE cpu, or leave the key out."
        )
