"""What a `Predictor` computes on whole images, as one graph around a placeholder network."""

import functools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor, nn

from ..inference.arrays import resize
from ..inference.no_data import no_data_label
from ..inference.runtimes.onnx.model_file import Shape
from ..inference.scores import average_logits
from ..inference.segmenter import NetworkSegmenter, View
from ..inference.views.framing import Framing
from ..io.raster import HUGE, USUAL_NO_DATA
from ..metadata.info import DataInfo
from ..metadata.model_input import mean_pixel
from ..modeling.backbone import pad_to_multiple
from .graphs import PLACEHOLDER

_SYMBOLIC = SimpleNamespace(minimum=torch.sym_min, maximum=torch.sym_max)
_SPARE = 1  # Tells the tracer that the network's logits may reach past the image


def input_dtype(info: DataInfo) -> str:
    """TensorRT and OpenCV have no 16-bit integers."""
    return "uint8" if info.image.dtype == "uint8" else "float32"


def no_data_values(info: DataInfo) -> list[float]:
    """The numbers that make a pixel invalid in any image of the model's depth."""
    named, dtype = info.no_data, np.dtype(info.image.dtype)
    if named is not None and math.isnan(named):
        return []
    if dtype.kind == "f":
        return sorted({*USUAL_NO_DATA, *([] if named is None or abs(named) >= HUGE else [named])})
    return [named] if named is not None and named in range(np.iinfo(dtype).max + 1) else []


class Deployed(nn.Module):
    def __init__(self, segmenter: NetworkSegmenter, shape: Shape) -> None:
        super().__init__()
        self.info, self.flip, self.shape = segmenter.info, segmenter.flip, shape
        fill = tuple(np.subtract(self.info.mean, shape.centre).tolist())
        self.views = [
            replace(view, fill=fill, ops=_SYMBOLIC) if isinstance(view, Framing) else view
            for view in segmenter.views()
        ]
        spec = self.info.image
        self.swaps, self.no_data = spec.bgr and spec.channels >= 3, no_data_values(self.info)
        self.blank = (mean_pixel(self.info, np.dtype(spec.dtype)) - shape.centre).tolist()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """N,H,W,C raw pixels in RGB order -> N,H,W labels and N,K,H,W probabilities."""
        raw, classes = pixels.float(), self.info.num_classes
        order = [2, 1, 0, *range(3, raw.shape[3])] if self.swaps else range(raw.shape[3])
        # First of all, since a runtime may compute the rest in bf16
        images = (raw - raw.new_tensor([self.shape.centre[k] for k in order])).permute(0, 3, 1, 2)
        if self.swaps:
            images = torch.cat([images[:, k : k + 1] for k in order], 1)
        invalid = self._invalid(raw)
        if invalid is not None:
            images = torch.where(
                invalid[:, None], raw.new_tensor(self.blank)[:, None, None], images
            )
        logits = [self._view_logits(images, view) for view in self.views]
        if len(logits) == 1:
            scores, probabilities = logits[0], logits[0].softmax(1)
        else:
            total = functools.reduce(torch.add, (x.softmax(1) for x in logits))
            scores = probabilities = total / len(logits)
        labels = scores.argmax(1).float()  # TensorRT makes uint8 only of floats.
        if invalid is not None:
            labels = labels.masked_fill(invalid, no_data_label(classes))
            probabilities = probabilities.masked_fill(invalid[:, None], math.nan)
        return labels.to(torch.uint8 if classes < 256 else torch.int32), probabilities

    def _invalid(self, raw: Tensor) -> Tensor | None:
        """N,H,W, by the rules of `Raster.as_image`; None if no pixel can be."""
        dtype = self.info.image.dtype
        causes = [1 - (raw.abs() < HUGE).float().amin(3)] if dtype == "float32" else []
        for value in self.no_data:
            in_bands = torch.amin if value == 0 or dtype == "uint8" else torch.amax
            causes.append(in_bands((raw == value).float(), 3))
        return functools.reduce(torch.add, causes) > 0 if causes else None  # OpenCV has no Or.

    def _view_logits(self, images: Tensor, view: View) -> Tensor:
        seen = images if view.is_identity else view.enter(images)
        logits = self._network(seen)
        if self.flip:
            logits = average_logits(logits, _mirrored(self._network(_mirrored(seen))))
        return logits if view.is_identity else view.leave(logits, *images.shape[2:])

    def _network(self, images: Tensor) -> Tensor:
        """N,C,h,w to N,K,h,w."""
        (count, _, height, width), stride = images.shape, self.shape.output_stride
        rows, columns = ((side + stride - 1) // stride for side in (height, width))
        logits = torch.onnx.ops.symbolic(
            PLACEHOLDER,
            [pad_to_multiple(images, self.shape.multiple)],
            dtype=torch.float32,
            shape=(count, self.info.num_classes, rows + _SPARE, columns + _SPARE),
            version=1,
        )[..., :rows, :columns]
        if stride == 1:
            return logits
        return resize(logits, (rows * stride, columns * stride))[..., :height, :width]


def _mirrored(values: Tensor) -> Tensor:
    """OpenCV misreads the backward Slice that `flip` would give."""
    width = values.shape[3]
    return values.index_select(3, width - 1 - torch.arange(width))
