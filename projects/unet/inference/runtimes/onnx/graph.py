"""What a `Predictor` computes on whole images, as one graph."""

import functools
import math

import numpy as np
import torch
from torch import Tensor, nn

from ....io.raster import HUGE, USUAL_NO_DATA
from ....metadata.info import DataInfo
from ....metadata.model_input import mean_pixel
from ....modeling.fast.network import fold_batch_norm
from ....modeling.segmentor import dense_logits
from ...no_data import no_data_label
from ..pytorch.scores import average_logits
from ..pytorch.segmenter import Segmenter, View


def no_data_values(info: DataInfo) -> list[float]:
    """The numbers that make a pixel invalid in any image of the model's depth."""
    named, dtype = info.no_data, np.dtype(info.image.dtype)
    if named is not None and math.isnan(named):
        return []
    if dtype.kind == "f":
        return sorted({*USUAL_NO_DATA, *([] if named is None or abs(named) >= HUGE else [named])})
    return [named] if named is not None and named in range(np.iinfo(dtype).max + 1) else []


class Deployed(nn.Module):
    def __init__(self, model: nn.Module, segmenter: Segmenter) -> None:
        super().__init__()
        self.model, self.info = fold_batch_norm(model), segmenter.info
        self.views, self.flip = segmenter.views(), segmenter.flip
        self.label_dtype, self.no_data = segmenter.label_dtype, no_data_values(self.info)
        self.mean = mean_pixel(self.info, np.dtype(self.info.image.dtype)).tolist()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """N,H,W,C raw pixels in RGB order -> N,H,W labels and N,K,H,W probabilities."""
        images = pixels.float().permute(0, 3, 1, 2).contiguous()
        if self.info.image.bgr and self.info.image.channels >= 3:
            images = torch.cat([images[:, :3].flip(1), images[:, 3:]], dim=1)
        invalid = self._invalid(images)
        if invalid is not None:
            images = torch.where(invalid, images.new_tensor(self.mean)[:, None, None], images)
        logits = [self._view_logits(images, view) for view in self.views]
        if len(logits) == 1:
            scores, probabilities = logits[0], logits[0].softmax(1)
        else:
            scores = probabilities = torch.stack(logits).softmax(2).mean(0)
        labels = scores.argmax(1)
        if invalid is not None:
            labels = labels.masked_fill(invalid[:, 0], no_data_label(self.info.num_classes))
            probabilities = probabilities.masked_fill(invalid, math.nan)
        return labels.to(self.label_dtype), probabilities

    def _invalid(self, images: Tensor) -> Tensor | None:
        """N,1,H,W, by the rules of `Raster.as_image`; None if no pixel can be."""
        dtype = self.info.image.dtype
        causes = [~(images.abs() < HUGE).all(1, keepdim=True)] if dtype == "float32" else []
        for value in self.no_data:
            in_bands = torch.all if value == 0 or dtype == "uint8" else torch.any
            causes.append(in_bands(images == value, 1, keepdim=True))
        return functools.reduce(torch.logical_or, causes) if causes else None

    def _view_logits(self, images: Tensor, view: View) -> Tensor:
        framed = images if view.is_identity else view.enter(images)
        logits = dense_logits(self.model, framed)
        if self.flip:
            mirrored = dense_logits(self.model, framed.flip(3)).flip(3)
            logits = average_logits(logits, mirrored)
        return logits if view.is_identity else view.leave(logits, *images.shape[2:])
