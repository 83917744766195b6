import dataclasses
import importlib.util
import os
import shutil

import torch
from detectron2.modeling import SemanticSegmentor
from detectron2.utils import comm

from ...devices import fast_dtype
from ...modeling.segmentor import feature_values, is_unet

# A cold compile pays for itself once a run computes about this many feature values.
_VALUES_WORTH_COMPILING = 4e11


@dataclasses.dataclass(frozen=True)
class StepPath:
    """How a step is run. Every path computes the same network."""

    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    padded_widths: bool = False
    folding: bool = False
    compiled: bool = False
    cuda_graph: bool = False

    def __str__(self) -> str:
        names = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "scaled fp16"}
        used = [name for name, value in vars(self).items() if value is True]
        return ", ".join([names[self.dtype], *(used or ["eager"])]).replace("_", " ")


def choose_path(
    model: SemanticSegmentor,
    optimizer: torch.optim.Optimizer,
    batch_pixels: int,
    iterations: int,
    deterministic: bool,
) -> StepPath:
    """The fastest path for this hardware. `batch_pixels` is 0 when batches vary in shape."""
    device = next(model.parameters()).device
    on_gpu, unet = device.type == "cuda", is_unet(model)
    static = on_gpu and unet and batch_pixels > 0 and not deterministic
    long = static and iterations >= iterations_worth_compiling(model, batch_pixels)
    fused = all(group.get("fused") for group in optimizer.param_groups)
    return StepPath(
        dtype=fast_dtype(device),
        channels_last=True,
        padded_widths=unet,
        folding=unet and on_gpu,
        compiled=long and _can_compile(device),
        cuda_graph=static and fused and comm.get_world_size() == 1,
    )


def iterations_worth_compiling(model: SemanticSegmentor, batch_pixels: int) -> float:
    return _VALUES_WORTH_COMPILING / (batch_pixels * feature_values(model))


def _can_compile(device: torch.device) -> bool:
    """Triton needs a recent GPU, and a C compiler for its launchers."""
    has_compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    has_triton = importlib.util.find_spec("triton")
    return bool(has_compiler and has_triton) and torch.cuda.get_device_capability(device) >= (8, 0)
