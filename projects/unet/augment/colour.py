"""Changes to pixel values.

A stage's `draw` turns N,`columns` uniform numbers into its settings, on the host. Its `forward`
takes float N,C,H,W images, those settings as N,k,1,1, and the `inside` of `Warp`.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .draws import between, log_between
from .noise import NoiseTable


class Brightness(nn.Module):
    """Scales every channel. The value of HSV scales in the same way."""

    columns = 1

    def __init__(self, factors: Sequence[float]) -> None:
        super().__init__()
        self.low, self.high = factors

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        return between(self.low, self.high, uniform)

    def forward(self, images: Tensor, factor: Tensor, inside: Tensor | None) -> Tensor:
        return images * factor


class Contrast(Brightness):
    """Scales the distance from the sample's mean, as Detectron2's RandomContrast does."""

    def forward(self, images: Tensor, factor: Tensor, inside: Tensor | None) -> Tensor:
        # Row by row, as the sum of a whole lone image would round by the number of threads.
        if inside is None:
            mean = images.mean(3, keepdim=True).mean((1, 2), keepdim=True)
        else:
            total = (images * inside[:, None]).sum(3, keepdim=True).sum((1, 2), keepdim=True)
            mean = total / (inside.sum((1, 2)).clamp(min=1) * images.shape[1]).view(-1, 1, 1, 1)
        return torch.addcmul(mean * (1 - factor), images, factor)


class HueSaturation(nn.Module):
    """Shifts the hue and scales the saturation of three-channel images, in HSV."""

    columns = 2

    def __init__(self, hue: float, saturation: float) -> None:
        super().__init__()
        self.hue, self.saturation = hue, saturation

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        return between(-1, 1, uniform) * [self.hue, self.saturation] + [0, 1]

    def forward(self, images: Tensor, settings: Tensor, inside: Tensor | None) -> Tensor:
        shift, factor = settings.unbind(1)
        red, green, blue = images.contiguous().unbind(1)
        value = torch.maximum(torch.maximum(red, green), blue)
        chroma = value - torch.minimum(torch.minimum(red, green), blue)
        from_green = torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
        sixths = torch.where(red == value, green - blue, from_green) / chroma.clamp(min=1e-30)
        hue = sixths / 6 + shift
        # Saturation stops at 1, unless the pixel is already beyond it by a negative channel.
        chroma = torch.minimum(chroma * factor, torch.maximum(value, chroma))
        channels = []
        for primary in (0, 1 / 3, 2 / 3):
            away = hue - primary
            distance = (away - away.round()).abs()
            channels.append(value - chroma * (6 * distance - 1).clamp(0, 1))
        return torch.stack(channels, 1)


class Gamma(nn.Module):
    """Raises values to a power, keeping black, white and the sign."""

    columns = 1

    def __init__(self, gamma: float, white: float) -> None:
        super().__init__()
        self.gamma, self.white = gamma, white

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        return log_between(1 / self.gamma, self.gamma, uniform)

    def forward(self, images: Tensor, gamma: Tensor, inside: Tensor | None) -> Tensor:
        # Several times faster than pow on a CPU.
        powered = ((images.abs() / self.white).clamp(min=1e-30).log() * gamma).exp()
        return powered * self.white * images.sign()


class Blur(nn.Module):
    """A Gaussian blur of its own width for each sample."""

    columns = 1

    def __init__(self, sigma: float) -> None:
        super().__init__()
        self.sigma, self.radius = sigma, math.ceil(2.5 * sigma)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        sigmas = np.maximum(self.sigma * _half_of_the_time(uniform), 0.01)
        taps = np.exp(-0.5 * (np.arange(-self.radius, self.radius + 1) / sigmas) ** 2)
        taps[taps < 1e-6] = 0  # Denormal numbers are slow on a CPU
        return taps / taps.sum(1, keepdims=True)

    def forward(self, images: Tensor, taps: Tensor, inside: Tensor | None) -> Tensor:
        # Sums of shifted views: unlike a convolution, autocast and TF32 leave them in fp32.
        blurred = F.pad(images, [self.radius] * 4, mode="replicate")
        for dim in (2, 3):
            padded, side = blurred, images.shape[dim]
            blurred = padded.narrow(dim, 0, side) * taps[:, :1]
            for tap in range(1, 2 * self.radius + 1):
                blurred.addcmul_(padded.narrow(dim, tap, side), taps[:, tap : tap + 1])
        return blurred


class Noise(nn.Module):
    """Adds Gaussian noise, of up to `deviations` (one a channel)."""

    columns = 2

    def __init__(self, deviations: np.ndarray, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.deviations = deviations
        self.table = NoiseTable(canvas, len(deviations))

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        deviations = self.deviations * _half_of_the_time(uniform[:, 1:])
        return np.concatenate([NoiseTable.starts(uniform[:, :1]), deviations], 1)

    def forward(self, images: Tensor, settings: Tensor, inside: Tensor | None) -> Tensor:
        return torch.addcmul(images, self.table(settings[:, 0]), settings[:, 1:])


def _half_of_the_time(uniform: np.ndarray) -> np.ndarray:
    """A strength from 0 to 1 for half of the samples. The rest stay as clean as test images."""
    return np.maximum(between(-1, 1, uniform), 0)
