"""Training from Python. `unet train` and train_net.py are thin over this."""

import itertools
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from .checkpoint.folder import RunFolder
from .config.files import load_config
from .config.options import Options
from .data.dataset import Data
from .engine.distributed.launch import STOP_STATUSES, launch
from .engine.distributed.ranks import on_main
from .engine.handover import hand_over
from .engine.run.logs import start_log
from .engine.trainer import UnetTrainer
from .errors import UserError, plain_messages
from .planning.deadline import Deadline
from .resolving import resolve_config, resolve_python_config


@dataclass(frozen=True)
class Result:
    """A finished run. As a path it is its `model`, so `Predictor(result)` works."""

    output: Path
    model: Path  # model_best.pth, or model_final.pth if nothing was scored
    miou: float | None  # That model's, on the validation split

    def __fspath__(self) -> str:
        return str(self.model)


def train(
    data: str | Path | None = None,
    minutes: float | None = None,
    output: str | Path | None = None,
    *,
    trainer: type[UnetTrainer] = UnetTrainer,
    **options: Any,
) -> Result:
    """Check the data, plan a run of about `minutes`, and train, as `unet train --data` does.

    `output` is by default the config's, or else the first of output, output-2, … that holds no run.
    `options` are the command's others: fast, unlabelled, config_file, resume, opts and so on.
    """
    options["config_file"] = os.fspath(options.get("config_file") or "")
    options["unlabelled"] = os.fspath(options.get("unlabelled") or "")
    given = Options(data=os.fspath(data) if data else None, minutes=minutes, **options)
    if given.eval_only:
        raise UserError("unet.train only trains. To score a model, use UnetTrainer.evaluate(cfg).")
    if not (output or given.resume or given.config_file or given.overrides("OUTPUT_DIR")):
        names = itertools.chain(["output"], (f"output-{n}" for n in itertools.count(2)))
        output = next(name for name in names if not RunFolder(name).checkpoints())
    where = [f"train.output_dir='{output}'"] if given.is_python else ["OUTPUT_DIR", str(output)]
    job = setup(replace(given, opts=[*given.opts, *where]) if output else given)
    try:
        job.run(trainer)
    except SystemExit as stop:  # A notebook must live on.
        if stop.code not in STOP_STATUSES:
            raise
        advice = f"Go on with resume=True, output={job.cfg.OUTPUT_DIR!r}."
        raise KeyboardInterrupt(f"Stopped and saved. {advice}") from stop
    folder = RunFolder(job.cfg.OUTPUT_DIR)
    best = folder.read_best()
    return Result(folder.path, best.path if best else folder.final, best.score if best else None)


@dataclass(frozen=True)
class Job:
    """A resolved config, ready to be trained or scored."""

    options: Options
    cfg: CfgNode
    data: Data | None = None  # If planning has opened it
    deadline: Deadline | None = None
    planned: CfgNode | None = None  # The config that those two are for; a caller may edit `cfg`.

    def run(self, trainer: type[UnetTrainer] = UnetTrainer) -> None:
        """Train, or with `eval_only` score, in as many processes as the options say."""
        job, planned = self, self.planned or self.cfg
        if self.options.num_gpus > 1 or self.cfg != planned:
            job = replace(job, data=None)
        if self.cfg.SOLVER.MAX_ITER != planned.SOLVER.MAX_ITER:
            job = replace(job, deadline=None)
        launch(job._run_in_process, *self.options.group, (trainer,), self.cfg.MODEL.DEVICE)

    @plain_messages("train")
    def _run_in_process(self, kind: type[UnetTrainer]) -> None:
        options = self.options
        kind = resolve_python_config(options, kind)[0] if options.is_python else kind
        cfg, deadline = on_main(lambda: (self.cfg, self.deadline))
        folder = RunFolder(cfg.OUTPUT_DIR)
        if options.eval_only:
            if options.resume and not options.names_weights and folder.checkpoints():
                cfg.MODEL.WEIGHTS = ""  # As in Detectron2: score the run, not its starting weights.
            kind.evaluate(cfg)
            return
        resume = on_main(lambda: self._should_resume(folder))
        try:
            trainer = hand_over(kind, cfg, data=self.data)
        except UserError as error:
            if resume and options.config_file and not options.data:
                advice = "If the run was started with --data or overrides, give them again."
                raise UserError(f"{error}\n{advice}") from error
            raise
        trainer.resume_or_load(resume)
        trainer.register_hooks([None if trainer.steps else deadline])
        trainer.train()

    def _should_resume(self, folder: RunFolder) -> bool:
        """Weights named in a config file are a starting point, even if the job always resumes."""
        if not self.options.resume:
            folder.require_unused()  # The trainer would say so only after checking the data.
        return self.options.resume and (self.options.names_weights or bool(folder.checkpoints()))


def setup(options: Options) -> Job:
    """Resolve the config, and plan if that is asked for."""
    if options.minutes is not None and not 0 < options.minutes < math.inf:
        raise UserError(f"The minutes must be a positive number, not {options.minutes}.")
    if options.minutes and options.eval_only:
        raise UserError(
            "--minutes is the length of a training run, and --eval-only trains nothing."
        )
    if options.teaches and (options.config_file or options.eval_only):
        raise UserError(
            "--fast and --unlabelled shape a new plan, so they do not go with --eval-only or "
            "--config-file. In a config, set MODEL.TEACHER.TRANSFORMER and DATASETS.UNLABELLED."
        )
    if options.is_python:
        return Job(options, resolve_python_config(options)[1])
    if options.machine_rank or os.environ.get("RANK", "0") != "0":
        return Job(options, load_config(options.config_file, options.opts))  # Rank 0 sends its own.
    start_log()
    cfg, data, deadline = resolve_config(options)  # Plans before any other process starts.
    return Job(options, cfg, data, deadline, planned=cfg.clone())
