"""What the checkpoint that a run starts from, or scores, was trained on."""

import logging
from contextlib import suppress
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from ...checkpoint import Checkpoint, RunFolder, read_checkpoint
from ...data.check import check_data
from ...data.dataset import Data
from ...data.opening import prepare_data
from ...data.store.cache import Cache
from ...data.store.split import Wanted
from ...errors import UserError
from ...metadata.fingerprints import History

logger = logging.getLogger(__name__)


def peek_ancestor(cfg: CfgNode) -> Checkpoint | None:
    """The run in OUTPUT_DIR, or else MODEL.WEIGHTS, without its tensors."""
    for path in [*RunFolder(cfg.OUTPUT_DIR).newest_first(), cfg.MODEL.WEIGHTS]:
        with suppress(UserError):  # Starting from it says what is wrong.
            return replace(read_checkpoint(path, peek=True), weights={}, training={})
    return None


def open_training_data(cfg: CfgNode, ancestor: Checkpoint | None) -> Data:
    """So that what the ancestor was trained on is never scored, and keeps its side."""
    return prepare_data(cfg, history=history_of(ancestor, cfg) if ancestor else History())


def history_of(checkpoint: Checkpoint, cfg: CfgNode) -> History | None:
    """Format 1 kept none, so its data is split again as it was. None if that data is gone."""
    if checkpoint.history or not checkpoint.info:
        return checkpoint.history
    train, test = (list(checkpoint.config["DATASETS"][key]) for key in ("TRAIN", "TEST"))
    cache = Cache(cfg.DATALOADER.CACHE_DIR, cfg.DATALOADER.CACHE_GB)
    data, _ = check_data(train, test, Wanted(saved=checkpoint.info, history=None), cache)
    if not data or not np.allclose(data.measured_mean, checkpoint.info.mean, 1e-9):
        logger.warning(
            "The training data %s %s, and a format-1 checkpoint does not record its images, so "
            "they cannot all be kept out of the score.",
            ", ".join(train),
            "has changed" if data else "is not here",
        )
    return data.history if data else None
