"""Which checkpoint a run starts from, and how much of it is restored."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

from detectron2.config import CfgNode

from ...checkpoint.files import Checkpoint, local_path, read_checkpoint
from ...checkpoint.folder import RunFolder
from ...config.values import same_value
from ...errors import UserError
from ...metadata.overrides import flatten

logger = logging.getLogger(__name__)

_MAY_DIFFER = ("MODEL.WEIGHTS", "MODEL.LAZY_MODEL", "OUTPUT_DIR", "SOLVER.RESTORE_OPTIMIZER")
# Keys that change what a network computes without changing the shape of any weight.
_NETWORK_KEYS = (
    "MODEL.PIXEL_MEAN",
    "MODEL.PIXEL_STD",
    "MODEL.BACKBONE.ACTIVATION",
    "MODEL.BACKBONE.NORM",
    "MODEL.BACKBONE.RESIDUAL",
    "MODEL.SEM_SEG_HEAD.IN_FEATURES",
    "MODEL.SEM_SEG_HEAD.ASPP_DILATIONS",
    "MODEL.SEM_SEG_HEAD.COMMON_STRIDE",
    "MODEL.RESNETS.STRIDE_IN_1X1",
    "MODEL.RESNETS.RES5_DILATION",
    "MODEL.FPN.FUSE_TYPE",
    "INPUT.FORMAT",
)


@dataclass
class Start:
    """`sources` lists every MODEL.WEIGHTS that the run has ever started from."""

    restore: Literal["weights", "optimizer", "everything"]
    checkpoint: Checkpoint
    sources: list[str]


def find_start(cfg: CfgNode, folder: RunFolder, resume: bool) -> Start | None:
    """A run continues from MODEL.WEIGHTS only once: the same command then takes its newest file."""
    weights = local_path(cfg.MODEL.WEIGHTS)
    named = bool(cfg.MODEL.WEIGHTS) and weights.resolve() != folder.final.resolve()
    # As typed too, in case the folder has moved to another machine.
    names = [str(weights.resolve()), str(weights)] if named else []
    if not resume:
        folder.require_unused()
    if not (newest := folder.newest()):
        if cfg.MODEL.WEIGHTS:
            return _start_in_new_folder(cfg, read_checkpoint(weights), resume, names)
        if cfg.SOLVER.RESTORE_OPTIMIZER:
            raise UserError("SOLVER.RESTORE_OPTIMIZER needs a checkpoint in MODEL.WEIGHTS.")
        return None

    checkpoint, sources = newest, _require_training_state(newest)["sources"]
    if named and not set(names) & set(sources):
        checkpoint = read_checkpoint(weights)
        if checkpoint.run_id != newest.run_id:
            raise UserError(
                f"{folder.path} holds another run than MODEL.WEIGHTS {weights}. Choose a new "
                "OUTPUT_DIR to continue from that file, or drop MODEL.WEIGHTS to continue this run."
            )
        _require_training_state(checkpoint)
        sources = sources + names
    elif named:
        logger.info("The run has already started from %s, so it takes its newest file.", weights)
    return Start("everything", checkpoint, sources)


def _start_in_new_folder(
    cfg: CfgNode, checkpoint: Checkpoint, resume: bool, names: list[str]
) -> Start:
    if resume and checkpoint.training:
        return Start("everything", checkpoint, checkpoint.training["sources"] + names)
    if not cfg.SOLVER.RESTORE_OPTIMIZER:
        return Start("weights", checkpoint, names)
    _require_training_state(checkpoint)
    return Start("optimizer", checkpoint, names)


def _require_training_state(checkpoint: Checkpoint) -> dict[str, Any]:
    if not checkpoint.training:
        raise UserError(
            f"{checkpoint.path} has no training state that detectron2-unet can restore. Start from "
            "its weights instead: MODEL.WEIGHTS in a new OUTPUT_DIR."
        )
    return checkpoint.training


def require_same_network(cfg: CfgNode, checkpoint: Checkpoint) -> None:
    changed = changed_settings(checkpoint.config, cfg)
    lines = [changed[key] for key in _NETWORK_KEYS if key in changed]
    if lines:
        raise UserError(
            f"{checkpoint.path} was trained with another network: {'; '.join(lines)}. Use the "
            "config it was trained with."
        )


def changed_settings(saved: dict[str, Any], cfg: CfgNode) -> dict[str, str]:
    """The keys that differ from a checkpoint's config, each with "KEY old -> new"."""
    old, new = flatten(saved), flatten(cfg)
    return {
        key: f"{key} {old[key]!r} -> {value!r}"
        for key, value in new.items()
        if key in old and key not in _MAY_DIFFER and not same_value(value, old[key])
    }
