"""What the checkpoint that a run starts from, or scores, was trained on."""

import logging
from contextlib import suppress

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint import Checkpoint, RunFolder, read_checkpoint, saved_history
from ..data import DataInfo, History, open_data
from ..errors import UserError

logger = logging.getLogger(__name__)


def peek_ancestor(cfg: CfgNode) -> Checkpoint:
    """The run in OUTPUT_DIR, or else MODEL.WEIGHTS, without its tensors. Empty if there is none."""
    for path in [*RunFolder(cfg.OUTPUT_DIR).newest_first(), cfg.MODEL.WEIGHTS]:
        with suppress(UserError):  # Starting from it says what is wrong.
            checkpoint = read_checkpoint(path, peek=True)
            return {k: v for k, v in checkpoint.items() if k not in ("model", "training")}
    return {}


def history_of(checkpoint: Checkpoint, cfg: CfgNode) -> History | None:
    """Format 1 kept none, so its data is split again as it was. None if that data is gone."""
    if (history := saved_history(checkpoint)) is not None:
        return history
    names, info = checkpoint["config"]["DATASETS"], DataInfo.from_dict(checkpoint["data"])
    cache = {"cache_dir": cfg.DATALOADER.CACHE_DIR, "cache_gb": cfg.DATALOADER.CACHE_GB}
    try:
        data = open_data(
            names["TRAIN"], names["TEST"], saved=info, history=None, quiet=True, **cache
        )
    except UserError:
        data = None
    if not data or not np.allclose(data.measured_mean, info.mean, 1e-9):
        logger.warning(
            "The training data %s %s, and a format-1 checkpoint does not record its images, so "
            "they cannot all be kept out of the score.",
            ", ".join(names["TRAIN"]),
            "has changed" if data else "is not here",
        )
    return data.history if data else None
