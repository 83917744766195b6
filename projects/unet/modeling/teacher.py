"""A larger UNet that trains beside a model and teaches it. It is never shipped."""

import copy

from detectron2.config import CfgNode
from detectron2.modeling import SemanticSegmentor, build_model
from torch import Tensor, nn

from ..errors import UserError
from .segmentor import is_unet

_LEVELS = 5  # So that the transformer's tokens have a stride of 16


def attach_teacher(cfg: CfgNode, model: SemanticSegmentor) -> None:
    """Give the model its MODEL.TEACHER, if any, as the submodule `teacher`."""
    if not cfg.MODEL.TEACHER.TRANSFORMER:
        return
    if not is_unet(model) or model.backbone.transformer:
        raise UserError(
            "MODEL.TEACHER teaches build_unet_backbone and UnetSemSegHead as they are, with no "
            "MODEL.BACKBONE.TRANSFORMER."
        )
    cfg = cfg.clone()
    backbone, head = cfg.MODEL.BACKBONE, cfg.MODEL.SEM_SEG_HEAD
    backbone.update(cfg.MODEL.TEACHER, UNET_CHANNELS=backbone.UNET_CHANNELS[:_LEVELS])
    if backbone.ENCODER and backbone.PRETRAINED:  # The transformer carries it, so spare the time.
        backbone.FREEZE_AT = len(backbone.UNET_CHANNELS)
    head.AUX_FEATURES = []
    model.teacher = build_model(cfg)
    model.teacher.backbone.standardize = model.backbone.standardize


def find_teacher(model: nn.Module) -> SemanticSegmentor | None:
    return getattr(model, "teacher", None)


def without_teacher(model: nn.Module) -> nn.Module:
    """The model, or a view of it on the same parameters."""
    if not find_teacher(model):
        return model
    view = copy.copy(model)
    view._modules = {name: part for name, part in model._modules.items() if name != "teacher"}
    return view


def imitation_loss(logits: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy against the teacher's probabilities, where it is sure. Both are N,K,H,W."""
    wanted = taught.detach().float().contiguous().softmax(1)
    cross_entropy = -(wanted * logits.float().contiguous().log_softmax(1)).sum(1)
    return (cross_entropy * wanted.amax(1)).mean()
