"""Muon: each convolution moves along its momentum with all singular values set near 1."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ..devices import fast_dtype

# A quintic that, applied three times, takes every singular value from 0.02 to 1 into 0.68 to 1.21.
# More rounds would grow bf16's rounding errors without bound.
_LINEAR, _CUBIC, _QUINTIC, _ROUNDS = 3.4445, -4.7750, 2.0315, 3
_ADAMS_SIZE = 0.2  # The root mean square of a typical AdamW update, so that one rate suits both
_LEAST_SIDE = 24


class Muon(torch.optim.AdamW):
    """Muon for weight matrices, and fused AdamW for norms, biases and thin layers.

    Nothing here waits for the device, so the step can be captured in a CUDA graph.
    With `eager`, it computes in fp32 on any device.
    """

    def __init__(
        self, params: Any, momentum: float = 0.9, eager: bool = False, **adamw: Any
    ) -> None:
        super().__init__(params, **{**adamw, "fused": True})
        has_bf16 = fast_dtype(self.param_groups[0]["params"][0].device) == torch.bfloat16
        self.momentum = momentum
        self.dtype = torch.bfloat16 if has_bf16 and not eager else torch.float32

    def __setstate__(self, state: dict[str, Any]) -> None:
        torch.optim.Optimizer.__setstate__(self, state)  # AdamW's looks for a step in every state.

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and _is_matrix(weight):
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._move(weights, group["lr"], group["weight_decay"])
        super().step()

    def _move(self, weights: list[Tensor], rate: float | Tensor, decay: float) -> None:
        """Update weights of one shape together, and take their gradients from AdamW."""
        directions, keep = [], self.momentum
        overflowed = getattr(self, "found_inf", None)  # fp16's scaler leaves both of these to us.
        scale = getattr(self, "grad_scale", None)
        if overflowed is not None:
            rate = rate * (overflowed == 0)
        for weight in weights:
            gradient, weight.grad = weight.grad, None
            assert gradient is not None
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            average = self.state[weight]["momentum_buffer"]
            if overflowed is not None:
                unscaled = gradient if scale is None else gradient / scale
                gradient = torch.where(overflowed == 0, unscaled, average)
            directions.append(gradient.lerp(average.lerp_(gradient, 1 - keep), keep).flatten(1))
        updates = orthogonalize(torch.stack(directions), self.dtype)
        updates *= rate * _ADAMS_SIZE * updates[0].numel() ** 0.5
        for weight, update in zip(weights, updates, strict=True):
            weight.mul_(1 - rate * decay).sub_(update.reshape(weight.shape))


def orthogonalize(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """N,R,C matrices with their singular vectors kept, by Newton and Schulz's iteration.

    It runs in `dtype` on the small Gram matrix, which for a 3x3 convolution is under half the
    arithmetic. Each result has a norm of 1.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype).mT
    rounded = (matrices / _norms(matrices)).to(dtype)
    gram, product = rounded @ rounded.mT, None
    gram /= _norms(gram)  # A closer bound on the largest singular value than the first norm
    for rounds_left in reversed(range(_ROUNDS)):
        factor = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        factor.diagonal(dim1=1, dim2=2).add_(_LINEAR)
        product = factor if product is None else factor @ product
        if rounds_left:
            gram = factor @ gram @ factor
    assert product is not None
    result = (product @ rounded).to(matrices.dtype)
    return result.div_(_norms(result))


def _norms(matrices: Tensor) -> Tensor:
    return torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-20)


def _is_matrix(weight: Tensor) -> bool:
    """Not the layers that read pixels or one channel each, nor thin ones such as a classifier."""
    return (
        weight.ndim > 1
        and weight.shape[1] > 4
        and min(len(weight), weight[0].numel()) >= _LEAST_SIDE
    )
