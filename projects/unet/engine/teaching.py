"""MODEL.TEACHER: a run of its own, whose model then labels the views that this one learns from."""

import gc
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from torch.nn import functional as F

from ..checkpoint.folder import RunFolder
from ..checkpoint.trained import load_trained
from ..data.store.cache import cache_key
from ..errors import UserError
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..loading.view_loader import ViewLoader
from ..loading.views import FrozenNetwork
from .cached_views import load_views, obstacle_to_views
from .distributed.ranks import on_main
from .run import logs

logger = logging.getLogger(__name__)

LEVELS, NECK = 5, 128  # Five levels give the transformer's tokens a stride of 16.
_FINEST_STRIDE, _VIEW_SIDE = 4, 512


def with_neck(channels: Sequence[int]) -> list[int]:
    """A UNet's widths, once a transformer gives its coarsest level."""
    return [*channels[:LEVELS][:-1], NECK]


def teacher_config(cfg: CfgNode) -> CfgNode:
    """The same recipe, for a new UNet whose coarsest level is the teacher's transformer."""
    keys, own = cfg.MODEL.TEACHER, cfg.clone()
    backbone, head = own.MODEL.BACKBONE, own.MODEL.SEM_SEG_HEAD
    backbone.TRANSFORMER, backbone.FREEZE_AT = keys.TRANSFORMER, 0
    backbone.UNET_CHANNELS = with_neck(backbone.UNET_CHANNELS)
    head.AUX_FEATURES = [name for name in head.AUX_FEATURES if name < f"p{LEVELS}"]
    own.INPUT.SCALE_FACTOR *= keys.ZOOM
    own.DATALOADER.CACHED_MEGAPIXELS = keys.CACHED_MEGAPIXELS
    own.SOLVER.update(MAX_ITER=keys.MAX_ITER, WARMUP_ITERS=-1, STEPS=(), RESTORE_OPTIMIZER=False)
    own.MODEL.TEACHER.update(TRANSFORMER="", MAX_ITER=0, ZOOM=1.0, CACHED_MEGAPIXELS=0.0)
    own.DATASETS.update(TEST=(), UNLABELLED="")
    own.TEST.EXPECTED_RESULTS, own.MODEL.WEIGHTS, own.OUTPUT_DIR = [], "", ""
    return own


def taught_loader(trainer: Any, teacher_trainer: type) -> ViewLoader:
    """Train the teacher, unless the run's folder holds it, and cache its views."""
    cfg, data, loader = trainer.cfg, trainer.data, trainer.data_loader
    if reason := obstacle_to_views(trainer.model, loader, trainer.compute_losses):
        raise UserError(f"MODEL.TEACHER cannot teach where {reason}.")
    if min(cfg.MODEL.TEACHER.MAX_ITER, cfg.DATALOADER.CACHED_MEGAPIXELS) <= 0:
        raise UserError(
            "A teacher needs MODEL.TEACHER.MAX_ITER, and DATALOADER.CACHED_MEGAPIXELS to label."
        )
    own = teacher_config(cfg)
    # Named by all that shapes it, so that no teacher of other images or settings is taken up.
    shaping = own.MODEL, own.INPUT, own.SOLVER, own.SEED, own.DATALOADER.CACHED_MEGAPIXELS
    key = on_main(lambda: cache_key([json.dumps(shaping, sort_keys=True), data.train.key]))
    own.OUTPUT_DIR = str(trainer.folder.path / f"teacher-{key[:8]}")
    path = RunFolder(own.OUTPUT_DIR).final
    if not on_main(path.exists):
        logger.info("Training the teacher first, in %s", own.OUTPUT_DIR)
        logs.close_log_file()
        teacher = teacher_trainer(own, data=replace(data, test=[], unlabelled=None))
        teacher.resume_or_load()
        teacher.train()
        del teacher
        gc.collect()  # Freeing its CUDA graph while this run captures its own is an error.
        logs.start_log()
        on_main(lambda: logs.open_log_file(trainer.folder.path))
    stride = max(trainer.model.sem_seg_head.common_stride, _FINEST_STRIDE)
    stride = min(stride, trainer.model.backbone.stride)
    if views := load_views(cfg, loader, _frozen(cfg, path, stride), data.unlabelled):
        return views
    raise UserError(
        "The teacher's views do not fit in the cache. Lower DATALOADER.CACHED_MEGAPIXELS, or see "
        "DATALOADER.CACHE_DIR and CACHE_GB."
    )


def _frozen(cfg: CfgNode, path: Path, stride: int) -> FrozenNetwork:
    model, info, _ = on_main(lambda: load_trained(path, device="cpu"))
    model.to(cfg.MODEL.DEVICE)
    zoom, eager = cfg.MODEL.TEACHER.ZOOM, cfg.SOLVER.EAGER
    segmenter = Segmenter(model, info, scale_factor=zoom, eager=eager)

    def run(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = segmenter.logits(pixels)
        coarse = F.avg_pool2d(logits, stride, ceil_mode=True).permute(1, 2, 0)
        return coarse.cpu().numpy(), segmenter.to_labels(logits).cpu().numpy()

    weights = (tensor.cpu().numpy() for tensor in model.state_dict().values())
    key = cache_key([segmenter.device.type, segmenter.network.dtype, zoom, stride, *weights])
    return FrozenNetwork(run, key, stride, info.num_classes, round(_VIEW_SIDE / zoom))
