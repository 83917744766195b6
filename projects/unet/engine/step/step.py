import dataclasses
import logging
import os
from typing import Any

import torch
from detectron2.modeling import SemanticSegmentor
from detectron2.utils import comm
from torch import Tensor, nn
from torch import distributed as dist
from torch.nn.parallel import DistributedDataParallel

from ...evaluation.metrics import overall_scores
from ...hardware import keep_freed_memory
from ...modeling.fast.training import fast_for_training
from ...modeling.head import UnetSemSegHead
from ...modeling.segmentor import is_unet, overrides
from .agreement import agree
from .average import WeightAverage
from .cuda_graph import Batch, GpuRunner
from .losses import BatchLosses, ComputeLosses, compute_losses
from .path import StepPath, choose_path

logger = logging.getLogger(__name__)


class TrainStep:
    """One optimisation step. Eager, compiled and graph-captured runs only wrap `_step`.

    Args:
        augment: turns the project's loader's batch into images and targets, on the device.
        iterations: the length of the whole run, which decides whether compiling pays.
        clip: "value", "norm" (each parameter's) or "full_model"; the limit; the norm's order.
        autotune: have cuDNN time its kernels even if the batches vary in shape.
        path: overrides the choice of how to run.
    """

    def __init__(
        self,
        model: SemanticSegmentor,
        optimizer: torch.optim.Optimizer,
        *,
        augment: nn.Module | None = None,
        iterations: int,
        eager: bool = False,
        deterministic: bool = False,
        autotune: bool = False,
        ema_decay: float = 0.0,
        clip: tuple[str, float, float] | None = None,
        losses: ComputeLosses = compute_losses,
        path: StepPath | None = None,
    ) -> None:
        self.model, self.optimizer, self.device = model, optimizer, next(model.parameters()).device
        self.path = StepPath() if eager else path
        self._augment: Any = augment.to(self.device) if augment else None
        self._iterations, self._deterministic, self._clip = iterations, deterministic, clip
        methods = "forward", "losses", "aux_losses"
        # A user's code may keep state or draw numbers in Python, which a replayed graph would miss.
        self._is_builtin = (
            is_unet(model)
            and losses is compute_losses
            and not overrides(model.sem_seg_head, UnetSemSegHead, *methods)
        )
        self._encoder = model.backbone.encoder if self._is_builtin else None
        self._average = WeightAverage(model, ema_decay) if ema_decay else None
        self.batch_pixels = 0  # Known on a GPU, from the first batch of a fixed shape
        dtype = (self.path or self._choose_path()).dtype
        self._scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        self._seed = torch.initial_seed()
        self._compute_losses = losses
        self._autotune, self._prepared = autotune, False
        self._runner: GpuRunner | None = None
        self._sums: dict[str, Tensor] = {}
        self._confusion: Tensor | None = None
        self._steps_summed = 0

    @property
    def description(self) -> str:
        """Complete once the first batch has been seen, as its size decides on compiling."""
        name = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU"
        return f"Training on {name}: {self.path}"

    def __call__(self, batch: Batch | list[dict[str, Any]], iteration: int) -> None:
        # Streams, graphs and autocast belong to the current GPU.
        with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
            if not self._prepared:
                self._prepare(batch)
            # Dropout, stochastic depth and PointRend draw from PyTorch's generator.
            if not self._is_builtin or self._encoder:
                torch.manual_seed(hash((self._seed, iteration)))
            if self._runner and isinstance(batch, dict):
                self._runner(self._step, batch)
            else:
                self._step(batch)
        self._steps_summed += 1
        if self._average:
            self._average.update(iteration)

    def _choose_path(self) -> StepPath:
        path = choose_path(
            self.model, self.optimizer, self.batch_pixels, self._iterations, self._deterministic
        )
        return path if self._is_builtin else dataclasses.replace(path, cuda_graph=False)

    def _on_device(self, batch: Batch) -> Batch:
        return {key: value.to(self.device) for key, value in batch.items()}

    def _prepare(self, batch: Batch | list[dict[str, Any]]) -> None:
        on_gpu = self.device.type == "cuda"
        if on_gpu and isinstance(batch, dict) and self._augment:
            self.batch_pixels = self._augment(self._on_device(batch))[1].numel()
        path = self.path = self.path or self._choose_path()
        if path != StepPath():
            keep_freed_memory()
        if on_gpu:
            autotune = self._autotune or (path.channels_last and isinstance(batch, dict))
            _choose_gpu_kernels(self._deterministic, autotune)
        if self._scaler.is_enabled():
            _start_momentum(self.optimizer)

        network = self.model.train()
        if path.padded_widths:
            user_losses = self._compute_losses is not compute_losses
            network = fast_for_training(network, path.folding, user_losses)
        self._losses: nn.Module = BatchLosses(network, path.dtype, self._compute_losses)
        if path.compiled:
            self._compile(batch)
        if comm.get_world_size() > 1:
            idle = not self._is_builtin or self._encoder and self._encoder.has_idle_parameters()
            self._losses = DistributedDataParallel(
                self._losses, broadcast_buffers=False, find_unused_parameters=bool(idle)
            )
        if on_gpu and isinstance(batch, dict):
            self._runner = GpuRunner(self.optimizer, path.cuda_graph)
        self._prepared = True

    def _compile(self, batch: Any) -> None:
        """Use the compiled code only if it agrees with the code it came from, on a real batch."""
        assert self.path is not None
        plain = self._augment, self._losses
        compiled: Any = [torch.compile(part, dynamic=False) for part in plain]
        if agree(self.model, self._on_device(batch), plain, compiled):
            self._augment, self._losses = compiled
        else:
            logger.warning("The compiled step gives other gradients here, so it is not used.")
            self.path = dataclasses.replace(self.path, compiled=False)

    def _step(self, batch: Any) -> None:
        assert self.path is not None
        if isinstance(batch, dict):
            images, *rest = self._augment(self._on_device(batch))
            batch = (images if self.path.channels_last else images.contiguous()), *rest
        self.optimizer.zero_grad()
        losses, confusion = self._losses(batch)
        self._scaler.scale(sum(losses.values())).backward()
        if self._clip:
            self._scaler.unscale_(self.optimizer)
            _clip_gradients(list(self.model.parameters()), *self._clip)
        self._scaler.step(self.optimizer)
        self._scaler.update()

        # In place, so that a replayed graph keeps adding to the same tensors.
        for name, loss in losses.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros((), device=self.device)
            self._sums[name] += loss.detach()
        if confusion is not None:
            if self._confusion is None:
                self._confusion = torch.zeros_like(confusion)
            self._confusion += confusion

    def read(self) -> dict[str, float]:
        """The mean losses and the training mIoU since the last read. All ranks must call it."""
        if not self._steps_summed:
            return {}
        count = self._steps_summed * comm.get_world_size()
        self._steps_summed = 0
        values = {name: _drain(total).item() / count for name, total in self._sums.items()}
        values["total_loss"] = sum(values.values())
        if self._confusion is not None and (matrix := _drain(self._confusion)).any():
            values["train_mIoU"] = overall_scores(matrix.cpu().numpy())["mIoU"]
        return values

    def shipped_model(self) -> nn.Module:
        """The model to score and save, with rank 0's BatchNorm statistics. All ranks must call."""
        model = self._average.model if self._average else self.model
        if comm.get_world_size() > 1:
            for buffer in model.buffers():
                dist.broadcast(buffer, src=0)
        return model

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"scaler": self._scaler.state_dict()}
        if self._average:
            state["average"] = self._average.model.state_dict()
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call after the model's weights are loaded: a missing average starts from them."""
        if state.get("scaler"):
            self._scaler.load_state_dict(state["scaler"])
        if self._average:
            self._average.model.load_state_dict(state.get("average") or self.model.state_dict())


def _drain(counter: Tensor) -> Tensor:
    """The counter's sum over all ranks. The counter is left at zero."""
    total = counter.clone()
    counter.zero_()
    if comm.get_world_size() > 1:
        dist.all_reduce(total)
    return total


def _start_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD leaves its new buffers uninitialised if the first step overflows and is skipped."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]:
            for weight in group["params"]:
                optimizer.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))


def _choose_gpu_kernels(deterministic: bool, time_them: bool) -> None:
    torch.backends.cudnn.benchmark = time_them and not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)


def _clip_gradients(parameters: list[nn.Parameter], kind: str, limit: float, order: float) -> None:
    if kind == "value":
        nn.utils.clip_grad_value_(parameters, limit)
        return
    for group in [parameters] if kind == "full_model" else [[p] for p in parameters]:
        nn.utils.clip_grad_norm_(group, limit, order)
