import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import tifffile
import torch
from inference_helpers import make_image, make_info, read_table, save_trained
from PIL import Image
from torch.nn import functional as F

from unet import Predictor, export_onnx
from unet.errors import UserError
from unet.inference import files, predict_files, segmenter, tiled_network
from unet.inference.runtimes.onnx import sessions
from unet.inference.scores import enlarged_labels
from unet_command import main

OPTS = ["MODEL.BACKBONE.UNET_CHANNELS", [4, 6, 8], "MODEL.SEM_SEG_HEAD.IN_FEATURES", ["p1"]]
EXACT = ["SOLVER.EAGER", True]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    info = replace(make_info(bgr=True), label_values=[10, 20, 30], no_data=0.0, pixel_size=0.5)
    weights = save_trained(folder / "model.pth", OPTS, replace(info, trained_on=["/secret/data"]))
    export_onnx(weights, folder / "model.onnx")
    return weights, folder / "model.onnx"


@pytest.mark.parametrize("runtime", sessions.RUNTIMES)
@pytest.mark.parametrize(
    "opts",
    [
        [],
        ["INPUT.SCALE_FACTOR", "0.6667"],
        ["INPUT.SCALE_FACTOR", "0.5", "TEST.AUG.ENABLED", "true"],
        ["INPUT.SCALE_FACTOR", 1.5, "TEST.MODE", "whole"],
        ["INPUT.MIN_SIZE_TEST", 40],
        ["INPUT.LETTERBOX", "(48, 100)"],
        ["TEST.MODE", "slide", "TEST.CROP_SIZE", "(32, 48)", "TEST.STRIDE", "(24, 30)"],
        ["TEST.AUG.ENABLED", True, "TEST.AUG.SCALES", (0.75, 1.25)],
    ],
)
def test_the_file_answers_as_its_checkpoint(models, runtime, opts, monkeypatch):
    monkeypatch.setattr(tiled_network.TiledNetwork, "_default_tile_pixels", lambda self: 9000)
    original = Predictor(models[0], opts, "cpu")
    exported = Predictor(models[1], [*opts, *EXACT, "MODEL.RUNTIME", runtime], "cpu")
    for size in ((131, 203), (1, 1), (3, 90)):
        image = make_image(*size)
        image[40:60, 30:50] = 0
        expected = original.probabilities(image)
        np.testing.assert_allclose(exported.probabilities(image), expected, atol=3e-4)
        assert (exported(image) == original(image)).mean() > 0.999
        assert exported(image).dtype == np.uint8


def test_the_default_precision_follows_fp32_from_many_threads(models):
    exported, images = Predictor(models[1]), [make_image(70 + k, 91, seed=k) for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(exported.probabilities, images))
    original = Predictor(models[0], device="cpu")
    for image, result in zip(images, results, strict=True):
        assert abs(result - original.probabilities(image)).mean() < 0.01


def test_a_narrow_band_of_16_bits_survives_bf16(tmp_path):
    info = replace(make_info(1, "uint16"), mean=[40_050.0], std=[20.0], max_value=65535.0)
    export_onnx(save_trained(tmp_path / "m.pth", info=info), tmp_path / "m.onnx", True)
    image = make_image(64, 80, 1, "uint16") // 40 + 40_000
    expected = Predictor(tmp_path / "m.onnx", EXACT).logits(image)
    alone = sessions.Runtime("openvino").open((tmp_path / "m.onnx").read_bytes())
    spread = expected.std((1, 2)).mean()
    assert abs(Predictor(tmp_path / "m.onnx").logits(image) - expected).mean() < spread
    assert (alone(image[None].astype(np.float32))[0] == expected.argmax(0)).mean() > 0.95


def test_files_tables_and_streams_are_those_of_the_checkpoint(models, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "STREAM_PIXELS", 50_000)
    monkeypatch.setattr(segmenter, "_BAND_BYTES", 100_000)
    (folder := tmp_path / "in").mkdir()
    image = make_image(401, 233)
    image[90:130, 20:70] = 0
    Image.fromarray(image[:150]).save(folder / "a.png")
    coarser = [(33550, "d", 3, (0.75, 0.75, 0.0)), (34735, "H", 8, (1, 1, 0, 1, 3076, 0, 1, 9001))]
    tifffile.imwrite(folder / "b.tif", image, tile=(32, 32), extratags=coarser)
    for path in models:
        predictor = Predictor(path, EXACT, "cpu")
        assert predict_files(predictor, [folder], tmp_path / path.name) == (2, [])
    first, second = (tmp_path / path.name for path in models)
    for read, name in ((Image.open, "a.png"), (tifffile.imread, "b.tif")):
        expected, mask = (np.array(read(root / "masks" / name)) for root in (first, second))
        assert (mask == expected).mean() > 0.9995 and set(mask.ravel()) == {10, 20, 30, 255}
    rows = zip(read_table(first / "areas.csv"), read_table(second / "areas.csv"), strict=True)
    assert all(abs(int(a["pixels"]) - int(b["pixels"])) < 20 for a, b in rows)
    assert len(list(second.glob("overlays/*.jpg"))) == 2


GUARDED = """
import os, sys

def guard(event, args):
    if event.startswith("socket.") and event != "socket.gethostname":
        os._exit(3)
    if event == "import" and args[0] == "onnxruntime" and not os.getenv("ORT_DISABLE_TELEMETRY"):
        os._exit(4)

sys.addaudithook(guard)
from unet_command import main
status = main(sys.argv[2:])
assert not (found := set(sys.argv[1].split()) & set(sys.modules)), found
sys.exit(status)
"""


def run_guarded(unwanted, *words):
    """With Python's sockets blocked, and the runtimes' own telemetry checked to be off."""
    env = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    unwanted += " openvino_telemetry openvino.tools.ovc"
    command = [sys.executable, "-c", GUARDED, unwanted, *map(str, words)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("runtime", sessions.RUNTIMES)
def test_predicting_needs_no_pytorch_and_no_network(models, runtime, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", make_image(40, 50), compression="zlib")
    words = ["predict", models[1], tmp_path / "a.tif", "--output", tmp_path / "out"]
    unwanted = "torch detectron2 onnx scipy numba yaml unet.data unet.config"
    run_guarded(unwanted, *words, "--opts", "MODEL.RUNTIME", runtime)
    assert (tmp_path / "out/masks/a.png").exists()


def test_exporting_sends_no_telemetry(models, tmp_path):
    run_guarded("", "export", models[0], "--output", tmp_path / "m.onnx")
    assert b"/secret/data" not in (tmp_path / "m.onnx").read_bytes()


def test_a_checkpoint_without_pytorch_gets_a_short_message(models, tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None; from unet_command import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "predict", models[0], tmp_path, "--output", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("Error: torch is not installed")


def test_a_runtimes_failure_is_named(models, monkeypatch):
    def fail(self, content):
        raise RuntimeError("in core.cpp:\nno such kernel")

    monkeypatch.setattr(sessions.Runtime, "open", fail)
    with pytest.raises(UserError, match="on cpu failed: .* no such kernel"):
        Predictor(models[1], device="cpu")(make_image(9, 9))


def _changed(content, **metadata):
    model = onnx.load_from_string(content)
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "damaged, or was not written"),
        (lambda content: content[: len(content) // 3], "damaged, or was not written"),
        (lambda content: content[:-9], "damaged, or was changed"),
        (lambda content: content[:900] + b"\xff\xfe" + content[902:], "damaged, or was changed"),
        (_changed, "not written by `unet export`"),
        (lambda content: _changed(content, class_names="[]", class_colors="[]"), "Export it again"),
    ],
)
def test_a_bad_file_gets_a_short_message(models, spoil, message, tmp_path, capsys):
    (path := tmp_path / "bad.ONNX").write_bytes(spoil(models[1].read_bytes()))
    assert main(["predict", str(path), str(tmp_path), "--output", str(tmp_path / "out")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert str(path) in line and message in line


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["SOLVER.BASE_LR", 1], "no setting SOLVER.BASE_LR"),
        (["TEST.CROP_SIZE", "big"], "TEST.CROP_SIZE"),
        (["MODEL.RUNTIME", "tensorrt"], "openvino or onnxruntime"),
        (["MODEL.DEVICE", "tpu"], "MODEL.DEVICE tpu"),
        (["MODEL.DEVICE", "gpu:7"], "MODEL.DEVICE gpu:7"),
    ],
)
def test_bad_settings_are_named(models, opts, message):
    with pytest.raises(UserError, match=message):
        Predictor(models[1], opts)


@pytest.mark.parametrize(("kind", "device"), [("DISCRETE", "gpu"), ("INTEGRATED", "cpu")])
def test_openvino_is_preferred_and_takes_a_discrete_gpu(kind, device, monkeypatch):
    core = SimpleNamespace(get_property=lambda *_: SimpleNamespace(name=kind))
    monkeypatch.setattr(sessions, "_core", lambda: core)
    monkeypatch.setattr(sessions, "_cuda_works", lambda providers: False)
    assert sessions.Runtime.choose() == sessions.Runtime("openvino", device)
    monkeypatch.setattr(sessions, "installed_runtimes", lambda: ["onnxruntime"])
    assert sessions.Runtime.choose() == sessions.Runtime("onnxruntime", "cpu")


@pytest.mark.parametrize("factor", [2, 4, 8])
@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 17, 9), (300, 6, 40)])
def test_enlarged_labels_are_those_of_enlarged_logits(shape, factor):
    logits = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    logits[-1, : shape[1] // 2] += 9
    enlarged = F.interpolate(torch.from_numpy(logits)[None], scale_factor=factor, mode="bilinear")
    assert (enlarged_labels(logits, factor, "int16") == enlarged[0].argmax(0).numpy()).all()
