"""A model ready to predict, from a checkpoint alone."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
    build_model,
)
from torch import nn

from ..data import DataInfo
from ..errors import UserError
from ..hardware import best_device
from .files import read_checkpoint, saved_history
from .settings import apply_overrides, saved_config
from .weights import load_all_weights


class Trained(NamedTuple):
    model: nn.Module
    info: DataInfo
    cfg: CfgNode


def load_trained(
    path: str | Path, opts: Sequence[Any] = (), device: str | torch.device | None = None
) -> Trained:
    """The model in eval mode, on the best device here, with KEY VALUE `opts` over its config."""
    checkpoint = read_checkpoint(path)
    if "format_version" not in checkpoint:
        raise UserError(
            f"{path} holds weights alone, without the config and classes that a checkpoint of "
            "`unet train` has."
        )
    cfg = saved_config(checkpoint["config"])
    cfg.MODEL.WEIGHTS = str(path)
    cfg.MODEL.DEVICE = str(device or best_device())
    apply_overrides(cfg, opts)
    require_buildable(cfg)
    model = build_model(cfg)
    load_all_weights(model, checkpoint["model"], path)
    info = replace(DataInfo.from_dict(checkpoint["data"]), history=saved_history(checkpoint))
    return Trained(model.eval(), info, cfg)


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
