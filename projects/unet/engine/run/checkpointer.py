"""A trainer's state, saved to and restored from its folder."""

import logging
import uuid
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ...checkpoint.files import Checkpoint, history_to_save, write_checkpoint
from ...checkpoint.weights import load_all_weights, load_matching_weights
from ...errors import UserError
from ...io.files import write_atomically
from ...modeling.segmentor import encoder_parameters, initialize_from_data
from ..distributed.ranks import on_main
from .normalisation import normalise_as_saved, normalise_by
from .progress import Diverged
from .start import Start, changed_settings, require_same_network
from .state import advance, current_lr, load_optimizer_state, optimizer_state

logger = logging.getLogger(__name__)

_SCALING = ".standardize."  # In the names of the buffers that hold the data's mean and deviation


class RunCheckpointer:
    """Every rank calls these methods, and rank 0 alone touches the files."""

    def __init__(self, trainer: Any) -> None:
        self._trainer: Any = weakref.proxy(trainer)
        self._run_id = uuid.uuid4().hex
        self._sources: list[str] = []  # Every MODEL.WEIGHTS that the run has started from
        self._training: dict[str, Any] = {}  # A resumed run's state, until its step exists
        self._latest: Path | None = None  # The file that a resumed run would start from
        self._latest_steps = 0

    def save(self, name: str = "", **extra: Any) -> None:
        """Write `name`.pth, or with no name a periodic checkpoint. Refuses a diverged model."""
        trainer, folder = self._trainer, self._trainer.folder
        path = folder.path / f"{name}.pth" if name else folder.periodic(trainer.steps)
        if trainer.steps == self._latest_steps and (not name or path == self._latest):
            return
        trainer.progress.read()
        shipped = trainer.step.shipped_model()
        is_resume_point = not name or path == folder.final

        def write() -> None:
            write_checkpoint(path, self._contents(shipped) | extra)
            if is_resume_point:
                write_atomically(folder.path / "last_checkpoint", path.name.encode())
                folder.prune(trainer.steps, trainer.cfg.SOLVER.CHECKPOINTS_KEPT, self._sources)

        on_main(write)
        if is_resume_point:
            self._latest, self._latest_steps = path, trainer.steps
        trainer.progress.restart_timer()

    def _contents(self, shipped: torch.nn.Module) -> dict[str, Any]:
        trainer = self._trainer
        weights = trainer.model.state_dict()
        # The loss is measured before the update, so it cannot vouch for the last one.
        if not torch.stack([tensor.isfinite().all() for tensor in weights.values()]).all():
            raise Diverged("the weights", trainer.steps)
        training = {
            "optimizer": optimizer_state(trainer.model, trainer.optimizer),
            "step": trainer.step.state_dict(),
            "hooks": trainer.state_dict(),
            "lr": current_lr(trainer.optimizer),
            "sources": self._sources,
        }
        if shipped is not trainer.model:
            training["model"] = weights
        return {
            "model": shipped.state_dict(),
            "config": trainer.cfg,
            "data": trainer.data.info.to_dict(),
            "history": history_to_save(trainer.data.history),
            "run_id": self._run_id,
            "steps": trainer.steps,
            "iteration": trainer.steps - 1,
            "training": training,
        }

    def restore(self, start: Start | None) -> None:
        """Set up the model, the optimizer and the schedule, and say what came from where."""
        trainer = self._trainer
        cfg, model, info = trainer.cfg, trainer.model, trainer.data.info
        if not start:
            initialize_from_data(model, info.mean, info.std, info.max_value)
            normalise_by(cfg, model, info.mean, info.std)
            logger.info("Starting a new run in %s, seed %d", trainer.folder.path, cfg.SEED)
            return
        self._sources, saved = start.sources, start.checkpoint
        if start.restore == "weights":
            self._fine_tune(saved)
            logger.info("Loaded weights alone from %s: a new optimizer, at step 0", saved.path)
            return

        load_all_weights(model, replace(saved, weights=saved.training.get("model", saved.weights)))
        normalise_as_saved(cfg, model, saved)
        require_same_network(cfg, saved)
        load_optimizer_state(model, trainer.optimizer, saved.training["optimizer"], saved.path)
        if start.restore == "optimizer":
            logger.info("Loaded weights and optimizer state from %s, at step 0", saved.path)
        else:
            self._resume(saved)

    def restore_step_and_hooks(self) -> None:
        """The parts that exist only when training begins."""
        if self._training:
            self._trainer.step.load_state_dict(self._training["step"])
            self._trainer.load_state_dict(self._training["hooks"])
            self._training = {}

    def _fine_tune(self, saved: Checkpoint) -> None:
        trainer, weights, info = self._trainer, saved.weights, self._trainer.data.info
        if not self._take_normalisation(saved):
            weights = {name: tensor for name, tensor in weights.items() if _SCALING not in name}
        encoder = set(encoder_parameters(trainer.model))
        prepared = [
            name
            for name, tensor in trainer.model.state_dict(keep_vars=True).items()
            if _SCALING in name or tensor in encoder
        ]
        if not set(prepared) <= set(weights):
            initialize_from_data(trainer.model, info.mean, info.std, info.max_value)
        load_matching_weights(trainer.model, weights, saved.path)

    def _take_normalisation(self, checkpoint: Checkpoint) -> bool:
        """Whether to keep the checkpoint's mean and deviation. Also sets a stock backbone's."""
        cfg, model, new = self._trainer.cfg, self._trainer.model, self._trainer.data.info
        old = checkpoint.info
        if old and (old.image, old.max_value) == (new.image, new.max_value):
            normalise_as_saved(cfg, model, checkpoint)
            changed = changed_settings(checkpoint.config, cfg)
            return "MODEL.PIXEL_MEAN" not in changed and "MODEL.PIXEL_STD" not in changed
        normalise_by(cfg, model, new.mean, new.std)
        return not old

    def _resume(self, checkpoint: Checkpoint) -> None:
        trainer, steps = self._trainer, checkpoint.steps
        if steps > trainer.max_iter:
            raise UserError(
                f"{checkpoint.path} is at step {steps}, past SOLVER.MAX_ITER {trainer.max_iter}. "
                "Raise that, or start from its weights in a new OUTPUT_DIR, without --resume."
            )
        trainer.start_iter = trainer.steps = steps
        advance(trainer.scheduler, steps)
        self._run_id, self._training = checkpoint.run_id, checkpoint.training
        self._latest, self._latest_steps = checkpoint.path, steps
        logger.info(
            "Resuming from %s at step %d of %d: weights, optimizer, schedule and data order",
            checkpoint.path,
            steps,
            trainer.max_iter,
        )
        changes = list(changed_settings(checkpoint.config, trainer.cfg).values())
        old, new = self._training["lr"], current_lr(trainer.optimizer)
        if new != old:
            changes.append(f"the learning rate at this step {old:.3g} -> {new:.3g}")
        if changes:
            logger.warning("Applying changed settings: %s", "; ".join(changes))
