import re

import numpy as np
import onnx
import pytest
import torch
from engine_helpers import Runs
from inference_helpers import TIMM, make_image, make_trained
from onnx import numpy_helper
from PIL import Image

from unet import Predictor
from unet.export import int8, quantizing
from unet.export.core import Core
from unet.inference.runtimes.onnx.sessions import RUNTIMES, Runtime
from unet_command import main


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    runs = Runs(tmp_path_factory.mktemp("int8"))
    runs.train(
        SOLVER__MAX_ITER=80,
        SOLVER__OPTIMIZER="AdamW",
        SOLVER__BASE_LR=0.02,
        MODEL__BACKBONE__UNET_CHANNELS=[6, 8, 10],
    )
    return runs.root / "out/model_final.pth", runs.data


def export(weights, data, output):
    return main(["export", str(weights), "--output", str(output), "--int8", str(data)])


def test_the_file_is_standard_int8_and_keeps_the_printed_score(trained, tmp_path, capsys):
    weights, data = trained
    assert export(weights, data, path := tmp_path / "m.onnx") == 0
    printed = re.findall(r"([\d.]+) mIoU +[\d.]+ ms", capsys.readouterr().out)
    original, quantized = map(float, printed)
    assert original > 70 and quantized >= original - 0.5

    images = [np.array(Image.open(file)) for file in sorted(data.glob("images/val/*"))]
    truth = np.stack([np.array(Image.open(file)) for file in sorted(data.glob("masks/val/*"))])
    labels = np.stack(list(map(Predictor(path), images)))
    ious = [
        ((labels == k) & (truth == k)).sum() / ((labels == k) | (truth == k)).sum()
        for k in range(3)
    ]
    assert 100 * np.mean(ious) == pytest.approx(quantized, abs=0.01)
    for name in RUNTIMES:
        alone = Runtime(name).open(path.read_bytes())(np.stack(images))[0]
        assert (alone == labels).mean() > 0.99

    onnx.checker.check_model(path, full_check=True)
    graph = onnx.load(path).graph
    stored = {weight.name: numpy_helper.to_array(weight) for weight in graph.initializer}
    assert {node.domain for node in graph.node} == {""}
    for node in (node for node in graph.node if node.op_type == "DequantizeLinear"):
        assert stored[node.input[2]].dtype == np.int8 and not stored[node.input[2]].any()
    kernels = [w for w in stored.values() if w.ndim == 4 and w.dtype == np.int8]
    assert len(kernels) >= 10 and max(abs(w).max() for w in kernels) <= 64


def test_a_grey_file_runs_on_its_own(runs):
    for path in runs.data.glob("images/*/*"):
        Image.open(path).convert("L").save(path)
    runs.train(SOLVER__MAX_ITER=40)
    assert export(runs.final(), runs.data, path := runs.root / "m.onnx") == 0
    image = np.array(Image.open(runs.data / "images/val/val0.png"))[:31, :39, None]
    alone = Runtime("openvino").open(path.read_bytes())(image[None])[0]
    assert (alone == Predictor(path)(image)).mean() > 0.97


def test_a_sensitive_layer_stays_in_float(trained, tmp_path, capsys):
    weights, data = trained
    saved = torch.load(weights, weights_only=True)
    # The same function, with one channel so large that rounding leaves nothing of the others
    loud = int(saved["model"]["backbone.merge.1.conv2.norm.bias"].argmax())
    for name in ("weight", "bias"):
        saved["model"][f"backbone.merge.1.conv2.norm.{name}"][loud] *= 1024
    saved["model"]["sem_seg_head.predictor.weight"][:, loud] /= 1024
    torch.save(saved, tmp_path / "loud.pth")
    assert export(tmp_path / "loud.pth", data, tmp_path / "m.onnx") == 0
    assert 1 <= int(re.findall(r"with (\d+) of", capsys.readouterr().out)[0]) <= 2
    graph = onnx.load(tmp_path / "m.onnx").graph
    classifier = [node for node in graph.node if node.op_type == "Conv"][-1]
    assert classifier.input[1] in {weight.name for weight in graph.initializer}


def test_nothing_is_written_if_too_much_is_lost(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(quantizing, "_scale", lambda limit: np.array(1e4, np.float32))
    assert int8.MOST_LOST == 0.5 and export(*trained, tmp_path / "m.onnx") == 1
    assert "nothing was written" in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_data_with_nothing_to_score_is_refused(trained, tmp_path, capsys):
    weights, data = trained
    assert export(weights, f"{data}:train", tmp_path / "m.onnx") == 1
    assert "validation images" in capsys.readouterr().err
    assert export(weights, "", tmp_path / "m.onnx") == 1


@pytest.mark.parametrize(
    "opts",
    [
        ["MODEL.BACKBONE.UNET_CHANNELS", [5, 8, 16, 21]],
        ["MODEL.BACKBONE.UNET_CHANNELS", [8, 8], "MODEL.SEM_SEG_HEAD.KERNEL_SIZE", 3],
        ["MODEL.BACKBONE.ACTIVATION", "ELU"],
        ["MODEL.BACKBONE.RESIDUAL", True],
        TIMM,
        [*TIMM, "MODEL.SEM_SEG_HEAD.IN_FEATURES", ["p0"]],
    ],
)
@torch.no_grad()
def test_shaping_for_integer_kernels_keeps_the_function(opts):
    _, model, _ = make_trained(opts)
    centred = torch.from_numpy(make_image(32, 48) - np.float32(110)).permute(2, 0, 1)[None]
    plain, shaped = (Core(model, for_int8)(centred) for for_int8 in (False, True))
    torch.testing.assert_close(shaped, plain, atol=1e-3, rtol=1e-3)


def test_rounding_keeps_each_kernels_sum():
    weight = np.random.default_rng(0).normal(size=(8, 5, 7, 7)).astype(np.float32)
    whole, scale = quantizing._rounded(weight, 0)
    errors = whole - weight / scale[:, None, None, None]
    assert abs(errors).max() <= 1 and abs(errors.sum((2, 3))).max() < 1.5
    assert abs(errors.sum((1, 2, 3))).max() <= 0.501
