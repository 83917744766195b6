"""One ONNX file that goes from raw pixels to labels."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import onnx
import torch
from torch import nn

from ..checkpoint.trained import load_trained
from ..errors import UserError, first_line
from ..inference.predictor import is_onnx
from ..inference.runtimes.onnx.model_file import Shape, is_sealed, parse_model_file
from ..inference.runtimes.onnx.network import segmenter_of
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..inference.segmenter import NetworkSegmenter
from ..io.files import write_atomically
from ..io.raster import check_size
from ..metadata.settings import prediction_config, segmenter_options
from ..modeling.backbone import pad_to_multiple
from ..modeling.encoders.windows import WINDOW
from ..modeling.segmentor import find_transformer
from .assembly import Assembly
from .check import PROBES, check_it_runs, check_onnx, example_input
from .core import Core
from .deployed import Deployed
from .graphs import LOGITS, PIXELS
from .int8 import Comparison, open_both_splits, quantize
from .tracing import trace

logger = logging.getLogger(__name__)


class Exported(NamedTuple):
    difference: float  # The largest in a probability, before any rounding to INT8
    int8: Comparison | None


def export_onnx(
    checkpoint: str | Path,
    output: str | Path,
    probabilities: bool = False,
    int8: str | Path | None = None,
    size: Sequence[int] = (),
) -> Exported:
    """Write the checkpoint as ONNX, once the runtimes here have given its answers with that.

    `int8` is a data set to calibrate and score on. `size` is the only height and width to take.
    """
    output = Path(output)
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise UserError(f"The output must be a file named *.onnx, not {output}.")
    if size and min(size) < 1:
        raise UserError(f"--size takes a height and a width in pixels, not {tuple(size)}.")
    if is_onnx(checkpoint):
        raise UserError(f"{checkpoint} is exported already. Give its checkpoint.")
    backup = _backup_for(output)
    model, info, cfg = load_trained(checkpoint, device="cpu")
    if size:
        check_size("--size", size[0], size[1], info.image.channels)
    if hasattr(model.sem_seg_head, "point_head"):
        raise _unexportable(model, "PointRend refines one image at a time, in a Python loop")
    if cfg.TEST.MODE == "slide":
        where = "With --size" if size else "Outside `unet predict`"
        logger.warning("%s, the file takes each image whole, with no slide.", where)
        cfg.TEST.MODE = "whole" if size else "slide"
    data = None if int8 is None else open_both_splits(str(int8), cfg, info)
    options = segmenter_options(cfg)
    options.update(mode="whole", eager=True)
    exact = Segmenter(model, info, **options)
    if size and len(exact.views()) > 1:
        raise UserError("--size does not go with this checkpoint's several TEST.AUG scales.")

    side = _side_of_two_windows(model, exact)
    network, wrapper, shape = _trace(model, exact, side, for_int8=bool(data))
    assembly = Assembly(wrapper, shape, info, prediction_config(cfg))
    strips = [(1, 2 * side, 40), (1, 40, side)] if side else []
    difference = check_onnx(assembly.content(network, True), exact, [*PROBES, *strips])
    if size:
        check_onnx(assembly.content(network, True, list(size)), exact, [(1, *size)])
    comparison = None
    if data:

        def runner(candidate: onnx.ModelProto) -> NetworkSegmenter:
            file = parse_model_file(assembly.content(candidate, False), output)
            return segmenter_of(file, device="cpu")

        reference = Segmenter.from_config(cfg, model, info)
        network, comparison = quantize(network, shape, data, reference, runner)
    content = assembly.content(network, probabilities, list(size) or None)
    check_it_runs(content, info, size)
    output.parent.mkdir(parents=True, exist_ok=True)
    if backup:
        shutil.copy2(output, backup)
        logger.warning("Kept %s as %s: it may have been edited.", output, backup)
    write_atomically(output, content)
    return Exported(difference, comparison)


def _backup_for(path: Path) -> Path | None:
    """Where to keep an export that has no seal. Any other file but an unchanged one is refused."""
    content = path.read_bytes() if path.is_file() else b""
    if not os.path.lexists(path) or is_sealed(content):
        return None
    with suppress(Exception):  # Not ONNX
        keys = {entry.key for entry in onnx.load_from_string(content).metadata_props}
        backup = path.with_suffix(".old.onnx")
        if keys == {"class_names", "class_colors"} and not os.path.lexists(backup):
            return backup
    raise UserError(
        f"{path} is not as `unet export` wrote it, and would be lost. Delete it, or change "
        "--output."
    )


def _side_of_two_windows(model: nn.Module, segmenter: NetworkSegmenter) -> int:
    """The side of an image that the model's transformer takes in several windows; or 0."""
    if not (transformer := find_transformer(model)):
        return 0
    seen = min(min(view.resized(1000, 1000)) for view in segmenter.views())
    return (WINDOW + 2) * transformer.stride * 1000 // seen


def _trace(
    model: nn.Module, segmenter: Segmenter, least_side: int, for_int8: bool
) -> tuple[onnx.ModelProto, onnx.ModelProto, Shape]:
    """The network, the wrapper around it, and the network's shape."""
    info, own, core = segmenter.info, segmenter.network, Core(model, for_int8)
    values, centre = own.bytes_per_pixel // own.dtype.itemsize, core.centre.flatten().tolist()
    shape = Shape(
        own.stride, own.margin, values, centre, core.multiple, core.output_stride, for_int8
    )
    # The tracer would take a count of 1, such as a single window, for a constant.
    if transformer := find_transformer(model):
        least_side = max(least_side, (WINDOW + 2) * transformer.stride)
    least_side = max(203, least_side, 2 * core.multiple)
    pixels = torch.from_numpy(example_input(info, 2, least_side, least_side + 74))
    centred = pad_to_multiple(torch.zeros(pixels.shape).permute(0, 3, 1, 2), core.multiple)
    try:
        network = trace(core, centred.contiguous(), 1, [PIXELS, LOGITS], core.multiple)
        wrapper = trace(Deployed(segmenter, shape), pixels, 3, ["image", "labels", "probabilities"])
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        raise _unexportable(model, error.__cause__ or error) from error
    return network, wrapper, shape


def _unexportable(model: nn.Module, cause: object) -> UserError:
    parts = f"{type(model.backbone).__name__} with {type(model.sem_seg_head).__name__}"
    return UserError(
        f"This model ({parts}) cannot be exported for any batch and size: {first_line(cause)}"
    )
