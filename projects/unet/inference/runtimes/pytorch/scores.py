"""From the network's scores to labels. The argmax of NaN is class 0, so NaN must not pass."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ....errors import UserError


def best_class(scores: Tensor) -> Tensor:
    """...,K,H,W scores -> ...,H,W int64 class ids, by the device's faster way."""
    return scores.max(-3).indices if scores.is_cpu else scores.argmax(-3)


def best_class_of_groups(groups: Iterable[Tensor]) -> Tensor:
    """The same for K,H,W scores that arrive a few classes at a time."""
    seen = 0
    for group in groups:
        scores, ids = group.max(0)
        if seen == 0:
            best, labels = scores, ids
        else:
            torch.where(scores > best, ids.add_(seen), labels, out=labels)
            torch.maximum(best, scores, out=best)
        seen += len(group)
    return labels


def average_logits(first: Tensor, second: Tensor) -> Tensor:
    """The log of the mean probability of two ...,K,H,W logits."""
    return as_logits(first.softmax(-3).add(second.softmax(-3)).div_(2))


def as_logits(probabilities: Tensor) -> Tensor:
    """The logarithm, in place and finite."""
    return probabilities.clamp_min_(torch.finfo(torch.float32).tiny).log_()


def check_weights(model: nn.Module) -> None:
    """Refuse NaN and infinite weights. A fused ReLU turns NaN into 0, so outputs may hide them."""
    sums = {name: w.sum() for name, w in model.state_dict().items() if torch.is_floating_point(w)}
    for name, total in zip(sums, torch.stack(list(sums.values())).tolist(), strict=True):
        if not math.isfinite(total):
            raise UserError(f"The model's {name} holds NaN or infinity: its training diverged.")
