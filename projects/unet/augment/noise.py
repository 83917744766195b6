import functools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .draws import whole_between

_STARTS = 2**18


class NoiseTable(nn.Module):
    """Gaussian noise drawn once. Each sample reads its own stretch, so a step needs no RNG."""

    values: Tensor

    def __init__(self, canvas: tuple[int, int], channels: int) -> None:
        super().__init__()
        self.canvas = canvas
        values = _gaussian(canvas[0] * canvas[1] + _STARTS, channels)
        self.register_buffer("values", values, persistent=False)

    @staticmethod
    def starts(uniform: np.ndarray) -> np.ndarray:
        return whole_between(0, _STARTS, uniform)

    def forward(self, starts: Tensor) -> Tensor:
        """N,C,H,W noise, from N,1,1 starts."""
        height, width = self.canvas
        pixels = torch.arange(height * width, device=starts.device).view(height, width)
        return F.embedding(starts.long() + pixels, self.values).permute(0, 3, 1, 2)


@functools.lru_cache(maxsize=1)  # Under a stock loader, a table is built for each sample.
def _gaussian(*shape: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))
