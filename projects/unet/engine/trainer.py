import contextlib
import functools
import logging
import secrets
import signal
import sys
import time
from collections.abc import Sequence
from typing import Any

from detectron2.config import CfgNode
from detectron2.data.transforms import Augmentation
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase
from detectron2.evaluation import DatasetEvaluator, verify_results
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventStorage, EventWriter, JSONWriter, TensorboardXWriter
from torch import nn

from ..checkpoint.files import Checkpoint
from ..checkpoint.folder import RunFolder
from ..config.check import refuse_ignored_keys
from ..data.catalog import enter_in_catalogs
from ..data.dataset import Data, Dataset
from ..data.opening import fill_config, prepare_data, test_dataset
from ..devices import kernel_choices_restored
from ..errors import UserError
from ..evaluation.evaluator import UnetEvaluator
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..loading.loader import TrainLoader, build_train_loader
from ..modeling.segmentor import has_own_parts, overrides
from . import hooks, scoring, solver
from .cached_views import with_cached_tokens
from .distributed.ranks import on_main
from .distributed.signals import StopRequest, handling_stops
from .handover import hand_over
from .run import logs
from .run.checkpointer import RunCheckpointer
from .run.config_file import prepare_config, write_run_config
from .run.lineage import open_training_data, peek_ancestor
from .run.progress import Progress
from .run.split_file import write_split
from .run.start import find_start
from .run.state import advance, current_lr
from .step.losses import compute_losses
from .stock_loader import check_stock_loader
from .teaching import taught_loader

logger = logging.getLogger(__name__)


class UnetTrainer(DefaultTrainer):
    """Use as `trainer = UnetTrainer(cfg); trainer.resume_or_load(); trainer.train()`.

    `cfg` is copied, and `trainer.cfg` holds what the data decided. `steps` counts finished steps.
    `data` is the config's data, for a caller that has opened it already.
    """

    # DefaultTrainer forwards these to a SimpleTrainer, whose place TrainStep takes here.
    model: Any = None
    optimizer: Any = None

    def __init__(self, cfg: CfgNode, *, data: Data | None = None) -> None:
        TrainerBase.__init__(self)
        logs.start_log()
        self.cfg = cfg = self.auto_scale_workers(prepare_config(cfg), comm.get_world_size())
        if not cfg.DATASETS.TRAIN:
            raise UserError("There is nothing to train on: give --data, or set DATASETS.TRAIN.")
        self._seed_was_drawn = cfg.SEED < 0
        if self._seed_was_drawn:
            cfg.SEED = on_main(lambda: secrets.randbelow(2**31))
        _refuse_test_loader(type(self))
        ancestor = on_main(lambda: peek_ancestor(cfg))
        refuse_ignored_keys(cfg, ancestor.config if ancestor else None)
        self._ancestor_id = ancestor.run_id if ancestor else ""
        self.data = data or open_training_data(cfg, ancestor)
        fill_config(cfg, self.data)
        logs.log_sizes(self.data)
        _seed(cfg.SEED)
        self.model = self.build_model(cfg)
        if cfg.INPUT.SCALE_FACTOR != 1 and not has_own_parts(self.model):
            raise UserError(
                "INPUT.SCALE_FACTOR needs build_unet_backbone and UnetSemSegHead. For other parts, "
                "set it to 1 and use INPUT.MIN_SIZE_TRAIN."
            )
        if self.data.test:  # Bad TEST keys must not wait for the first evaluation.
            Segmenter.from_config(cfg, self.model, self.data.info)
        self.optimizer = self.build_optimizer(cfg, self.model)
        self.scheduler = self.build_lr_scheduler(cfg, self.optimizer)
        self.steps, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.folder, self.checkpointer = RunFolder(cfg.OUTPUT_DIR), RunCheckpointer(self)
        self.progress = Progress()
        self.results: dict[str, Any] = {}
        self.finished = self._ready = False
        self._stop_request = StopRequest()
        self.register_hooks(self.build_hooks())

    # Override these as class methods, as for any DefaultTrainer.
    build_model = staticmethod(build_model)
    build_optimizer = staticmethod(solver.build_optimizer)
    build_lr_scheduler = staticmethod(solver.build_lr_scheduler)

    @classmethod
    def get_train_aug(cls, cfg: CfgNode) -> list[Augmentation] | None:
        """Detectron2 augmentations to run on the host. None: the config's, on the device."""
        return None

    @classmethod
    def build_train_loader(cls, cfg: CfgNode, *, dataset: Dataset | None = None) -> Any:
        """The project's TrainLoader, or any iterable of lists of Detectron2's dicts."""
        return build_train_loader(cfg, cls.get_train_aug(cfg), dataset)

    @classmethod
    def build_evaluator(
        cls, cfg: CfgNode, dataset_name: str, *, dataset: Dataset | None = None
    ) -> DatasetEvaluator:
        return UnetEvaluator(dataset or dataset_name)

    # Override as a static method: (model, raw N,C,H,W images, N,H,W targets) -> losses, logits
    compute_losses = staticmethod(compute_losses)

    def build_hooks(self) -> list[HookBase]:
        result = [self.progress, hooks.Saving(self.cfg.SOLVER.CHECKPOINT_PERIOD)]
        if self.cfg.DATASETS.TEST:
            result.append(hooks.Evaluation(self.cfg.TEST.EVAL_PERIOD))
        return [*result, hooks.Writing()] if comm.is_main_process() else result

    def build_writers(self) -> list[EventWriter]:
        return [
            JSONWriter(str(self.folder.path / "metrics.json")),
            TensorboardXWriter(str(self.folder.path), purge_step=self.start_iter),
        ]

    @staticmethod
    def auto_scale_workers(cfg: CfgNode, num_workers: int) -> CfgNode:
        scaled = DefaultTrainer.auto_scale_workers(cfg, num_workers)
        for group, key in (("SOLVER", "WARMUP_ITERS"), ("TEST", "EVAL_PERIOD")):
            if cfg[group][key] < 0:  # These mean "automatic", and must not round to 0.
                scaled[group][key] = cfg[group][key]
        return scaled

    @functools.cached_property
    def data_loader(self) -> Any:
        """Built late, since a resumed run brings its own seed."""
        _seed(self.cfg.SEED + comm.get_rank() + self.start_iter)
        loader = self._build_loader(self.cfg)
        if isinstance(loader, TrainLoader):
            return loader
        check_stock_loader(loader, self.data.train_parts, self.cfg.INPUT.SCALE_FACTOR)
        if not self.start_iter:
            return loader
        # A stock loader cannot skip ahead, but it need not replay the run's first batches.
        cfg = self.cfg.clone()
        cfg.SEED += self.start_iter
        return self._build_loader(cfg)

    def _build_loader(self, cfg: CfgNode) -> Any:
        enter_in_catalogs(self.data)  # Another trainer may have entered its own under these names.
        return hand_over(self.build_train_loader, cfg, dataset=self.data.train)

    def resume_or_load(self, resume: bool = True) -> None:
        """Claim OUTPUT_DIR. With `resume`, continue its run or that of MODEL.WEIGHTS.

        Without, OUTPUT_DIR must hold no run, and a new one starts from MODEL.WEIGHTS if set.
        """
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._release)
            on_main(self.folder.lock)
            start = on_main(lambda: find_start(self.cfg, self.folder, resume))
            if start and start.checkpoint.run_id != self._ancestor_id:
                self.data = open_training_data(self.cfg, start.checkpoint)
            if start and start.restore == "everything":
                self._adopt_seed_and_data(start.checkpoint)
            self.__dict__.pop("data_loader", None)
            self.checkpointer.restore(start)
            on_main(self._open_folder)
            on_failure.pop_all()
        self._ready = True

    def _adopt_seed_and_data(self, saved: Checkpoint) -> None:
        train, known = self.data.train, self.data.ancestry
        if train and known and not known.knows(train.fingerprints).any():
            raise UserError(
                f"{saved.path} was trained on none of the images of {train.name}, so its run "
                "cannot go on there. Fine-tune from it instead: MODEL.WEIGHTS in a new "
                "OUTPUT_DIR, without --resume."
            )
        if self._seed_was_drawn:
            self.cfg.SEED = saved.config["SEED"]
        if saved.info != self.data.info:
            unlabelled = self.cfg.DATASETS.UNLABELLED
            self.data = prepare_data(self.cfg, saved.info, history=known, unlabelled=unlabelled)

    def _open_folder(self) -> None:
        logs.open_log_file(self.folder.path)
        self.folder.set_aside_after(self.steps)
        logs.rewind_metrics(self.folder.path / "metrics.json", self.steps)
        write_run_config(self.cfg, self.folder)
        write_split(self.data, self.folder)

    def _release(self) -> None:
        self._ready = False
        self.folder.unlock()
        logs.close_log_file()

    def train(self) -> dict[str, Any]:
        """Train, save model_final.pth and return its scores.

        On SIGINT or SIGTERM, saves and raises SystemExit.
        """
        if not self._ready:
            self.resume_or_load(resume=False)
        with contextlib.ExitStack() as stack:
            stack.callback(self._release)
            stack.enter_context(kernel_choices_restored())
            # Before stops are handled: this may take minutes, and leaves nothing to save.
            loader = self._loader_of_steps()
            self.storage = stack.enter_context(EventStorage(self.start_iter))
            stack.callback(self.after_train)
            stack.enter_context(handling_stops(self._stop_request))
            batches = loader
            if isinstance(batches, TrainLoader):
                batches = stack.enter_context(contextlib.closing(batches.batches(self.start_iter)))
            self._batches = iter(batches)
            self._run_steps(loader)
        if comm.is_main_process():
            verify_results(self.cfg, self.results)
        return self.results

    def _loader_of_steps(self) -> Any:
        if self.steps == self.max_iter:
            return self.data_loader
        if self.cfg.MODEL.TEACHER.TRANSFORMER:
            return taught_loader(self, UnetTrainer)
        return with_cached_tokens(self.cfg, self.model, self.data_loader, self.compute_losses)

    def _run_steps(self, loader: Any) -> None:
        self.step = solver.build_step(
            self.cfg, self.model, self.optimizer, loader, self.compute_losses
        )
        self.checkpointer.restore_step_and_hooks()
        self.read_clock()
        self.before_train()
        while self.steps < self.max_iter and not self.stop_signal:
            self.iter = self.steps
            self.before_step()
            self.run_step()
            self.after_step()
        if self.steps == self.max_iter:
            self.iter = self.max_iter
            self.checkpointer.save(self.folder.final.stem)
            logger.info("Training is complete: %s", self.folder.final)
        self.read_clock()
        if self.stop_signal:
            self.checkpointer.save()
            name = signal.Signals(self.stop_signal).name
            logger.info(
                "Stopped by %s and saved at step %d. Go on with --resume.", name, self.steps
            )
            sys.exit(128 + self.stop_signal)
        self.finished = True

    def run_step(self) -> None:
        self.last_lr = current_lr(self.optimizer)
        self.step(next(self._batches), self.iter)
        advance(self.scheduler, 1)
        self.steps = self.iter + 1
        if self.iter == self.start_iter:
            logger.info(self.step.description)
        self.read_clock()

    def set_length(self, max_iter: int) -> None:
        """Go on to another SOLVER.MAX_ITER, on its schedule, as a resumed run would."""
        self.cfg.SOLVER.MAX_ITER = self.max_iter = max_iter
        self.scheduler = self.build_lr_scheduler(self.cfg, self.optimizer)
        advance(self.scheduler, self.steps)
        on_main(lambda: write_run_config(self.cfg, self.folder))

    def read_clock(self) -> float:
        """Set `now` to rank 0's time and `stop_signal` to any rank's, with no wait for a GPU."""
        readings = comm.all_gather((time.monotonic(), self._stop_request.number))
        self.now, self.stop_signal = readings[0][0], max(number for _, number in readings)
        return self.now

    # The hooks' state alone. The two Detectron2 builds disagree on what DefaultTrainer adds.
    state_dict = TrainerBase.state_dict
    load_state_dict = TrainerBase.load_state_dict

    @classmethod
    def test(
        cls,
        cfg: CfgNode,
        model: nn.Module,
        evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
        *,
        datasets: Sequence[Dataset] = (),
        report: str = "",
    ) -> dict[str, Any]:
        """Score `model` on `datasets` or DATASETS.TEST, with one evaluator for each.

        With `report`, a sentence on what model this is, it also writes the reports.
        """
        datasets = datasets or [test_dataset(cfg, name) for name in cfg.DATASETS.TEST]
        if evaluators is None:
            evaluators = [hand_over(cls.build_evaluator, cfg, d.name, dataset=d) for d in datasets]
        elif isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        return scoring.score(cfg, model, datasets, evaluators, report)

    @classmethod
    def evaluate(cls, cfg: CfgNode) -> dict[str, Any]:
        """Score MODEL.WEIGHTS or OUTPUT_DIR's model. Writes only to OUTPUT_DIR/evaluations/."""
        _refuse_test_loader(cls)
        return scoring.score_saved_model(cls, cfg)


def _refuse_test_loader(kind: type[UnetTrainer]) -> None:
    has_own_test = overrides(kind, UnetTrainer, "test")
    if overrides(kind, UnetTrainer, "build_test_loader") and not has_own_test:
        raise UserError(
            f"{kind.__name__}.build_test_loader would never be called, as evaluation reads images "
            "as prediction does. Set the INPUT and TEST keys instead, or override `test` too."
        )


def _seed(seed: int) -> None:
    seed_all_rng(seed % 2**32)
