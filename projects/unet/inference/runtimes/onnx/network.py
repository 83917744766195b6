"""The network of an exported file, for the same segmenter that runs checkpoints."""

import copy
import math
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ....errors import UserError
from ....hardware import available_memory
from ....metadata.overrides import as_pairs, flatten, set_value, typed_value
from ....metadata.settings import segmenter_options
from ...arrays import best_class, resize
from ...network import Network
from ...scores import enlarged_labels
from ...segmenter import NetworkSegmenter
from ...tiling import join_bands
from .model_file import ModelFile, read_model_file
from .sessions import Runtime, Session

_CACHED_PIXELS = 1 << 16
_GPU_BYTES = 4 << 30  # Neither runtime says what is free there.


class OnnxNetwork(Network):
    def __init__(self, file: ModelFile, runtime: Runtime) -> None:
        self.runtime, self.device, self.on_cpu = runtime, runtime.device, runtime.device == "cpu"
        self.memory = available_memory() if self.on_cpu else min(available_memory(), _GPU_BYTES)
        self.num_classes, self._shape = file.info.num_classes, file.shape
        self.stride, self.margin = file.shape.stride, file.shape.margin
        # OpenVINO reuses its buffers, and so needs under half of ONNX Runtime's memory.
        value_bytes = 4 if runtime.name != "openvino" else 1 if file.shape.int8 else 2
        self.bytes_per_pixel = file.shape.values_per_pixel * value_bytes
        centre = np.array(file.shape.centre)
        self._takes_bytes = not runtime.fp32 and bool(((centre >= 0) & (centre <= 255)).all())
        self._file, self._sessions = file, dict[str, Future[Session]]()

    def prepare(self, dtype: DTypeLike) -> Future[Session]:
        """Begin to compile for such pixels, beside whatever the caller does next."""
        if (kind := self._input_dtype(dtype)) not in self._sessions:
            pool = ThreadPoolExecutor(1)
            self._sessions[kind] = pool.submit(self.runtime.open, self._file.network(kind))
            pool.shutdown(wait=False)
        return self._sessions[kind]

    def logits(self, pixels: np.ndarray) -> tuple[np.ndarray, Any]:
        coarse, check = self._coarse_logits(pixels)
        factor, (height, width) = self._shape.output_stride, pixels.shape[1:3]
        if factor == 1:
            return coarse.copy(), check
        logits = resize(coarse, (coarse.shape[2] * factor, coarse.shape[3] * factor))
        return logits[..., :height, :width], check

    def labels(self, pixels: np.ndarray, dtype: str) -> tuple[np.ndarray, Any]:
        coarse, check = self._coarse_logits(pixels)
        factor, (height, width) = self._shape.output_stride, pixels.shape[1:3]
        if factor == 1:
            return join_bands((best_class(x, dtype) for x in _in_cache(coarse)), height), check
        return np.stack([enlarged_labels(x, factor, dtype)[:height, :width] for x in coarse]), check

    def _input_dtype(self, dtype: DTypeLike) -> str:
        """Bytes cannot hold the padding exactly, but as well as bf16 does."""
        return "uint8" if dtype == np.dtype(np.uint8) and self._takes_bytes else "float32"

    def _coarse_logits(self, pixels: np.ndarray) -> tuple[np.ndarray, float]:
        shape, (height, width) = self._shape, pixels.shape[1:3]
        dtype = self._input_dtype(pixels.dtype)
        padded = shape.padded(pixels.astype(dtype, copy=False))
        if shape.size and padded.shape[:3] != (1, *(shape.network_size or ())):
            raise UserError(
                f"The model was exported with --size {shape.size[0]} {shape.size[1]}, and takes "
                "only such images, whole and at their own scale. Export it without --size."
            )
        try:
            (logits,) = self.prepare(dtype).result()(padded)
        except Exception as error:  # The runtimes' errors share no base class.
            raise UserError(self.runtime.failure(error)) from error
        rows, columns = (-(-side // shape.output_stride) for side in (height, width))
        logits = logits[..., :rows, :columns]
        return logits, float(logits[:, 0].sum())  # A NaN feature spoils every class.


def _in_cache(logits: np.ndarray) -> list[np.ndarray]:
    """N,K,H,W in bands whose planes stay in the cache."""
    bands = math.ceil(logits[:, 0].size / _CACHED_PIXELS)
    return np.array_split(logits, min(bands, logits.shape[2]), axis=2)


def load_segmenter(path: Path, opts: Sequence[Any], device: Any) -> NetworkSegmenter:
    return segmenter_of(read_model_file(path), opts, device)


def segmenter_of(file: ModelFile, opts: Sequence[Any] = (), device: Any = None) -> NetworkSegmenter:
    cfg = copy.deepcopy(file.config)
    cfg |= {"MODEL": {"DEVICE": str(device or ""), "RUNTIME": ""}, "SOLVER": {"EAGER": False}}
    known = flatten(cfg)
    for key, value in as_pairs(opts).items():
        if key not in known:
            raise UserError(f"An ONNX file has no setting {key}. It has {', '.join(known)}.")
        set_value(cfg, key, typed_value(key, value, known[key], "the overrides"))
    runtime = Runtime.choose(
        cfg["MODEL"]["RUNTIME"], cfg["MODEL"]["DEVICE"], cfg["SOLVER"]["EAGER"]
    )
    network = OnnxNetwork(file, runtime)
    segmenter = NetworkSegmenter(network, file.info, **segmenter_options(cfg))
    network.prepare(file.info.image.dtype if segmenter.views()[0].is_identity else "float32")
    return segmenter
