"""A module as an ONNX graph of any batch and size, in operators that every runtime has."""

import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import optimizer
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .graphs import replace_all

_OPSET = 18
_ALIGNMENT = "coordinate_transformation_mode"


def trace(
    module: nn.Module, example: Tensor, channel_axis: int, names: Sequence[str], multiple: int = 1
) -> onnx.ModelProto:
    """`names` are the input's and then the outputs'. `multiple` divides the input's sides."""
    sides = [axis for axis in (1, 2, 3) if axis != channel_axis]
    free: dict[int, Any] = dict.fromkeys([0, *sides], torch.export.Dim.DYNAMIC)
    if multiple > 1:
        free |= {axis: multiple * torch.export.Dim(f"cells_{axis}") for axis in sides}
    with _quiet():
        # torch.onnx's own tracing gives up at a crop, unable to prove that it lies inside.
        traced = torch.export.export(_Portable(module).eval(), (example,), dynamic_shapes=(free,))
        program = torch.onnx.export(
            traced,
            input_names=names[:1],
            output_names=names[1:],
            opset_version=_OPSET,
            verbose=False,
        )
        assert program is not None
        # So that each weight is stored as it is used, however large
        optimizer.optimize(program.model, input_size_limit=1 << 30, output_size_limit=1 << 30)
    model = program.model_proto
    for part in (*model.graph.node, *model.graph.initializer, *model.graph.input, model.graph):
        part.ClearField("metadata_props")  # Stack traces, with this machine's paths
    _restate_channels(model.graph)
    model.graph.ClearField("value_info")
    for setting in (a for node in model.graph.node for a in node.attribute):
        if setting.name == _ALIGNMENT and setting.s == b"pytorch_half_pixel":
            setting.s = b"half_pixel"  # As exported, it differs from PyTorch on a side of 1.
    return model


def _restate_channels(graph: onnx.GraphProto) -> None:
    """OpenVINO forgets their count at a Pad of free sizes, and then finds no integer kernel."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    stored, nodes = {weight.name for weight in graph.initializer}, []
    for node in graph.node:
        nodes.append(node)
        name, axes = node.output[0], shapes.get(node.output[0], ())
        if node.op_type == "Pad" and node.input[1] not in stored and len(axes) == 4:
            shape = np.array([0, axes[1].dim_value, 0, 0], np.int64)  # Zero keeps an axis.
            graph.initializer.append(onnx.numpy_helper.from_array(shape, f"{name}.shape"))
            node.output[0] = f"{name}.padded"
            nodes.append(onnx.helper.make_node("Reshape", [*node.output, f"{name}.shape"], [name]))
    replace_all(graph.node, nodes)


class _Portable(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: Tensor) -> Any:
        with _SpeltOut():
            return self.module(x)


class _SpeltOut(TorchFunctionMode):
    """OpenVINO computes ONNX's antialiased Resize in another way, and TensorRT refuses it.

    OpenCV crashes on GELU in the exporter's order of factors.
    """

    def __torch_function__(
        self, function: Callable, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.gelu and kwargs.get("approximate", "none") == "none":
            return args[0] * (torch.erf(args[0] / math.sqrt(2)) + 1) * 0.5
        if function is not F.interpolate or not kwargs.get("antialias") or not kwargs.get("size"):
            return function(*args, **kwargs)
        values = args[0]
        for length in kwargs["size"]:
            values = _resample_rows(values, length, kwargs["mode"] == "bicubic").transpose(2, 3)
        return values


def _resample_rows(values: Tensor, new: int, cubic: bool) -> Tensor:
    """N,C,H,W to N,C,new,W, with PyTorch's and Pillow's antialiasing."""
    old, reach = values.shape[2], 1 + cubic
    # Places are whole numbers of 1 / (2 * new) old rows, so that no precision rounds them.
    unit = 2 * torch.sym_max(old, new)
    centres = (2 * torch.arange(new)[:, None] + 1) * old
    around = (reach * unit + 2 * new - 1) // (2 * new) + 1
    rows = centres // (2 * new) + torch.arange(2 * around + 1) - around
    x = ((2 * rows + 1) * new - centres).abs().float() / unit
    weights = (1 - x).clamp(min=0)
    if cubic:
        far = (1 - x) * (x - 2).clamp(max=0) ** 2 / 2
        weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)
    inside = rows.clamp(min=0).clamp(max=old - 1)
    weights = weights * (inside == rows)
    weights = weights / weights.sum(1, keepdim=True)
    taps = values.index_select(2, inside.flatten()).unflatten(2, (new, -1))
    return (taps * weights[..., None]).sum(3)


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's notes on its own internals."""
    before, notes = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), redirect_stdout(notes), redirect_stderr(notes):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
