"""Which checkpoint a run starts from, and how much of it is restored."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from detectron2.config import CfgNode

from ..checkpoint import Checkpoint, RunFolder, flatten, local_path, read_checkpoint
from ..errors import UserError

logger = logging.getLogger(__name__)

_MAY_DIFFER = ("MODEL.WEIGHTS", "MODEL.LAZY_MODEL", "OUTPUT_DIR", "SOLVER.RESTORE_OPTIMIZER")
# Keys that change what a network computes without changing the shape of any weight.
_SHAPELESS_KEYS = (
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

    restore: Literal["nothing", "weights", "optimizer", "everything"] = "nothing"
    path: Path = Path()
    checkpoint: Checkpoint = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)


def find_start(cfg: CfgNode, folder: RunFolder, resume: bool) -> Start:
    """A run continues from MODEL.WEIGHTS only once: the same command then takes its newest file."""
    weights = local_path(cfg.MODEL.WEIGHTS)
    named = bool(cfg.MODEL.WEIGHTS) and weights.resolve() != folder.final.resolve()
    # As typed too, in case the folder has moved to another machine.
    names = [str(weights.resolve()), str(weights)] if named else []
    if not resume:
        folder.require_unused()
    newest = folder.newest()
    if newest is None:
        if cfg.MODEL.WEIGHTS:
            return _start_in_new_folder(cfg, weights, resume, names)
        if cfg.SOLVER.RESTORE_OPTIMIZER:
            raise UserError("SOLVER.RESTORE_OPTIMIZER needs a checkpoint in MODEL.WEIGHTS.")
        return Start()

    path, checkpoint = newest
    sources = _training_state(path, checkpoint)["sources"]
    if named and not set(names) & set(sources):
        path, checkpoint = weights, read_checkpoint(weights)
        if checkpoint.get("run_id") != newest[1]["run_id"]:
            raise UserError(
                f"{folder.path} holds another run than MODEL.WEIGHTS {weights}. Choose a new "
                "OUTPUT_DIR to continue from that file, or drop MODEL.WEIGHTS to continue this run."
            )
        _training_state(path, checkpoint)
        sources = sources + names
    elif named:
        logger.info("The run has already started from %s, so it takes its newest file.", weights)
    return Start("everything", path, checkpoint, sources)


def _start_in_new_folder(cfg: CfgNode, path: Path, resume: bool, names: list[str]) -> Start:
    checkpoint = read_checkpoint(path)
    if resume and "training" in checkpoint:
        return Start("everything", path, checkpoint, checkpoint["training"]["sources"] + names)
    if cfg.SOLVER.RESTORE_OPTIMIZER:
        _training_state(path, checkpoint)
        return Start("optimizer", path, checkpoint, names)
    return Start("weights", path, checkpoint, names)


def _training_state(path: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    if "training" not in checkpoint:
        raise UserError(
            f"{path} has no training state that detectron2-unet can restore. Start from its "
            "weights instead: MODEL.WEIGHTS in a new OUTPUT_DIR."
        )
    return checkpoint["training"]


def require_same_network(cfg: CfgNode, checkpoint: Checkpoint, path: Path) -> None:
    changed = changed_settings(checkpoint.get("config", {}), cfg)
    lines = [changed[key] for key in _SHAPELESS_KEYS if key in changed]
    if lines:
        raise UserError(
            f"{path} was trained with another network: {'; '.join(lines)}. Use the config it was "
            "trained with."
        )


def changed_settings(saved: dict[str, Any], cfg: CfgNode) -> dict[str, str]:
    """The keys that differ from a checkpoint's config, each with "KEY old -> new"."""
    old, new = flatten(saved), flatten(cfg)
    return {
        key: f"{key} {old[key]!r} -> {value!r}"
        for key, value in new.items()
        if key in old and key not in _MAY_DIFFER and _as_lists(old[key]) != _as_lists(value)
    }


def _as_lists(value: Any) -> Any:
    return [_as_lists(item) for item in value] if isinstance(value, list | tuple) else value
