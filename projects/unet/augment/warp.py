"""Applies the geometry that `place` drew, on the device."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layout import Layout


class Warp(nn.Module):
    """Windows in, samples out: by one resample, or by flips alone where the layout allows."""

    def __init__(self, layout: Layout, flip: str, ignore_value: int) -> None:
        super().__init__()
        self.canvas, self.resamples, self.pads = layout.canvas, layout.resamples, layout.pads
        self.flipped_axes = {"vertical": (0,), "horizontal": (1,), "both": (0, 1), "none": ()}[flip]
        self.ignore_value = ignore_value

    def forward(
        self, images: Tensor, masks: Tensor, warp: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """N,h,w,C and N,h,w windows to float N,C,H,W images and N,H,W masks.

        The third result is N,H,W: true where there is image. It is None if that is everywhere.
        """
        flips, box, frame, affine = warp[:, :, None, None].split([2, 4, 2, 6], 1)
        ys = self._centres(flips, 0)
        xs = self._centres(flips, 1)
        if not self.resamples:
            for axis in self.flipped_axes:
                flipped = flips[:, axis] > 0
                images = torch.where(flipped[..., None], images.flip(axis + 1), images)
                masks = torch.where(flipped, masks.flip(axis + 1), masks)
            inside = within(box, ys, xs) if self.pads else None
            return images.permute(0, 3, 1, 2).float(), masks, inside

        rows = (affine[:, 0] * ys + affine[:, 2]) + affine[:, 1] * xs
        columns = (affine[:, 3] * ys + affine[:, 5]) + affine[:, 4] * xs
        images, masks = _sample(images, masks, box, rows, columns)
        if not self.pads:
            return images, masks, None
        inside = within(box, rows, columns) & (ys < frame[:, 0]) & (xs < frame[:, 1])
        return images, torch.where(inside, masks, self.ignore_value), inside

    def _centres(self, flips: Tensor, axis: int) -> Tensor:
        """Where the canvas's pixels lie before the flip: N,H,1 for axis 0 and N,1,W for axis 1."""
        centres = pixel_centres(self.canvas, flips.device)[axis]
        return torch.where(flips[:, axis] > 0, self.canvas[axis] - centres, centres)


def pixel_centres(size: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """The y (H,1) and x (1,W) of each pixel."""
    ys, xs = (torch.arange(side, device=device, dtype=torch.float32) + 0.5 for side in size)
    return ys[:, None], xs[None, :]


def within(box: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """N,H,W: which points lie in N,4,1,1 boxes of top, left, bottom, right."""
    return ((ys >= box[:, 0]) & (ys < box[:, 2])) & ((xs >= box[:, 1]) & (xs < box[:, 3]))


def _sample(
    images: Tensor, masks: Tensor, box: Tensor, rows: Tensor, columns: Tensor
) -> tuple[Tensor, Tensor]:
    """Read images bilinearly and masks at the nearest pixel, repeating the edge of the box."""
    height, width = masks.shape[1:]
    rows = rows.clamp(box[:, 0] + 0.5, box[:, 2] - 0.5)
    columns = columns.clamp(box[:, 1] + 0.5, box[:, 3] - 0.5)
    grid = torch.stack([columns * (2 / width) - 1, rows * (2 / height) - 1], 3)
    images = images.permute(0, 3, 1, 2).float()
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    nearest = rows.long() * width + columns.long()
    return images, masks.flatten(1).gather(1, nearest.flatten(1)).view(nearest.shape)
