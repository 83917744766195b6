import re
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
from conftest import ROOT
from inference_helpers import TIMM, make_image, make_info, save_trained
from PIL import Image

from unet import Predictor, export_onnx
from unet.errors import UserError

SIZE = 150, 171
VIT = ["MODEL.BACKBONE.TRANSFORMER", "test_vit", "MODEL.BACKBONE.TRANSFORMER_BLOCKS", 1]
VIT += ["MODEL.BACKBONE.UNET_CHANNELS", [4, 4, 8]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fixed")
    weights = save_trained(folder / "model.pth", [*TIMM, "INPUT.SCALE_FACTOR", 0.6667])
    export_onnx(weights, folder / "model.onnx", size=SIZE)
    return folder


@pytest.mark.parametrize(
    ("opts", "info"),
    [
        (VIT, replace(make_info(bgr=True), no_data=0.0)),
        (["INPUT.LETTERBOX", (40, 56), "TEST.AUG.ENABLED", True], make_info(1, "float32")),
    ],
    ids=["transformer, BGR, no-data", "letterbox, flips, float"],
)
def test_opencv_gives_our_labels(opts, info, tmp_path):
    weights = save_trained(tmp_path / "m.pth", opts, info)
    export_onnx(weights, tmp_path / "m.onnx", size=SIZE)
    image = make_image(*SIZE, info.image.channels, info.image.dtype)
    image[5:30, 9:40] = 0 if image.dtype == np.uint8 else -9999
    network = cv2.dnn.readNetFromONNX(str(tmp_path / "m.onnx"))
    network.setInput(image[None].astype(np.float32))
    expected = Predictor(weights, device="cpu")(image)
    assert len(np.unique(expected)) > 2 and expected[9, 9] == 255
    assert (network.forward("labels")[0] == expected).mean() > 0.999


def test_the_predictor_takes_that_size_and_names_it_for_others(folder):
    fixed, image = Predictor(folder / "model.onnx", ["SOLVER.EAGER", True]), make_image(*SIZE)
    assert (fixed(image) == Predictor(folder / "model.pth", device="cpu")(image)).mean() > 0.999
    for size in ((100, 171), (149, 160), (300, 342)):
        with pytest.raises(UserError, match="--size 150 171"):
            fixed(make_image(*size))


def test_a_size_must_be_positive(folder):
    with pytest.raises(UserError, match="--size"):
        export_onnx(folder / "model.pth", folder / "other.onnx", size=(0, 5))


@pytest.mark.skipif(not shutil.which("c++"), reason="no C++ compiler")
def test_the_documented_cpp_example_compiles_and_runs(folder, tmp_path):
    (source,) = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)
    (tmp_path / "segment.cpp").write_text(source)
    Image.fromarray(image := make_image(*SIZE)).save(tmp_path / "part.png")
    flags = [
        f"-I{sys.prefix}/include/opencv4",
        f"-L{sys.prefix}/lib",
        f"-Wl,-rpath,{sys.prefix}/lib",
    ]
    flags += [f"-lopencv_{name}" for name in ("core", "dnn", "imgcodecs", "imgproc")]
    subprocess.run(["c++", "segment.cpp", "-o", "segment", *flags], cwd=tmp_path, check=True)
    words = ["./segment", folder / "model.onnx", "part.png", "labels.png"]
    subprocess.run(words, cwd=tmp_path, check=True)
    expected = Predictor(folder / "model.pth", device="cpu")(image)
    assert (np.array(Image.open(tmp_path / "labels.png")) == expected).mean() > 0.999
