"""From the arguments of `unet train` to its config. Each stage overrides those before it."""

import re
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .checkpoint.files import read_checkpoint
from .checkpoint.folder import RunFolder
from .config.check import refuse_ignored_keys
from .config.files import find_config, load_config, stated_keys
from .config.options import Options
from .config.values import apply_overrides, default_config, saved_config
from .data.dataset import Data
from .engine.lazy import from_lazy_config, load_lazy_config
from .engine.run.config_file import is_own_result
from .engine.trainer import UnetTrainer
from .errors import UserError
from .metadata.overrides import flatten
from .planning.deadline import Deadline
from .planning.plan_file import apply_plan
from .shipped import shipped_folder

# A plan may choose the parts that read these. The trainer refuses them if it has not.
_OF_PLANS = re.compile("TRANSFORMER_|TEACHER|CACHED_|UNLABELLED|POLY_LR_")


def resolve_config(options: Options) -> tuple[CfgNode, Data | None, Deadline | None]:
    """A planned run also gets the data that was opened for it, and the hook that keeps its time."""
    from_file = _from_file(options)
    given = _with_arguments(from_file.clone(), options)  # Enough to find the run and its data
    only_data = options.data and not (options.config_file or options.eval_only)
    _refuse_stated_keys(given, options, bool(only_data))
    saved = _from_checkpoint(given, options)

    cfg, data, deadline = saved or from_file, None, None
    if not saved and (options.minutes or only_data):
        data, deadline = apply_plan(cfg, given, options)
    cfg = _with_arguments(cfg, options)
    if options.teaches and cfg.MODEL.BACKBONE.TRANSFORMER:
        raise UserError("This run has a transformer. Resume it without --fast and --unlabelled.")
    if options.unlabelled and cfg.MODEL.TEACHER.TRANSFORMER:
        cfg.DATASETS.UNLABELLED = options.unlabelled
    elif options.unlabelled and saved:
        raise UserError("This run has no teacher. Resume it without --unlabelled.")

    if cfg.MODEL.LAZY_MODEL and not options.eval_only:
        raise UserError("This run was defined by a Python config: name it with --config-file.")
    return cfg, data, None if options.overrides("SOLVER.MAX_ITER") else deadline


def resolve_python_config(options: Options, base: Any = UnetTrainer) -> tuple[Any, CfgNode]:
    """The trainer's class, and its config."""
    if options.minutes:
        raise UserError("--minutes writes a YAML plan, so it does not go with a Python config.")
    kind, cfg = from_lazy_config(load_lazy_config(options.config_file, options.opts), base)
    _use_data(cfg, options, keep_test=options.overrides("dataloader.datasets.test="))
    return kind, cfg


def _from_file(options: Options) -> CfgNode:
    if not options.config_file:
        return default_config()
    path = find_config(options.config_file)
    cfg = load_config(path)
    if options.data and path.resolve().is_relative_to(shipped_folder("configs").resolve()):
        cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = 0  # The count there is that of the data it names.
    # A run's own config.yaml names the run's result, for predictors. It is no starting point.
    scores_it = options.eval_only and Path(cfg.MODEL.WEIGHTS).is_file()
    if is_own_result(path, cfg.MODEL.WEIGHTS) and not scores_it:
        cfg.MODEL.WEIGHTS = ""
    return cfg


def _from_checkpoint(given: CfgNode, options: Options) -> CfgNode | None:
    """With no config file, the config of the checkpoint that is to be resumed or scored."""
    if options.config_file or not (options.resume or options.eval_only):
        return None
    weights = given.MODEL.WEIGHTS
    checkpoint = None if options.eval_only and weights else RunFolder(given.OUTPUT_DIR).newest()
    checkpoint = checkpoint or (read_checkpoint(weights) if weights else None)
    if not checkpoint or not checkpoint.config:
        return None
    cfg = saved_config(checkpoint.config)
    cfg.OUTPUT_DIR = given.OUTPUT_DIR
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = weights, given.MODEL.DEVICE
    return cfg


def _with_arguments(cfg: CfgNode, options: Options) -> CfgNode:
    _use_data(cfg, options)
    apply_overrides(cfg, options.opts)
    return cfg


def _use_data(cfg: CfgNode, options: Options, keep_test: bool = False) -> None:
    if options.data and options.eval_only:  # The checkpoint knows what it was trained on.
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (), (options.data,)
    elif options.data:
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (options.data,), cfg.DATASETS.TEST * keep_test


def _refuse_stated_keys(given: CfgNode, options: Options, plans: bool) -> None:
    """Only here is it known which keys a new run's user wrote."""
    continues = (
        RunFolder(given.OUTPUT_DIR).checkpoints() or options.resume and options.names_weights
    )
    if not options.eval_only and not continues:
        in_file = stated_keys(find_config(options.config_file)) if options.config_file else set()
        open_keys = {k: v for k, v in flatten(given).items() if plans and _OF_PLANS.search(k)}
        refuse_ignored_keys(given, open_keys, stated=in_file | set(options.opts[::2]))
