import torch
from torch import Tensor

# On a GPU, additions to one counter queue up, so neighbouring pixels use separate copies.
_GPU_COUNTERS = 2**16


def confusion_matrix(
    predicted: Tensor, truth: Tensor, num_classes: int, ignore_value: int
) -> Tensor:
    """Labels of equal shape to K,K int64 counts, with the truth in rows. Never waits for a GPU."""
    cells = num_classes**2
    index = torch.uint8 if cells < 256 and truth.dtype == torch.uint8 else torch.int32
    truth = truth.to(index)
    pairs = truth * num_classes + predicted.to(index)
    if 0 <= ignore_value <= torch.iinfo(index).max or index == torch.int32:
        pairs.masked_fill_(truth == ignore_value, cells)
    pairs = pairs.flatten()
    if pairs.device.type == "cpu":
        counts = torch.bincount(pairs, minlength=cells + 1)
    else:
        copies = max(_GPU_COUNTERS // (cells + 1), 1)
        slots = torch.arange(len(pairs), device=pairs.device) % copies * (cells + 1) + pairs
        counts = slots.new_zeros(copies * (cells + 1)).scatter_add_(
            0, slots, torch.ones_like(slots)
        )
        counts = counts.view(copies, -1).sum(0)
    return counts[:cells].view(num_classes, num_classes)
