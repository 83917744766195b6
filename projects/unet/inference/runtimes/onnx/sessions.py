"""OpenVINO and ONNX Runtime behind one call, each with its telemetry off."""

import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import UserError
from ....hardware import core_count

Session = Callable[[np.ndarray], list[np.ndarray]]
"""A model's one input to its outputs, which are valid until the same thread's next call."""

RUNTIMES = ("openvino", "onnxruntime")  # On a CPU, the faster first
# Its bindings can deadlock when two threads first call at once. One call fills the cores.
_OPENVINO_CALL = threading.Lock()


def import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its builds on PyPI read this once, as they load.
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # For older ones on Windows
    return onnxruntime


def import_openvino() -> Any:
    """Without its converter, whose import sends telemetry. OpenVINO allows for its absence."""
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if not sys.modules.get(converter):
            sys.modules.pop(converter, None)
    return openvino


def installed_runtimes() -> list[str]:
    return [name for name in RUNTIMES if importlib.util.find_spec(name)]


@dataclass(frozen=True)
class Runtime:
    """`device` is "cpu"; "cuda" or "cuda:N" in ONNX Runtime; or "gpu" or "gpu:N" in OpenVINO."""

    name: str
    device: str = "cpu"
    fp32: bool = False

    @classmethod
    def choose(cls, name: str = "", device: str = "", fp32: bool = False) -> "Runtime":
        """The fastest that is installed, among those of this name and device."""
        names = [found for found in installed_runtimes() if name in ("", found)]
        if not names:
            wanted = [name] if name in RUNTIMES else RUNTIMES
            raise UserError(f"An ONNX file needs {' or '.join(wanted)}, installed and so named.")
        kinds = {"cuda": "onnxruntime", "gpu": "openvino", "cpu": names[0]}
        for wanted_device in ["cpu" if device == "cpu:0" else device] if device else kinds:
            runtime = cls(kinds.get(wanted_device.partition(":")[0], ""), wanted_device, fp32)
            if runtime.name in names and runtime._has_device(named=bool(device)):
                return runtime
        raise UserError(
            f"MODEL.DEVICE {device} is not there for {' or '.join(names)}. Choose cpu; cuda with "
            "onnxruntime-gpu; or gpu, an Intel one, with openvino."
        )

    def __str__(self) -> str:
        return f"{'OpenVINO' if self.name == 'openvino' else 'ONNX Runtime'} on {self.device}"

    def failure(self, error: Exception) -> str:
        """A short message. OpenVINO names the cause last."""
        return f"{self} failed: {' '.join(str(error).split())[-300:]}"

    def open(self, content: bytes) -> Session:
        return self._openvino(content) if self.name == "openvino" else self._onnxruntime(content)

    def _has_device(self, named: bool) -> bool:
        if self.device == "cpu":
            return True
        if self.device.startswith("cpu"):
            return False
        if self.name == "onnxruntime":  # Looking for the library spares the import.
            package: Any = importlib.util.find_spec(self.name)
            built = any(Path(package.origin).parent.glob("capi/*providers_cuda*"))
            return built and _cuda_works(self._providers())
        try:
            kind = _core().get_property(self._openvino_device(), "DEVICE_TYPE")
        except RuntimeError:
            return False
        return named or kind.name == "DISCRETE"  # An integrated one may be slower than its CPU.

    def _openvino_device(self) -> str:
        return self.device.upper().replace(":", ".")

    def _openvino(self, content: bytes) -> Session:
        settings: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY"}
        if self.device == "cpu":  # Unpinned, as the threads that read and write share the cores
            settings |= {"INFERENCE_NUM_THREADS": core_count(), "ENABLE_CPU_PINNING": False}
        if self.fp32 or self.device != "cpu":  # A model trained in bf16 may overflow fp16.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        model = _core().compile_model(
            _core().read_model(content), self._openvino_device(), settings
        )
        own = threading.local()

        def run(values: np.ndarray) -> list[np.ndarray]:
            with _OPENVINO_CALL:
                if not hasattr(own, "request"):
                    own.request = model.create_infer_request()
                results = own.request.infer([values], share_inputs=True, share_outputs=True)
                return list(results.values())

        return run

    def _providers(self) -> list[Any]:
        if self.device == "cpu":
            return ["CPUExecutionProvider"]
        # Or cuDNN would time each new size.
        options = {"cudnn_conv_algo_search": "HEURISTIC", "device_id": self.device[5:] or "0"}
        return [("CUDAExecutionProvider", options), "CPUExecutionProvider"]

    def _onnxruntime(self, content: bytes) -> Session:
        session = _inference_session(content, self._providers())
        name = session.get_inputs()[0].name
        return lambda values: session.run(None, {name: values})


@functools.cache
def _core() -> Any:
    return import_openvino().Core()


def _inference_session(content: bytes, providers: list[Any]) -> Any:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its errors come as exceptions too.
    options.intra_op_num_threads = core_count()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(content, options, providers)


def _cuda_works(providers: list[Any]) -> bool:
    """With no GPU or no cuDNN, ONNX Runtime moves to the CPU, where OpenVINO is faster."""
    example = import_onnxruntime().__file__.replace("__init__.py", "datasets/sigmoid.onnx")
    session = _inference_session(Path(example).read_bytes(), providers)
    return session.get_providers()[0] == "CUDAExecutionProvider"
