"""How large a batch fits. It is estimated: a container would kill a trial that is too large."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from ..devices import free_memory
from ..engine.distributed.launch import Processes
from ..engine.step.losses import compute_losses
from ..hardware import available_memory

_USABLE_SHARE = 0.8
_PROCESS_BYTES = 600 << 20  # A further process with PyTorch loaded, or with its CUDA context
_WEIGHT_COPIES = 8  # The gradient, AdamW's two moments, and a checkpoint of all of it
_FROZEN_COPIES = 3  # An evaluation's and a checkpoint's
_PEAK_FACTOR = 2  # Of what backward needs: its own temporaries, and the heap's holes
_INPUT_BYTES = 64  # For each pixel and channel: prefetched windows, and their augmented copies
_PROBE_SIDE = 128


def fitting_pixels(cfg: CfgNode, processes: Processes) -> float:
    """The pixels that a batch of all processes together may hold."""
    model, channels = build_model(cfg), len(cfg.MODEL.PIXEL_MEAN)
    copies = {True: _WEIGHT_COPIES, False: _FROZEN_COPIES}
    weights = sum(copies[weight.requires_grad] * weight.nbytes for weight in model.parameters())
    pixel_bytes = _PEAK_FACTOR * _kept_for_backward(model, channels) + _INPUT_BYTES * channels
    if processes.on_gpus:
        free = free_memory(torch.device(cfg.MODEL.DEVICE))
    else:
        free = available_memory() // processes.local_size
    started = _PROCESS_BYTES if processes.local_size > 1 else 0
    return processes.size * (_USABLE_SHARE * free - started - weights) / pixel_bytes


def _kept_for_backward(model: nn.Module, channels: int) -> float:
    """The bytes that a plain fp32 step keeps for each pixel, seen on two small images."""
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor.detach()

    device = next(model.parameters()).device
    images = torch.zeros(2, channels, _PROBE_SIDE, _PROBE_SIDE, device=device)
    labels = torch.zeros_like(images[:, 0], dtype=torch.long)
    with EventStorage(), torch.autograd.graph.saved_tensors_hooks(keep, lambda nothing: nothing):
        compute_losses(model.train(), images, labels)
    for parameter in model.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    return sum(tensor.untyped_storage().nbytes() for tensor in kept.values()) / labels.numel()
