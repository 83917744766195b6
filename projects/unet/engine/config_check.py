"""Settings that a run refuses."""

from detectron2.config import CfgNode

from ..checkpoint import require_buildable
from ..errors import UserError

_AT_LEAST = {
    "MAX_ITER": 1,
    "IMS_PER_BATCH": 1,
    "CHECKPOINTS_KEPT": 1,
    "BASE_LR": 0,
    "MOMENTUM": 0,
    "WEIGHT_DECAY": 0,
    "EMA_DECAY": 0,
    "ENCODER_LR_FACTOR": 0,
}


def check_config(cfg: CfgNode) -> None:
    """Refuse what would otherwise fail late, or be ignored."""
    require_buildable(cfg)
    for key, least in _AT_LEAST.items():
        if cfg.SOLVER[key] < least:
            raise UserError(f"SOLVER.{key} must be at least {least}, not {cfg.SOLVER[key]}.")
    if cfg.SOLVER.EMA_DECAY >= 1:
        raise UserError(f"SOLVER.EMA_DECAY must be below 1, not {cfg.SOLVER.EMA_DECAY}.")
    if cfg.SOLVER.CLIP_GRADIENTS.CLIP_TYPE not in ("value", "norm", "full_model"):
        raise UserError("SOLVER.CLIP_GRADIENTS.CLIP_TYPE must be value, norm or full_model.")
    if cfg.TEST.PRECISE_BN.ENABLED:
        raise UserError("TEST.PRECISE_BN is not supported.")
