from collections.abc import Sequence

import torch
from detectron2.utils import comm
from fvcore.nn.distributed import differentiable_all_reduce
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import UserError

_CLASSES_THAT_FILL_A_VECTOR = 16


def loss_dtype(logits: Tensor) -> torch.dtype:
    return torch.promote_types(logits.dtype, torch.float32)


class SegmentationLoss(nn.Module):
    """A weighted sum of cross-entropy, focal and Dice losses, over the batch of all ranks.

    Ignored pixels count in none of them, and a batch with no other pixel has a loss of zero.
    """

    class_weights: Tensor | None

    def __init__(
        self,
        ce_weight: float = 1.0,
        dice_weight: float = 0.0,
        focal_weight: float = 0.0,
        focal_gamma: float = 2.0,
        class_weights: Sequence[float] = (),
    ) -> None:
        super().__init__()
        weights = (ce_weight, dice_weight, focal_weight)
        if min(weights) < 0 or max(weights) == 0 or min(class_weights, default=0) < 0:
            raise UserError("Loss weights cannot be negative, and one loss needs a weight above 0.")
        self.ce_weight, self.dice_weight, self.focal_weight = weights
        self.focal_gamma = focal_gamma
        table = torch.tensor(list(class_weights), dtype=torch.float32) if class_weights else None
        self.register_buffer("class_weights", table, persistent=False)
        self.distributed = comm.get_world_size() > 1

    def forward(self, logits: Tensor, targets: Tensor, ignore_value: int) -> Tensor:
        """Logits N,K,H,W and integer targets N,H,W to a scalar."""
        precision, classes = loss_dtype(logits), logits.shape[1]
        if logits.is_cpu and logits.stride(1) == 1 and classes >= _CLASSES_THAT_FILL_A_VECTOR:
            # As a list of pixels, channels_last needs no transposing.
            logits, targets = logits.permute(0, 2, 3, 1).flatten(0, 2), targets.flatten()
        log_p = logits.to(precision, memory_format=torch.contiguous_format).log_softmax(1)
        targets = targets.long()
        valid = targets != ignore_value
        cross_entropy = F.nll_loss(log_p, targets, ignore_index=ignore_value, reduction="none")

        pixel_loss = cross_entropy * self.ce_weight
        if self.focal_weight:
            # Clamped, as the power's slope is infinite at 0 when gamma is below 1.
            one_minus_p = (-torch.expm1(-cross_entropy)).clamp(min=1e-12)
            focus = self.focal_weight * one_minus_p**self.focal_gamma
            pixel_loss = pixel_loss + focus * cross_entropy
        weights = valid
        if self.class_weights is not None:
            weights = self.class_weights[targets * valid] * valid
            pixel_loss = pixel_loss * weights
        total, weight = self._over_ranks(pixel_loss.sum(), weights.sum().to(precision))
        loss = total / weight.clamp(min=1e-12)
        if self.dice_weight:
            loss = loss + self.dice_weight * self._dice(log_p.exp() * valid[:, None], targets)
        return loss

    def _dice(self, p: Tensor, targets: Tensor) -> Tensor:
        """One minus the mean soft Dice of the classes that the batch holds."""
        classes = torch.arange(p.shape[1], device=p.device)
        p = p.reshape(len(p), len(classes), -1)
        truth = targets.reshape(len(p), 1, -1) == classes[:, None]
        overlap, predicted, actual = self._over_ranks(
            *(x.sum(2, dtype=p.dtype).sum(0) for x in (p * truth, p, truth))
        )
        present = actual > 0
        missed = 1 - 2 * overlap / (predicted + actual).clamp(min=1)
        return (missed * present).sum() / present.sum().clamp(min=1)

    def _over_ranks(self, *sums: Tensor) -> Sequence[Tensor]:
        # A mean of each rank's own mean would weigh pixels by the rank they fell on.
        return _all_reduce(torch.stack(sums)).unbind() if self.distributed else sums


def imitation_loss(logits: Tensor, taught: Tensor) -> Tensor:
    """Cross-entropy of logits N,K,H,W against a teacher's N,K,h,w, the more where it is sure.

    The teacher's are all zero where a crop is padded.
    """
    coarse = F.avg_pool2d(logits.float().contiguous(), logits.shape[2] // taught.shape[2])
    wanted = taught.contiguous().softmax(1)
    weights = wanted.amax(1) * (taught != 0).any(1)
    return -((wanted * coarse.log_softmax(1)).sum(1) * weights).mean()


_all_reduce = torch.compiler.disable(differentiable_all_reduce)
