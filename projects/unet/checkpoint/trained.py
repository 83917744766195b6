"""A model ready to predict, from a checkpoint alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..config.check import require_buildable
from ..config.values import apply_overrides, saved_config
from ..devices import best_device
from ..errors import UserError
from ..metadata.info import DataInfo
from .files import read_checkpoint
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
    if not checkpoint.info:
        raise UserError(
            f"{path} holds weights alone, without the config and classes that a checkpoint of "
            "`unet train` has."
        )
    cfg = saved_config(checkpoint.config)
    cfg.MODEL.WEIGHTS = str(checkpoint.path)
    cfg.MODEL.DEVICE = str(device or best_device())
    apply_overrides(cfg, opts)
    require_buildable(cfg)
    model = build_model(cfg)
    load_all_weights(model, checkpoint)
    return Trained(model.eval(), checkpoint.info, cfg)
