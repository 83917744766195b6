"""From a data set, this machine and a time budget to a plan."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from ..augment.layout import resize
from ..augment.recipe import Recipe
from ..data.dataset import Data
from ..engine.distributed.launch import Processes
from ..modeling.encoders.download import can_download
from ..modeling.segmentor import has_own_parts
from . import rules, timing
from .given import Given
from .length import fit_length
from .memory import fitting_pixels
from .plan import Choice, Plan
from .statistics import measure
from .transformer import Room, choose_transformer

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 10.0


def plan_config(
    cfg: CfgNode,
    data: Data,
    minutes: float | None,
    processes: Processes,
    opts: Sequence[str] = (),
    fast: bool = False,
    trains_now: bool = True,
) -> Plan:
    """A whole recipe for `data`, which was opened with `cfg`.

    `opts` are the user's overrides, which the plan fits around. A `fast` plan ships no transformer.
    With `trains_now`, the time that planning takes counts toward the budget.
    """
    minutes, began = minutes or DEFAULT_MINUTES, time.monotonic()
    assert data.train
    logger.info("Planning a run of %g minutes ...", minutes)
    given, sizes = Given(cfg, opts), data.train.sizes
    statistics = measure(data.train, orients="INPUT.RANDOM_FLIP" not in given.keys)
    keeps_scale = given.sets_scale or not has_own_parts(build_model(cfg))
    if given.sets_network or cfg.MODEL.WEIGHTS:
        pretrained = bool(cfg.MODEL.BACKBONE.ENCODER or cfg.MODEL.WEIGHTS)
    elif not (pretrained := can_download(rules.ENCODER)):
        logger.warning(
            "%s could not be downloaded: planning with no pretrained encoder.", rules.ENCODER
        )

    def choose(work: float, zoom: Sequence[Choice] = ()) -> tuple[list[Choice], float]:
        """All but the transformer and the batch; and the scale."""
        chosen = [] if keeps_scale else given.saved_scale or [rules.choose_scale(statistics, work)]
        chosen = [*chosen, *zoom]
        scale = _scale(given.with_choices(chosen), sizes)
        if given.sets_network:
            chosen = chosen + given.saved_network
        else:
            chosen = chosen + rules.choose_network(statistics, work, pretrained, scale, fast)
        chosen += rules.choose_recipe(statistics, work, scale)
        if given.with_choices(chosen).MODEL.SEM_SEG_HEAD.NAME == "UnetSemSegHead":
            chosen += rules.choose_loss(statistics)
        return chosen, scale

    def fit_batch(chosen: list[Choice], work: float, scale: float) -> list[Choice]:
        room = fitting_pixels(given.with_choices(chosen), processes)
        for batch in rules.batch_choices(statistics, work, scale, processes.size):
            if _batch_pixels(given.with_choices(chosen + batch), sizes) <= room:
                break
        return chosen + batch

    chosen, scale = choose(work=0)
    lightest = given.with_choices(fit_batch(chosen, 0, scale))
    seconds, _ = timing.step_seconds(_on_one_device(lightest, processes), data, window=0.2)
    work = 60 * minutes * _batch_pixels(lightest, sizes) / seconds
    chosen, scale = choose(work)
    best_batch = next(rules.batch_choices(statistics, work, scale, processes.size))
    thickness = math.inf if keeps_scale or given.saved_scale else statistics.thickness
    room = Room(60 * minutes, work, scale, thickness, processes, pretrained)
    extra = choose_transformer(given, given.with_choices(chosen + best_batch), data, room, fast)
    chosen, scale = choose(work, [choice for choice in extra if choice.key == "INPUT.SCALE_FACTOR"])
    chosen += extra
    if not given.with_choices(chosen).DATALOADER.CACHED_MEGAPIXELS:
        chosen += rules.choose_mixing(statistics, work, scale)
    chosen = fit_batch(chosen, work, scale)

    planned = _on_one_device(given.with_choices(chosen), processes)
    title = _title(minutes, cfg, processes)
    plan = fit_length(title, planned, data, minutes, began if trains_now else None, whole=True)
    names = Choice("DATASETS.TRAIN", list(cfg.DATASETS.TRAIN), f"{statistics.images} images")
    scored = Choice("DATASETS.TEST", list(cfg.DATASETS.TEST), "")
    return replace(plan, choices=[names, scored, *chosen, *plan.choices])


def plan_length(cfg: CfgNode, data: Data, minutes: float, processes: Processes) -> Plan:
    """A plan that only fits the length of the user's own config to the budget."""
    title, cfg = _title(minutes, cfg, processes), _on_one_device(cfg, processes)
    return fit_length(title, cfg, data, minutes, time.monotonic(), whole=False)


def _title(minutes: float, cfg: CfgNode, processes: Processes) -> str:
    who = "one process" if processes.size == 1 else f"{processes.size} processes"
    return (
        f"Planned for {minutes:g} minutes and {who}, on the planning machine's {cfg.MODEL.DEVICE}."
    )


def _on_one_device(cfg: CfgNode, processes: Processes) -> CfgNode:
    """The share of a batch that one GPU computes, or one machine's cores."""
    devices = processes.size if processes.on_gpus else processes.size // processes.local_size
    cfg = cfg.clone()
    cfg.SOLVER.IMS_PER_BATCH = math.ceil(cfg.SOLVER.IMS_PER_BATCH / devices)
    return cfg


def _scale(cfg: CfgNode, sizes: np.ndarray) -> float:
    """The median factor by which the config resizes images of these N,2 sizes."""
    cfg = cfg.clone()
    cfg.INPUT.CROP.ENABLED = False  # The plan may not have completed these keys yet.
    recipe = Recipe.from_config(cfg)
    resized = resize(recipe, sizes, int(np.median(recipe.min_size)), cfg.INPUT.SCALE_FACTOR)
    return float(np.median(resized / sizes))


def _batch_pixels(cfg: CfgNode, sizes: np.ndarray) -> float:
    crop = cfg.INPUT.CROP
    if crop.ENABLED and crop.TYPE == "absolute":
        return cfg.SOLVER.IMS_PER_BATCH * math.prod(crop.SIZE)
    return cfg.SOLVER.IMS_PER_BATCH * math.prod(sizes.max(0) * _scale(cfg, sizes))
