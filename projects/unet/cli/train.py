"""`unet train` and train_net.py."""

import logging
from argparse import Namespace
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import (
    RunFolder,
    apply_overrides,
    default_config,
    read_checkpoint,
    saved_config,
    write_atomically,
)
from ..engine import UnetTrainer, launch, load_config
from ..engine.config_file import find_config, is_run_config, merge_file
from ..engine.logs import start_log
from ..engine.ranks import on_main
from ..errors import UserError

logger = logging.getLogger(__name__)


def run(args: Namespace) -> int:
    if args.minutes and args.eval_only:
        raise UserError(
            "--minutes is the length of a training run, and --eval-only trains nothing."
        )
    device = load_config(args.config_file, args.opts).MODEL.DEVICE
    launch(
        _run, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, (args,), device
    )
    return 0


def _run(args: Namespace) -> None:
    start_log()
    cfg = on_main(lambda: _resolve_config(args))
    if args.eval_only:
        UnetTrainer.evaluate(cfg)
        return
    resume = on_main(lambda: _should_resume(args, RunFolder(cfg.OUTPUT_DIR)))
    trainer = UnetTrainer(cfg)
    trainer.resume_or_load(resume)
    trainer.train()


def _should_resume(args: Namespace, folder: RunFolder) -> bool:
    """Weights named in a config file are a starting point, even for a job that always resumes."""
    if not args.resume:
        folder.require_unused()  # The trainer would say so too, but only after checking the data.
    return args.resume and (bool(folder.checkpoints()) or "MODEL.WEIGHTS" in args.opts[::2])


def _resolve_config(args: Namespace) -> CfgNode:
    """A config file or a checkpoint's config, then a plan, then --data, then the overrides."""
    given = load_config(args.config_file, args.opts)
    cfg = None if args.config_file else _checkpoint_config(args, given)
    if cfg is None:
        cfg = _file_config(args)
        if args.minutes or (args.data and not args.config_file and not args.eval_only):
            merge_file(cfg, _plan(args, given))
    if args.data:
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (args.data,), ()
    apply_overrides(cfg, args.opts)
    return cfg


def _file_config(args: Namespace) -> CfgNode:
    if not args.config_file:
        return default_config()
    cfg = load_config(args.config_file)
    # A run's own config.yaml names the run's result, for predictors. It is no starting point.
    scores_it = args.eval_only and Path(cfg.MODEL.WEIGHTS).is_file()
    if is_run_config(find_config(args.config_file)) and not scores_it:
        cfg.MODEL.WEIGHTS = ""
    return cfg


def _checkpoint_config(args: Namespace, given: CfgNode) -> CfgNode | None:
    """The config of the checkpoint that is to be resumed or scored, if it has one."""
    if not (args.resume or args.eval_only):
        return None
    newest = (
        None if args.eval_only and given.MODEL.WEIGHTS else RunFolder(given.OUTPUT_DIR).newest()
    )
    if newest is None and not given.MODEL.WEIGHTS:
        return None
    checkpoint = newest[1] if newest else read_checkpoint(given.MODEL.WEIGHTS)
    if "format_version" not in checkpoint:
        return None
    cfg = saved_config(checkpoint["config"])
    cfg.OUTPUT_DIR = given.OUTPUT_DIR
    cfg.MODEL.WEIGHTS, cfg.MODEL.DEVICE = given.MODEL.WEIGHTS, given.MODEL.DEVICE
    return cfg


def _plan(args: Namespace, given: CfgNode) -> Path:
    """OUTPUT_DIR/plan.yaml. A resumed run keeps its plan, since planning depends on timings."""
    folder = RunFolder(given.OUTPUT_DIR)
    path = folder.path / "plan.yaml"
    if args.resume and path.exists():
        return path
    datasets = (args.data,) if args.data else given.DATASETS.TRAIN
    if len(datasets) != 1:
        raise UserError("--minutes plans for one data set: name it with --data.")
    if args.resume and folder.checkpoints():
        raise UserError(f"The run in {folder.path} was not planned: resume it without --minutes.")
    folder.require_unused()
    from ..planning import plan_config

    folder.lock()
    try:
        write_atomically(path, plan_config(datasets[0], args.minutes).encode())
    finally:
        folder.unlock()
    logger.info("Wrote the plan, with a reason for each choice, to %s", path)
    return path
