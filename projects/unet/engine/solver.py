"""What the SOLVER keys build: the step, the optimizer, and a schedule that scales with the run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import LRMultiplier
from detectron2.utils import comm
from fvcore.common.param_scheduler import ParamScheduler
from torch import nn

from ..errors import UserError
from ..loading.loader import TrainLoader
from ..modeling.segmentor import encoder_parameters, find_transformer
from .muon import Muon
from .step.losses import ComputeLosses, compute_losses
from .step.step import TrainStep

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm)
_SHAPES = {
    "WarmupCosineLR": "cosine",
    "WarmupPolyLR": "poly",
    "WarmupMultiStepLR": "step",
    "WarmupStepWithFixedGammaLR": "step",
}


def build_step(
    cfg: CfgNode,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loader: Any,
    losses: ComputeLosses = compute_losses,
) -> TrainStep:
    solver, clip = cfg.SOLVER, cfg.SOLVER.CLIP_GRADIENTS
    torch.manual_seed(cfg.SEED + comm.get_rank())  # The step derives its seeds from this.
    return TrainStep(
        model,
        optimizer,
        augment=loader.augment if isinstance(loader, TrainLoader) else None,
        iterations=solver.MAX_ITER,
        losses=losses,
        eager=solver.EAGER,
        deterministic=solver.DETERMINISTIC,
        autotune=cfg.CUDNN_BENCHMARK,
        ema_decay=solver.EMA_DECAY,
        clip=(clip.CLIP_TYPE, clip.CLIP_VALUE, clip.NORM_TYPE) if clip.ENABLED else None,
    )


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    solver = cfg.SOLVER
    groups = parameter_groups(
        model,
        base_lr=solver.BASE_LR,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        encoder_lr_factor=solver.ENCODER_LR_FACTOR if cfg.MODEL.BACKBONE.PRETRAINED else 1.0,
        transformer_lr_factor=solver.TRANSFORMER_LR_FACTOR,
    )
    common = {"lr": solver.BASE_LR, "weight_decay": solver.WEIGHT_DECAY, "fused": True}
    if solver.OPTIMIZER.lower() == "sgd":
        nesterov = solver.NESTEROV and solver.MOMENTUM > 0
        return torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=nesterov, **common)
    if solver.OPTIMIZER.lower() == "adamw":
        return torch.optim.AdamW(groups, **common)
    if solver.OPTIMIZER.lower() == "muon":
        return Muon(groups, solver.MOMENTUM, solver.EAGER, **common)
    raise UserError(f"SOLVER.OPTIMIZER must be SGD, AdamW or Muon, not {solver.OPTIMIZER!r}.")


def parameter_groups(
    model: nn.Module,
    base_lr: float,
    weight_decay_norm: float | None = 0.0,
    weight_decay_bias: float | None = None,
    bias_lr_factor: float = 1.0,
    encoder_lr_factor: float = 1.0,
    transformer_lr_factor: float = 1.0,
) -> list[dict[str, Any]]:
    """Detectron2's rules, in one group for each rate and decay. None is the optimizer's decay."""
    factors = dict.fromkeys(encoder_parameters(model), encoder_lr_factor)
    if transformer := find_transformer(model):
        factors |= dict.fromkeys(transformer.parameters(), transformer_lr_factor)
    groups = defaultdict(list)
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        owner, _, role = name.rpartition(".")
        lr = base_lr * factors.get(parameter, 1)
        decay = weight_decay_norm if isinstance(model.get_submodule(owner), _NORMS) else None
        if role == "bias":
            lr *= bias_lr_factor
            decay = decay if weight_decay_bias is None else weight_decay_bias
        groups[lr, decay].append(parameter)
    return [
        {"params": parameters, "lr": lr} | ({} if decay is None else {"weight_decay": decay})
        for (lr, decay), parameters in groups.items()
    ]


def build_lr_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> LRMultiplier:
    solver = cfg.SOLVER
    name = solver.LR_SCHEDULER_NAME
    if name not in _SHAPES:
        raise UserError(f"SOLVER.LR_SCHEDULER_NAME must be one of {', '.join(_SHAPES)}: {name!r}.")
    steps = solver.STEPS
    if name == "WarmupStepWithFixedGammaLR":
        stages = solver.NUM_DECAYS + 1
        steps = [math.ceil(solver.MAX_ITER * stage / stages) for stage in range(1, stages)]
    end = solver.BASE_LR_END / solver.BASE_LR if solver.BASE_LR else 0.0
    schedule = Schedule(
        _SHAPES[name],
        solver.MAX_ITER,
        warmup_iters=solver.WARMUP_ITERS,
        warmup_factor=solver.WARMUP_FACTOR,
        warmup_method=solver.WARMUP_METHOD,
        rescale_interval=solver.RESCALE_INTERVAL,
        steps=steps,
        gamma=solver.GAMMA,
        power=solver.POLY_LR_POWER,
        end=solver.POLY_LR_CONSTANT_ENDING if name == "WarmupPolyLR" else end,
    )
    return LRMultiplier(optimizer, schedule, solver.MAX_ITER)


class Schedule(ParamScheduler):
    """The factor on the base rate: a warm-up, then a "cosine", "poly" or "step" decay.

    Args:
        warmup_iters: -1 is 5% of the run, at most 1,000 steps.
        rescale_interval: begin the decay after the warm-up, not under it.
        steps, gamma: where "step" multiplies by `gamma`; by default at 70% and 90% of the run.
        end: the factor that "cosine" ends at, and that "poly" does not go below.
    """

    def __init__(
        self,
        shape: str,
        max_iter: int,
        *,
        warmup_iters: int = -1,
        warmup_factor: float = 0.001,
        warmup_method: str = "linear",
        rescale_interval: bool = False,
        steps: Sequence[int] = (),
        gamma: float = 0.1,
        power: float = 0.9,
        end: float = 0.0,
    ) -> None:
        if shape not in _SHAPES.values():
            raise UserError(f"The schedule must be cosine, poly or step, not {shape!r}.")
        if warmup_method not in ("linear", "constant"):
            raise UserError(f"The warm-up must be linear or constant, not {warmup_method!r}.")
        self.shape, self.max_iter, self.gamma, self.power = shape, max_iter, gamma, power
        self.warmup = min(max_iter // 20, 1000) if warmup_iters < 0 else min(warmup_iters, max_iter)
        self.warmup_factor, self.warmup_method = warmup_factor, warmup_method
        self.decay_start = self.warmup if rescale_interval else 0
        self.steps = list(steps) or [math.ceil(max_iter * tenths / 10) for tenths in (7, 9)]
        self.end = end

    def __call__(self, where: float) -> float:
        step = round(where * self.max_iter)
        if step >= self.warmup:
            return self._decay(step)
        share = step / self.warmup if self.warmup_method == "linear" else 0
        return self.warmup_factor * (1 - share) + self._decay(self.warmup) * share

    def _decay(self, step: int) -> float:
        if self.shape == "step":
            return self.gamma ** sum(step >= milestone for milestone in self.steps)
        done = min((step - self.decay_start) / max(self.max_iter - self.decay_start, 1), 1)
        if self.shape == "poly":
            return max((1 - done) ** self.power, self.end)
        return self.end + (1 - self.end) * (1 + math.cos(math.pi * done)) / 2
