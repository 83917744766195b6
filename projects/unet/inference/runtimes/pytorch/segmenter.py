"""Prediction with a model in memory, or from a checkpoint."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ....checkpoint.trained import load_trained
from ....devices import free_memory
from ....errors import UserError
from ....metadata.info import DataInfo
from ....metadata.settings import segmenter_options
from ....modeling.fast.network import InferenceNetwork
from ...network import Network
from ...segmenter import NetworkSegmenter
from . import arrays  # noqa: F401 (it registers itself)
from .transfer import as_tensor, upload


class TorchNetwork(InferenceNetwork, Network):
    out_of_memory = torch.OutOfMemoryError

    def __init__(self, model: nn.Module, eager: bool) -> None:
        _check_weights(model)
        super().__init__(model, eager)
        self.on_cpu, self.memory = self.device.type == "cpu", free_memory(self.device)

    def logits(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self(self.upload(pixels))
        # One class is enough, and far cheaper: a NaN feature spoils every class.
        return logits, logits[:, 0].sum(dtype=torch.float32 if logits.dtype == torch.half else None)

    def view_of(self, image: np.ndarray) -> Tensor:
        return as_tensor(image)

    def upload(self, pixels: Tensor) -> Tensor:
        return upload(pixels, self.device)


class Segmenter(NetworkSegmenter):
    """A snapshot of a model. Its results are tensors on the model's device.

    Args:
        scale_factor: resize every image by this; by default, as the model does.
        eager: plain fp32, with no tuning.
        options: those of `NetworkSegmenter`.
    """

    network: TorchNetwork

    def __init__(
        self,
        model: nn.Module,
        info: DataInfo,
        *,
        scale_factor: float | None = None,
        eager: bool = False,
        **options: Any,
    ) -> None:
        if scale_factor is None:
            scale_factor = float(getattr(model.backbone, "scale_factor", 1.0))
        super().__init__(TorchNetwork(model, eager), info, scale_factor=scale_factor, **options)

    @classmethod
    def from_config(cls, cfg: CfgNode, model: nn.Module, info: DataInfo) -> "Segmenter":
        return cls(model, info, eager=cfg.SOLVER.EAGER, **segmenter_options(cfg))

    @classmethod
    def from_checkpoint(cls, path: str | Path, opts: Sequence[Any], device: Any) -> "Segmenter":
        model, info, cfg = load_trained(path, opts, device)
        return cls.from_config(cfg, model, info)


def _check_weights(model: nn.Module) -> None:
    """Refuse NaN and infinite weights. A fused ReLU turns NaN into 0, so outputs may hide them."""
    sums = {name: w.sum() for name, w in model.state_dict().items() if torch.is_floating_point(w)}
    for name, total in zip(sums, torch.stack(list(sums.values())).tolist(), strict=True):
        if not math.isfinite(total):
            raise UserError(f"The model's {name} holds NaN or infinity: its training diverged.")
