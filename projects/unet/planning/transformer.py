"""Whether a run gets a vision transformer, in what role, and how much of its output is cached."""

import logging
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..augment.recipe import Recipe
from ..data.dataset import Data, Dataset
from ..engine.distributed.launch import Processes
from ..errors import UserError
from ..modeling.encoders.download import can_download
from . import rules, timing
from .given import Given
from .plan import Choice

logger = logging.getLogger(__name__)

NAME = "vit_small_patch14_dinov2.lvd142m"
_OWN, _TEACHERS = "MODEL.BACKBONE.TRANSFORMER", "MODEL.TEACHER.TRANSFORMER"
_STRIDE, _NECK = 16, 128
_SCORING_SHARE, _CACHING_SHARE = 0.35, 0.25  # Of the budget, at most
_MOST_PASSES = 6  # Over the data, in views
_LEAST_VIEWS = 5  # For each class
_VIEW_PIXELS, _TOKEN_BYTES = 512**2, 6  # The latter for each pixel


@dataclass(frozen=True)
class Room:
    """What the run has to spend. Pixels are counted at the network's `scale`."""

    seconds: float
    work: float
    scale: float
    processes: Processes
    pretrained: bool

    @property
    def runs_in_step(self) -> bool:
        """On a GPU, making views on the host would take longer than it saves."""
        return self.processes.on_gpus or self.work >= rules.AMPLE_WORK

    def pixels_of(self, *datasets: Dataset) -> float:
        return sum(float(dataset.sizes.prod(1).sum()) for dataset in datasets) * self.scale**2


def choose_transformer(
    given: Given, cfg: CfgNode, data: Data, room: Room, fast: bool
) -> list[Choice]:
    """The choices to add to `cfg`. With `fast`, the transformer only teaches."""
    if fast and cfg.MODEL.BACKBONE.TRANSFORMER:
        raise UserError(
            f"--fast ships no transformer, but MODEL.WEIGHTS or {_OWN} brings one. Leave one out."
        )
    key, chosen = _TEACHERS if fast else _OWN, []
    if not (cfg.MODEL.BACKBONE.TRANSFORMER or cfg.MODEL.TEACHER.TRANSFORMER):
        if key in given.keys or (given.sets_network and not fast):
            return []
        if reason := _obstacle(cfg, data, room, fast):
            if fast:
                logger.warning("Planning with no teacher and no unlabelled images: %s.", reason)
            return [Choice(key, "", f"None, as {reason}")]
        role = "Teaches, and is not shipped" if fast else "--fast would predict sooner, without it"
        chosen.append(Choice(key, NAME, role))
    if not fast and not given.sets_network:
        channels = [*cfg.MODEL.BACKBONE.UNET_CHANNELS[:4], _NECK]
        chosen.append(Choice("MODEL.BACKBONE.UNET_CHANNELS", channels, "It gives the last level"))
    if fast and data.taught:
        count = len(data.taught) - data.taught.labelled
        chosen.append(Choice("DATASETS.UNLABELLED", data.taught.name, f"{count} images"))
    frozen = not cfg.SOLVER.TRANSFORMER_LR_FACTOR
    if frozen and not room.runs_in_step and not Recipe.from_config(cfg).obstacle_to_views(_STRIDE):
        chosen.append(_choose_views(given, cfg, data, room))
    return chosen


def _obstacle(cfg: CfgNode, data: Data, room: Room, teaches: bool) -> str:
    """Why a transformer would not pay in the run of `cfg`; "" if it would."""
    assert data.train
    if not room.pretrained or cfg.MODEL.SEM_SEG_HEAD.NAME != "UnetSemSegHead":
        return "the network is not a pretrained UNet"
    devices = room.processes.size if room.processes.on_gpus else 1
    scoring = room.pixels_of(*data.test) * _pixel_seconds(cfg) / devices
    if not teaches and scoring > _SCORING_SHARE * room.seconds:
        return f"it would take {scoring:.0f} seconds on the validation images"
    if not room.runs_in_step:
        if reason := Recipe.from_config(cfg).obstacle_to_views(_STRIDE):
            return f"its output cannot be cached where {reason}"
        whole = room.pixels_of(data.train)
        least = _LEAST_VIEWS * data.info.num_classes * min(whole / len(data.train), _VIEW_PIXELS)
        if _affordable_pixels(cfg, data, room) < min(least, whole):
            return "the time or the cache would hold too few views"
    return "" if can_download(NAME) else f"{NAME} could not be downloaded"


def _choose_views(given: Given, cfg: CfgNode, data: Data, room: Room) -> Choice:
    dataset = data.taught or data.train
    assert dataset
    pixels = min(_affordable_pixels(cfg, data, room), _MOST_PASSES * room.pixels_of(dataset))
    if "SOLVER.MAX_ITER" in given.keys:
        drawn = cfg.SOLVER.MAX_ITER * cfg.SOLVER.IMS_PER_BATCH * np.prod(cfg.INPUT.CROP.SIZE)
        pixels = min(pixels, drawn / 2)
    reason = f"The transformer runs once on these, in {pixels * _pixel_seconds(cfg):.0f} seconds"
    return Choice("DATALOADER.CACHED_MEGAPIXELS", float(f"{pixels / 1e6:.2g}"), reason)


def _affordable_pixels(cfg: CfgNode, data: Data, room: Room) -> float:
    image = data.info.image
    pixel_bytes = image.channels * np.dtype(image.dtype).itemsize + 2 + _TOKEN_BYTES
    stored = cfg.DATALOADER.CACHE_GB * 1e9 / 2 / pixel_bytes
    return min(_CACHING_SHARE * room.seconds / _pixel_seconds(cfg), stored)


def _pixel_seconds(cfg: CfgNode) -> float:
    return timing.transformer_seconds(cfg, NAME)
