"""One ONNX file that goes from raw pixels to labels."""

import hashlib
import io
import json
import logging
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ....checkpoint.trained import load_trained
from ....errors import UserError, first_line
from ....io.files import write_atomically
from ....io.raster import Raster
from ....metadata.info import DataInfo
from ....metadata.model_input import conform_raster
from ....modeling.encoders.windows import WINDOW
from ....modeling.segmentor import find_transformer
from ...no_data import mark_scores, no_data_label
from ..pytorch.segmenter import Segmenter
from .graph import Deployed, no_data_values

logger = logging.getLogger(__name__)

TOLERANCE = 2e-3  # Of a probability, between ONNX Runtime and PyTorch in fp32
_OPSET = 18  # The first whose Resize can antialias
_ALIGNMENT = "coordinate_transformation_mode"
_PROBES = ((2, 97, 131), (1, 304, 64), (3, 5, 1))  # Batch, height, width


def export_onnx(checkpoint: str | Path, output: str | Path, probabilities: bool = False) -> float:
    """Write the checkpoint as ONNX, once ONNX Runtime has given the predictor's answers with it.

    Returns the largest difference in a probability.
    """
    import onnx

    output = Path(output)
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise UserError(f"The output must be a file named *.onnx, not {output}.")
    backup = _backup_for(output)
    model, info, cfg = load_trained(checkpoint, device="cpu")
    if hasattr(model.sem_seg_head, "point_head"):
        raise _unexportable(model, "PointRend refines one image at a time, in a Python loop")
    if cfg.TEST.MODE == "slide":
        logger.warning("The ONNX file takes each image whole, where the checkpoint uses slide.")
    cfg.merge_from_list(["TEST.MODE", "whole", "SOLVER.EAGER", True])
    segmenter = Segmenter.from_config(cfg, model, info)

    side = _side_of_two_windows(model, segmenter)
    graph = _trace(Deployed(model, segmenter), info, side)
    strips = [(1, 2 * side, 40), (1, 40, side)] if side else []
    difference = check_onnx(graph.SerializeToString(), segmenter, [*_PROBES, *strips])
    if not probabilities:
        graph = onnx.utils.Extractor(graph).extract_model(["image"], ["labels"])
    onnx.helper.set_model_props(graph, {key: json.dumps(v) for key, v in _metadata(info).items()})
    content = graph.SerializeToString()
    content += _seal(content)
    check_onnx(content, segmenter, _PROBES[:1])
    output.parent.mkdir(parents=True, exist_ok=True)
    if backup:
        shutil.copy2(output, backup)
        logger.warning("Kept %s as %s: it may have been edited.", output, backup)
    write_atomically(output, content)
    return difference


def _metadata(info: DataInfo) -> dict[str, Any]:
    return {
        "class_names": info.class_names,
        "class_colors": info.class_colors,
        "label_values": info.mask_values,
        "mask_colors": info.mask_colors,
        "mask_no_data": info.mask_no_data,
        "no_data_label": no_data_label(info.num_classes),
        "no_data_values": no_data_values(info),
        "pixel_size": info.pixel_size,
        "levels": info.levels,
        "exif": info.exif,
    }


def _seal(content: bytes) -> bytes:
    """One more metadata entry, to be appended: protobuf reads two messages in a row as one."""
    import onnx

    seal = onnx.ModelProto()
    seal.metadata_props.add(key="sha256", value=json.dumps(hashlib.sha256(content).hexdigest()))
    return seal.SerializeToString()


def _backup_for(path: Path) -> Path | None:
    """Where to keep an export that has no seal. Any other file but an unchanged one is refused."""
    import onnx

    content, size = path.read_bytes() if path.is_file() else b"", len(_seal(b""))
    if not os.path.lexists(path) or content[-size:] == _seal(content[:-size]):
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


def _side_of_two_windows(model: nn.Module, segmenter: Segmenter) -> int:
    """The side of an image that the model's transformer takes in several windows; or 0."""
    if not (transformer := find_transformer(model)):
        return 0
    seen = min(min(view.resized(1000, 1000)) for view in segmenter.views())
    return (WINDOW + 2) * transformer.stride * 1000 // seen


def _trace(deployed: Deployed, info: DataInfo, least_side: int) -> Any:
    # The tracer would take a count of 1, such as a single window, for a constant.
    example = torch.from_numpy(_probe(info, 2, max(203, least_side), max(277, least_side + 74)))
    free = dict.fromkeys(range(3), torch.export.Dim.DYNAMIC)
    try:
        with _quiet():
            # torch.onnx's own tracing gives up at a crop, unable to prove that it lies inside.
            traced = torch.export.export(deployed.eval(), (example,), dynamic_shapes=(free,))
            program = torch.onnx.export(
                traced,
                input_names=["image"],
                output_names=["labels", "probabilities"],
                opset_version=_OPSET,
                verbose=False,
            )
    except Exception as error:  # Tracing runs the model's own code, which may raise anything.
        raise _unexportable(deployed.model, error.__cause__ or error) from error
    assert program is not None
    graph = program.model_proto
    _tidy(graph.graph)
    return graph


def _tidy(graph: Any) -> None:
    import onnx

    for node in graph.node:
        node.ClearField("metadata_props")  # Stack traces, with this machine's paths
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if node.op_type == "Resize" and settings.get(_ALIGNMENT) == b"pytorch_half_pixel":
            # As exported, it differs from PyTorch on a side of 1 and at an antialiased edge.
            settings |= {_ALIGNMENT: "half_pixel", "exclude_outside": settings.get("antialias", 0)}
            if settings.get("antialias") and settings["mode"] == b"cubic":
                settings["cubic_coeff_a"] = -0.5  # PyTorch's; a transformer resizes its positions.
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(*item) for item in settings.items())
    graph.ClearField("metadata_props")
    graph.ClearField("value_info")
    for value in (*graph.input, *graph.output):
        axes = (0, 2, 3) if value.name == "probabilities" else (0, 1, 2)
        for axis, name in zip(axes, ("batch", "height", "width"), strict=True):
            value.type.tensor_type.shape.dim[axis].dim_param = name


def check_onnx(
    content: bytes, segmenter: Segmenter, probes: Sequence[tuple[int, int, int]] = _PROBES
) -> float:
    """Raise unless the ONNX model answers as the segmenter does. Returns the largest difference."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors come as exceptions too.
    largest, last = 0.0, segmenter.num_classes - 1
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        for shape in probes:
            images = _probe(segmenter.info, *shape)
            labels, *probabilities = session.run(None, {"image": images})
            expected, ids = _expected(segmenter, images), np.minimum(labels, last)
            chosen = np.take_along_axis(expected, ids[:, None], axis=1)[:, 0]
            chosen[labels > last] = np.nan
            pairs = [(chosen, expected.max(1)), *((p, expected) for p in probabilities)]
            gaps = [abs(np.nan_to_num(a, nan=-1) - np.nan_to_num(b, nan=-1)) for a, b in pairs]
            largest = float(np.max([largest, *(gap.max() for gap in gaps)]))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UserError(f"The exported model fails its check: {first_line(error)}") from error
    if not largest <= TOLERANCE:
        raise UserError(
            f"The exported model differs from the checkpoint by {largest:.2g} in a probability, "
            f"where {TOLERANCE} is allowed. Nothing was written."
        )
    return largest


def _expected(segmenter: Segmenter, images: np.ndarray) -> np.ndarray:
    """N,H,W,C raw pixels -> N,K,H,W probabilities."""
    rasters = (conform_raster(Raster(image), segmenter.info, "probe") for image in images)
    return np.stack(
        [mark_scores(segmenter.probabilities(r.pixels).numpy(), r.valid) for r in rasters]
    )


def _probe(info: DataInfo, count: int, height: int, width: int) -> np.ndarray:
    """N,H,W,C generated images in the data's range, with blobs, fine grain and no-data."""
    generator, channels = torch.Generator().manual_seed(0), info.image.channels
    blobs = torch.randn(count, channels, height // 16 + 1, width // 16 + 1, generator=generator)
    grain = torch.randn(count, channels, height, width, generator=generator)
    noise = (2 * F.interpolate(blobs, (height, width)) + grain).permute(0, 2, 3, 1).numpy()
    pixels = noise * info.std + info.mean
    if info.image.dtype != "float32":
        pixels = pixels.clip(0, info.max_value)
    gaps = [*no_data_values(info), *[np.nan] * (info.image.dtype == "float32")]
    for row, value in enumerate(gaps[:height]):
        pixels[:, row, :4], pixels[:, row, 4:8, 0] = value, value
    return np.ascontiguousarray(pixels, info.image.dtype)


def _unexportable(model: nn.Module, cause: object) -> UserError:
    parts = f"{type(model.backbone).__name__} with {type(model.sem_seg_head).__name__}"
    return UserError(
        f"This model ({parts}) cannot be exported for any batch and size: {first_line(cause)}"
    )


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
