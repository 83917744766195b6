"""PIXEL_MEAN and PIXEL_STD for a stock backbone. The project's keeps them among its weights."""

from collections.abc import Sequence

import torch
from detectron2.config import CfgNode
from torch import nn

from ...checkpoint.files import Checkpoint
from ...modeling.backbone import UnetBackbone


def normalise_by(
    cfg: CfgNode, model: nn.Module, mean: Sequence[float], std: Sequence[float]
) -> None:
    """Write these into the config and the model, if nothing else scales the pixels."""
    unset = not any(cfg.MODEL.PIXEL_MEAN) and set(cfg.MODEL.PIXEL_STD) == {1}
    is_ours = any(isinstance(module, UnetBackbone) for module in model.modules())
    buffers = dict(model.named_buffers(recurse=False))
    if unset and not is_ours and "pixel_std" in buffers and len(mean) == len(cfg.MODEL.PIXEL_MEAN):
        cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD = list(mean), list(std)
        for name, values in (("pixel_mean", mean), ("pixel_std", std)):
            buffers[name].copy_(torch.tensor(values).view_as(buffers[name]))


def normalise_as_saved(cfg: CfgNode, model: nn.Module, checkpoint: Checkpoint) -> None:
    if checkpoint.info:
        saved = checkpoint.config["MODEL"]
        normalise_by(cfg, model, saved["PIXEL_MEAN"], saved["PIXEL_STD"])
