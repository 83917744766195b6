"""What the checkpoint that a run starts from, or scores, was trained on."""

import functools
import logging
import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode

from ...checkpoint.files import Checkpoint, read_checkpoint
from ...checkpoint.folder import RunFolder
from ...data.check import check_data
from ...data.dataset import Data
from ...data.opening import prepare_data
from ...data.sources.source import open_source, parse_name
from ...data.store.cache import Cache
from ...data.store.split import Wanted
from ...errors import UserError
from ...metadata.fingerprints import History

logger = logging.getLogger(__name__)


def peek_ancestor(cfg: CfgNode) -> Checkpoint | None:
    """The run in OUTPUT_DIR, or else MODEL.WEIGHTS, without its tensors."""
    for path in [*RunFolder(cfg.OUTPUT_DIR).newest_first(), cfg.MODEL.WEIGHTS]:
        with suppress(UserError):  # Loading it later reports the error.
            return replace(read_checkpoint(path, peek=True), weights={}, training={})
    return None


def open_training_data(cfg: CfgNode, ancestor: Checkpoint | None, unlabelled: str = "") -> Data:
    """Open the data so that images which `ancestor` was trained on stay out of the test split."""
    prepare = functools.partial(prepare_data, cfg, unlabelled=unlabelled or cfg.DATASETS.UNLABELLED)
    if not ancestor or not ancestor.info:
        return prepare()
    resumes = ancestor.path in RunFolder(cfg.OUTPUT_DIR).checkpoints()
    saved = ancestor.info if resumes else None
    return prepare(saved, history=history_of(ancestor, cfg), pixel_size=ancestor.info.pixel_size)


def history_of(checkpoint: Checkpoint, cfg: CfgNode) -> History | None:
    """Format 1 saved no history, so its data is split again. None if that data is gone."""
    info = checkpoint.info
    if checkpoint.history or not info:
        return checkpoint.history
    names = [list(checkpoint.config["DATASETS"][key]) for key in ("TRAIN", "TEST")]
    cache = Cache(cfg.DATALOADER.CACHE_DIR, cfg.DATALOADER.CACHE_GB)
    wanted = Wanted(saved=replace(info, no_data=math.nan), history=None)  # It had no no-data value.
    changed = None
    for train, test in (names, _at_roots(names, info.trained_on)):
        data, _ = check_data(train, test, wanted, cache)
        if data and np.allclose(data.measured_mean, info.mean, 1e-9):
            return data.history
        if data and not changed and list(map(root_of, train)) == info.trained_on:
            changed = data.history
    logger.warning(
        "The training data %s %s, and a format-1 checkpoint does not record its images, so they "
        "cannot all be kept out of the score.",
        ", ".join(info.trained_on),
        "has changed" if changed else "is not here",
    )
    return changed


def _at_roots(names: list[list[str]], roots: list[str]) -> list[list[str]]:
    """Training and test names that do not depend on the working folder."""
    bases = {parse_name(name)[0]: root for name, root in zip(names[0], roots, strict=False)}

    def absolute(name: str) -> str:
        base, split = parse_name(name)
        description, at, _ = base.partition("@")
        return f"{description * len(at)}{at}{bases[base]}:{split}" if base in bases else name

    return [list(map(absolute, side)) for side in names]


def root_of(name: str) -> str:
    try:
        return open_source(parse_name(name)[0]).root
    except UserError:
        return ""
