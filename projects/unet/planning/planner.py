"""From a data set, this machine and a time budget to a plan."""

import json
import logging
import math
import time
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np
from detectron2.config import CfgNode
from detectron2.modeling import build_model

from ..augment.layout import resize
from ..augment.recipe import Recipe
from ..checkpoint.files import read_checkpoint
from ..config.values import apply_overrides, flatten, merge_values, saved_config
from ..data.dataset import Data
from ..engine.distributed.launch import Processes
from ..errors import UserError
from ..modeling.encoders.timm_encoder import TimmEncoder
from ..modeling.segmentor import has_own_parts
from . import rules
from .deadline import LEAST_STEPS
from .memory import fitting_pixels
from .plan import Choice, Plan
from .statistics import measure
from .timing import evaluation_seconds, step_seconds

logger = logging.getLogger(__name__)

DEFAULT_MINUTES = 10.0
_HEAD_KEYS = ("NAME", "IN_FEATURES", "AUX_FEATURES", "KERNEL_SIZE")
_NETWORK_KEYS = ("MODEL.BACKBONE.", *(f"MODEL.SEM_SEG_HEAD.{key}" for key in _HEAD_KEYS))
_SCALE_KEYS = ("INPUT.SCALE_FACTOR", "INPUT.MIN_SIZE_TRAIN", "INPUT.LETTERBOX")
_SCALE_DETAILS = ("INPUT.MIN_SIZE_", "INPUT.MAX_SIZE_")


def plan_config(
    cfg: CfgNode,
    data: Data,
    minutes: float | None,
    processes: Processes,
    opts: Sequence[str] = (),
    trains_now: bool = True,
) -> Plan:
    """A whole recipe for `data`, which was opened with `cfg`.

    `opts` are the user's overrides, which the plan fits around. With `trains_now`, the time that
    planning takes counts toward the budget.
    """
    minutes, cfg = minutes or DEFAULT_MINUTES, cfg.clone()
    began = time.monotonic()
    assert data.train
    logger.info("Planning a run of %g minutes ...", minutes)
    statistics, sizes = measure(data.train), data.train.sizes
    is_our_network = has_own_parts(build_model(cfg))
    user_chose_network = any(key.startswith(_NETWORK_KEYS) for key in opts[::2])
    keeps_scale = not is_our_network or any(key in _SCALE_KEYS for key in opts[::2])
    saved_network, saved_scale = _saved_choices(cfg.MODEL.WEIGHTS)
    if user_chose_network or cfg.MODEL.WEIGHTS:
        pretrained = bool(cfg.MODEL.BACKBONE.ENCODER or cfg.MODEL.WEIGHTS)
    else:
        pretrained = _can_download_encoder()

    def choose(work: float) -> list[Choice]:
        chosen = [] if keeps_scale else saved_scale or [rules.choose_scale(statistics, work)]
        scale = _scale(_applied(cfg, chosen, opts), sizes)
        if saved_network or user_chose_network:
            chosen = chosen + saved_network
        else:
            chosen = chosen + rules.choose_network(statistics, work, pretrained, scale)
        chosen += rules.choose_recipe(statistics, work, scale)
        if _applied(cfg, chosen, opts).MODEL.SEM_SEG_HEAD.NAME == "UnetSemSegHead":
            chosen.append(rules.DICE)
        room = fitting_pixels(_applied(cfg, chosen, opts), processes)
        for batch in rules.batch_choices(statistics, work, pretrained, scale, processes.size):
            if _batch_pixels(_applied(cfg, chosen + batch, opts), sizes) <= room:
                break
        return chosen + batch

    lightest = _applied(cfg, choose(work=0), opts)
    seconds, _ = step_seconds(_on_one_device(lightest, processes), data, window=0.5)
    chosen = choose(work=60 * minutes * _batch_pixels(lightest, sizes) / seconds)
    planned = _on_one_device(_applied(cfg, chosen, opts), processes)
    length, end = _length(planned, data, minutes, began if trains_now else None)
    names = Choice("DATASETS.TRAIN", list(cfg.DATASETS.TRAIN), f"{statistics.images} images")
    scored = Choice("DATASETS.TEST", list(cfg.DATASETS.TEST), "")
    return Plan(_title(minutes, cfg, processes), [names, scored, *chosen, length], end)


def plan_length(cfg: CfgNode, data: Data, minutes: float, processes: Processes) -> Plan:
    """A plan that only fits the length of the user's own config to the budget."""
    cfg = _on_one_device(cfg, processes)
    length, end = _length(cfg, data, minutes, time.monotonic())
    return Plan(_title(minutes, cfg, processes), [length], end)


def _title(minutes: float, cfg: CfgNode, processes: Processes) -> str:
    who = "one process" if processes.size == 1 else f"{processes.size} processes"
    return (
        f"Planned for {minutes:g} minutes and {who}, on the planning machine's {cfg.MODEL.DEVICE}."
    )


def _length(cfg: CfgNode, data: Data, minutes: float, began: float | None) -> tuple[Choice, float]:
    """SOLVER.MAX_ITER and `Plan.end`. The budget counts from `began`, or else from the return."""
    budget = 60 * minutes
    window = min(max(budget / 60, 0.5), 5)
    periodic, last = evaluation_seconds(cfg, data, budget)

    def end() -> float:
        return (began or time.monotonic()) + budget - last

    def fitting(seconds: float) -> int:
        return int((end() - time.monotonic() - periodic) / seconds)

    seconds, compiles_from = step_seconds(cfg, data, window)
    steps = fitting(seconds)
    if steps >= compiles_from:  # The run will find this compilation in PyTorch's cache.
        seconds, _ = step_seconds(cfg, data, window, steps)
        steps = max(fitting(seconds), math.ceil(compiles_from))
    if steps < LEAST_STEPS:
        logger.warning("%g minutes is too short here; planning %d steps.", minutes, LEAST_STEPS)
    reason = f"A step took {1000 * seconds:.3g} ms here"
    return Choice("SOLVER.MAX_ITER", max(steps, LEAST_STEPS), reason), end()


def _can_download_encoder() -> bool:
    name = rules.ENCODER
    try:
        TimmEncoder(name, in_channels=3, depth=2, pretrained=True).load_published_weights()
    except UserError:
        logger.warning("%s could not be downloaded: planning with no pretrained encoder.", name)
        return False
    return True


def _saved_choices(weights: str) -> tuple[list[Choice], list[Choice]]:
    """The network and the scale of the checkpoint that is to be fine-tuned."""
    config = read_checkpoint(weights).config if weights else {}
    if not config:
        return [], []
    saved, default = flatten(saved_config(config)), flatten(saved_config({}))
    reason = f"As in {json.dumps(PurePath(weights).name)}"
    choices = [Choice(key, value, reason) for key, value in saved.items()]
    scale = [
        choice
        for choice in choices
        if choice.key.startswith(_SCALE_KEYS + _SCALE_DETAILS)
        and (choice.key == "INPUT.SCALE_FACTOR" or choice.value != default.get(choice.key))
    ]
    return [choice for choice in choices if choice.key.startswith(_NETWORK_KEYS)], scale


def _applied(cfg: CfgNode, choices: list[Choice], opts: Sequence[str]) -> CfgNode:
    planned = cfg.clone()
    merge_values(planned, {key: value for key, value, _ in choices}, "the plan")
    apply_overrides(planned, opts)
    return planned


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
