"""Overlapping windows along one axis of a grid of tokens. Sizes may be symbols, for export."""

import torch
from torch import Tensor

WINDOW, _OVERLAP = 32, 4  # In tokens


class Windows:
    """The fewest windows of one size, at most WINDOW, that cover `length` tokens and overlap."""

    def __init__(self, length: int, device: torch.device) -> None:
        span, most = torch.sym_max(length - _OVERLAP, 1), WINDOW - _OVERLAP
        self.count = (span + most - 1) // most
        self._step = (span + self.count - 1) // self.count
        self.size = torch.sym_min(self._step + _OVERLAP, length)
        self._length, self._device = length, device

    def tokens(self) -> Tensor:
        """The count * size tokens that the windows hold, one window after another."""
        starts = self._starts(torch.arange(self.count, device=self._device))
        return (starts[:, None] + torch.arange(self.size, device=self._device)).flatten()

    def blend(self, x: Tensor, dim: int) -> Tensor:
        """Along `dim`, from count * size values to `length`. Each window fades into the next."""
        places = torch.arange(self._length, device=self._device)
        later = (places // self._step).clamp(max=self.count - 1)
        share = ((places - later * self._step + 0.5) / _OVERLAP).clamp(max=1).to(x.dtype)

        def read(window: Tensor) -> Tensor:
            within = (places - self._starts(window)).clamp(max=self.size - 1)
            return x.index_select(dim, window * self.size + within)

        earlier = read((later - 1).clamp(min=0))
        return earlier + (read(later) - earlier) * share.view(-1, *[1] * (x.ndim - dim - 1))

    def _starts(self, windows: Tensor) -> Tensor:
        return (windows * self._step).clamp(max=self._length - self.size)
