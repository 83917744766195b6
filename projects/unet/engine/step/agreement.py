from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from .cuda_graph import Batch

# Loose enough for bf16's rounding through a deep network; a miscompiled kernel is far beyond them.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.02, 0.5


def agree(model: nn.Module, batch: Batch, *ways: Sequence[Callable]) -> bool:
    """Whether two pairs of (augment, losses) give one loss and gradient. The model is unchanged."""
    (loss, gradient), (other_loss, other_gradient) = (_trial(model, batch, *way) for way in ways)
    return bool(
        (loss - other_loss).abs() <= _LOSS_TOLERANCE * loss.abs()
        and (gradient - other_gradient).norm() <= _GRADIENT_TOLERANCE * gradient.norm()
    )


def _trial(
    model: nn.Module, batch: Batch, augment: Callable, losses: Callable
) -> tuple[Tensor, Tensor]:
    statistics = [buffer.clone() for buffer in model.buffers()]
    loss = sum(losses(augment(batch))[0].values())
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
    for buffer, before in zip(model.buffers(), statistics, strict=True):
        buffer.copy_(before)
    return loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])
