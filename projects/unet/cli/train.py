"""`unet train` and train_net.py."""

import os
from argparse import Namespace
from pathlib import Path

from detectron2.config import CfgNode

from ..checkpoint import RunFolder, apply_overrides, default_config, read_checkpoint, saved_config
from ..engine import UnetTrainer, from_lazy_config, launch, load_config, load_lazy_config
from ..engine.config_check import refuse_ignored_keys
from ..engine.config_file import find_config, is_own_result, stated_keys
from ..engine.launch import find_processes
from ..engine.logs import start_log
from ..engine.ranks import on_main
from ..errors import UserError
from ..planning import Deadline
from ..shipped import shipped_folder
from .run_plan import apply_plan
from .terminal import plain_messages


def run(args: Namespace) -> int:
    if args.minutes and args.eval_only:
        raise UserError(
            "--minutes is the length of a training run, and --eval-only trains nothing."
        )
    deadline = None
    if _is_python(args):
        _, cfg = _python_config(args)
    elif args.machine_rank == 0 and os.environ.get("RANK", "0") == "0":
        start_log()
        # Before the processes join, since planning is the work of one.
        cfg, deadline = _resolve_config(args)
    else:
        cfg = load_config(args.config_file, args.opts)
    launch(_run, *_group(args), args=(args, cfg, deadline), device=cfg.MODEL.DEVICE)
    return 0


def _group(args: Namespace) -> tuple[int, int, int, str]:
    return args.num_gpus, args.num_machines, args.machine_rank, args.dist_url


@plain_messages("train")  # Again, since this may be a new process.
def _run(args: Namespace, own_cfg: CfgNode, own_deadline: Deadline | None) -> None:
    trainer_class = _python_config(args)[0] if _is_python(args) else UnetTrainer
    cfg, deadline = on_main(lambda: (own_cfg, own_deadline))
    folder = RunFolder(cfg.OUTPUT_DIR)
    if args.eval_only:
        if args.resume and not _names_weights(args) and folder.checkpoints():
            cfg.MODEL.WEIGHTS = ""  # As in Detectron2: the run, not the weights it started from.
        trainer_class.evaluate(cfg)
        return
    resume = on_main(lambda: _should_resume(args, folder))
    try:
        trainer = trainer_class(cfg)
    except UserError as error:
        if resume and args.config_file and not args.data:
            raise UserError(
                f"{error}\nIf the run was started with --data or overrides, give them again."
            ) from error
        raise
    trainer.resume_or_load(resume)
    if not trainer.steps:
        trainer.register_hooks([deadline])
    trainer.train()


def _should_resume(args: Namespace, folder: RunFolder) -> bool:
    """Weights named in a config file are a starting point, even for a job that always resumes."""
    if not args.resume:
        folder.require_unused()  # The trainer would say so too, but only after checking the data.
    return args.resume and (_names_weights(args) or bool(folder.checkpoints()))


def _names_weights(args: Namespace) -> bool:
    return any(word.startswith(("MODEL.WEIGHTS", "train.init_checkpoint=")) for word in args.opts)


def _is_python(args: Namespace) -> bool:
    return args.config_file.endswith(".py")


def _python_config(args: Namespace) -> tuple[type[UnetTrainer], CfgNode]:
    if args.minutes:
        raise UserError("--minutes writes a YAML plan, so it does not go with a Python config.")
    trainer_class, cfg = from_lazy_config(load_lazy_config(args.config_file, args.opts))
    if args.data:
        _use_data(args, cfg, keep_test=any("datasets.test=" in word for word in args.opts))
    return trainer_class, cfg


def _use_data(args: Namespace, cfg: CfgNode, keep_test: bool = False) -> None:
    if args.eval_only:  # The checkpoint knows what it was trained on.
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (), (args.data,)
    else:
        cfg.DATASETS.TRAIN, cfg.DATASETS.TEST = (args.data,), cfg.DATASETS.TEST if keep_test else ()


def _resolve_config(args: Namespace) -> tuple[CfgNode, Deadline | None]:
    """A config file or a checkpoint's config, then a plan, then --data, then the overrides."""
    given = _with_arguments(args, _file_config(args))
    if (
        not args.eval_only
        and not RunFolder(given.OUTPUT_DIR).checkpoints()
        and not (args.resume and _names_weights(args))
    ):
        in_file = stated_keys(find_config(args.config_file)) if args.config_file else set()
        refuse_ignored_keys(given, stated=in_file | set(args.opts[::2]))
    cfg = None if args.config_file else _checkpoint_config(args, given)
    deadline = None
    if cfg is None:
        cfg = _file_config(args)
        if args.minutes or (args.data and not args.config_file and not args.eval_only):
            processes = find_processes(*_group(args), given.MODEL.DEVICE)
            deadline = apply_plan(cfg, given, args, processes)
    if cfg.MODEL.LAZY_MODEL and not args.eval_only:
        raise UserError("This run was defined by a Python config: name it with --config-file.")
    return _with_arguments(args, cfg), None if "SOLVER.MAX_ITER" in args.opts else deadline


def _with_arguments(args: Namespace, cfg: CfgNode) -> CfgNode:
    if args.data:
        _use_data(args, cfg)
    apply_overrides(cfg, args.opts)
    return cfg


def _file_config(args: Namespace) -> CfgNode:
    if not args.config_file:
        return default_config()
    path = find_config(args.config_file)
    cfg = load_config(path)
    if args.data and path.resolve().is_relative_to(shipped_folder("configs").resolve()):
        cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = 0  # The count there is that of the data it names.
    # A run's own config.yaml names the run's result, for predictors. It is no starting point.
    scores_it = args.eval_only and Path(cfg.MODEL.WEIGHTS).is_file()
    if is_own_result(path, cfg.MODEL.WEIGHTS) and not scores_it:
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
