"""Ways to get H,W labels from an H,W,C image in host memory, all with one checkpoint's weights."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unet import Predictor
from unet.checkpoint.trained import load_trained
from unet.export.export import export_onnx
from unet.hardware import keep_freed_memory
from unet.inference.runtimes.onnx.sessions import import_onnxruntime, import_openvino
from unet.modeling.segmentor import dense_logits

from .race import DEVICE, ON_GPU, autocast, isolated

Labeller = Callable[[np.ndarray], np.ndarray]


class _Plain(nn.Module):
    """The model as it was trained: N,H,W,C pixels to N,H,W labels."""

    def __init__(self, weights: Path, device: torch.device = DEVICE) -> None:
        super().__init__()
        self.model, self.info, _ = load_trained(weights, device=device)

    def forward(self, pixels: Tensor) -> Tensor:
        logits = dense_logits(self.model, pixels.permute(0, 3, 1, 2).float())
        return logits.max(1).indices.byte()  # On a CPU, several times faster than argmax


def product(model: Path) -> Labeller:
    keep_freed_memory()  # As a service is told to
    return Predictor(model)


def pytorch(weights: Path, compiled: bool = False) -> Labeller:
    """Mixed precision and channels_last: what a user of smp or MONAI does with a whole image."""
    plain = _Plain(weights).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    network = torch.compile(plain, disable=not compiled)

    @torch.no_grad()
    def labels(image: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(image)[None]
        with autocast():
            return network((pixels.pin_memory() if ON_GPU else pixels).to(DEVICE))[0].cpu().numpy()

    return labels


def monai(weights: Path) -> Labeller:
    from monai.inferers import sliding_window_inference

    model = load_trained(weights).model
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def labels(image: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(image)[None].to(DEVICE).permute(0, 3, 1, 2).float()
        with autocast():
            logits = sliding_window_inference(
                pixels, 1024, 4 if ON_GPU else 1, partial(dense_logits, model), overlap=0.25
            )
        return logits[0].max(0).indices.byte().cpu().numpy()

    return labels


def stock(weights: Path) -> Labeller:
    """What DefaultPredictor does at the native scale, and the best class on the device."""
    model = load_trained(weights).model

    @torch.no_grad()
    def labels(image: np.ndarray) -> np.ndarray:
        pixels = torch.as_tensor(image.astype("float32").transpose(2, 0, 1))
        return model([{"image": pixels}])[0]["sem_seg"].max(0).indices.byte().cpu().numpy()

    return labels


def onnx_runtime(path: Path) -> Labeller:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    dtype = session.get_inputs()[0].type.removeprefix("tensor(")[:-1].replace("float", "float32")
    return lambda image: session.run(None, {"image": image[None].astype(dtype, copy=False)})[0][0]


def openvino(path: Path) -> Labeller:
    """Compiled for each shape, and in bf16 where the CPU has that."""
    core = import_openvino().Core()

    @cache
    def request(shape: tuple[int, ...]) -> Any:
        model = core.read_model(path)
        model.reshape([1, *shape])
        return core.compile_model(model, "CPU").create_infer_request()

    return lambda image: request(image.shape).infer([image[None]], share_inputs=True)[0][0]


def plain_onnx(weights: Path) -> Path:
    """The model as `torch.onnx.export` writes it."""
    return _exported(_export_plain, weights, ".plain.onnx")


def product_onnx(weights: Path) -> Path:
    return _exported(export_onnx, weights, ".onnx")


def int8_onnx(weights: Path) -> Path:
    """Calibrated on the data that `cases.checkpoint` trained on, which lies beside it."""
    data = weights.with_name(weights.name.partition(".")[0])
    return _exported(partial(export_onnx, int8=str(data)), weights, ".int8.onnx")


def _exported(export: Callable[[Path, Path], object], weights: Path, suffix: str) -> Path:
    if not (path := weights.with_suffix(suffix)).exists():
        isolated(export, weights, path)
    return path


def _export_plain(weights: Path, path: Path) -> None:
    plain = _Plain(weights, torch.device("cpu")).eval()
    spec = plain.info.image
    # The older exporter, which leaves the size free, has no uint16.
    example = np.zeros((1, 99, 99, spec.channels), "uint8" if spec.dtype == "uint8" else "float32")
    torch.onnx.export(
        plain,
        (torch.from_numpy(example),),
        path,
        input_names=["image"],
        dynamic_axes={"image": [1, 2]},
        dynamo=False,
    )


def builders(weights: Path, names: list[str]) -> dict[str, Callable[[], Labeller]]:
    """Those of `names` that suit this device, each to be built in its own process."""
    ways: dict[str, Callable[[], Labeller]] = {
        "unet": partial(product, weights),
        "PyTorch": partial(pytorch, weights),
        "compiled": partial(pytorch, weights, compiled=True),
        "MONAI": partial(monai, weights),
        "stock": partial(stock, weights),
    }
    for name, runtime in (("ONNX Runtime", onnx_runtime), ("OpenVINO", openvino)):
        if name in names and not ON_GPU:
            ways[name] = partial(runtime, plain_onnx(weights))
    return {name: ways[name] for name in names if name in ways}
