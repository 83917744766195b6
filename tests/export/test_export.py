import json
import re
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT
from inference_helpers import NAMES, TIMM, make_image, make_info, make_trained, save_trained
from PIL import Image

from unet.errors import UserError
from unet.export import export
from unet.inference import Predictor, Segmenter
from unet_command import main

SHAPES = [(1, 37, 53), (3, 64, 32), (1, 1, 1), (2, 2, 301)]
TENSORRT = set(
    """Abs Add And ArgMax Cast Clip Concat Conv ConvTranspose Div Equal Erf Expand Gather
    GlobalAveragePool Greater Identity LayerNormalization Less Log MatMul Max MaxPool Min Mod Mul
    Neg Not Or Pad Pow Range Reciprocal ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize
    Shape Sign Slice Softmax Split Squeeze Sub Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
AUX = ["MODEL.SEM_SEG_HEAD.AUX_FEATURES", ["p1"]]
DEEPLAB = {"NAME": "DeepLabV3PlusHead", "IN_FEATURES": ["p1"], "COMMON_STRIDE": 2, "NORM": "BN"}
DEEPLAB |= {"PROJECT_CHANNELS": [], "ASPP_CHANNELS": 4, "CONVS_DIM": 4}


def head(settings):
    return [x for key, value in settings.items() for x in (f"MODEL.SEM_SEG_HEAD.{key}", value)]


def run_export(weights, output, *flags):
    return main(["export", str(weights), "--output", str(output), *flags])


def as_input(images):
    return images if images.dtype == np.uint8 else images.astype(np.float32)


def assert_portable(path):
    """TensorRT 10's operators, types and restrictions, from the docs of its ONNX parser."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    assert {node.op_type for node in graph.node} <= TENSORRT
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.input)}
    assert not {onnx.TensorProto.INT16, onnx.TensorProto.UINT16} & set(types.values())
    assert [name for name, kind in types.items() if kind == onnx.TensorProto.UINT8] in (
        [],
        ["image"],
    )
    for node in graph.node:
        settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        assert not settings.get("antialias") and settings.get("mode") != b"cubic"
        if node.output == ["labels"]:
            assert types[node.input[0]] == onnx.TensorProto.FLOAT


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    info = replace(make_info(), label_values=[10, 20, 30], pixel_size=0.5, exif=False)
    assert run_export(save_trained(folder / "model.pth", AUX, info), folder / "model.onnx") == 0
    return folder


def test_one_file_from_pixels_to_labels(folder):
    assert sorted(file.name for file in folder.iterdir()) == ["model.onnx", "model.pth"]
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    predictor = Predictor(folder / "model.pth", device="cpu")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    keys = "class_names", "label_values", "no_data_label", "pixel_size", "exif"
    assert [metadata[key] for key in keys] == [NAMES, [10, 20, 30], 255, 0.5, False]
    for count, *size in SHAPES:
        images = np.stack([make_image(*size, seed=seed) for seed in range(count)])
        (labels,) = session.run(None, {"image": images})
        assert labels.dtype == np.uint8
        assert (labels == [predictor(image) for image in images]).mean() > 0.999


def test_the_graph_holds_only_what_labels_need(folder):
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    operations = [node.op_type for node in onnx.load(folder / "model.onnx").graph.node]
    assert operations.count("Conv") == 7
    assert not {"BatchNormalization", "Softmax"} & set(operations)
    assert str(ROOT).encode() not in (folder / "model.onnx").read_bytes()


def test_the_documented_example_runs(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").symlink_to(folder / "model.onnx")
    Image.fromarray(make_image(30, 41)).save("part.jpg")
    example, names = (
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[0],
        {},
    )
    exec(example, names)
    expected = Predictor(folder / "model.pth", device="cpu")("part.jpg")
    assert (names["labels"] == expected).mean() > 0.99


@pytest.mark.parametrize(
    ("opts", "info"),
    [
        (["INPUT.MIN_SIZE_TRAIN", (24, 48), "INPUT.MAX_SIZE_TRAIN", 60], make_info(bgr=True)),
        (["INPUT.LETTERBOX", (40, 56), *head(DEEPLAB)], make_info(1, "uint16")),
        (
            ["INPUT.LETTERBOX", (32, 32), "TEST.AUG.ENABLED", True, "TEST.AUG.SCALES", (0.75, 1)],
            make_info(5, "float32"),
        ),
        (["INPUT.SCALE_FACTOR", 0.6667], replace(make_info(bgr=True), no_data=0.0)),
    ],
    ids=["resize, BGR", "letterbox, 16 bits, DeepLab", "augmentation, float", "factor"],
)
def test_probabilities_are_the_predictors(opts, info, tmp_path):
    weights = save_trained(tmp_path / "m.pth", opts, info)
    assert run_export(weights, tmp_path / "new/m.onnx", "--probabilities") == 0
    session = onnxruntime.InferenceSession(tmp_path / "new/m.onnx")
    assert_portable(tmp_path / "new/m.onnx")
    predictor, spec = Predictor(weights, device="cpu"), info.image
    exported = Predictor(tmp_path / "new/m.onnx", ["SOLVER.EAGER", True])
    for count, *size in SHAPES:
        images = np.stack([make_image(*size, spec.channels, spec.dtype, i) for i in range(count)])
        images[:, 3:9, 2:7] = 0
        images[:, 9:12, :5, 0] = 0
        if spec.dtype == "float32":
            images[:, 20:, 9:10, 1], images[:, 20:, 11:12] = np.nan, -9999
        labels, probabilities = session.run(None, {"image": as_input(images)})
        expected = np.stack([predictor.probabilities(image) for image in images])
        np.testing.assert_allclose(probabilities, expected, atol=2e-4)
        np.testing.assert_allclose(exported.probabilities(images[0]), expected[0], atol=2e-4)
        assert (
            labels == np.where(np.isnan(expected[:, 0]), 255, expected.argmax(1))
        ).mean() > 0.999


def test_a_timm_encoder_exports_without_norms_or_auxiliary_heads(tmp_path):
    weights = save_trained(tmp_path / "m.pth", TIMM)
    assert run_export(weights, tmp_path / "m.onnx") == 0
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert "BatchNormalization" not in {node.op_type for node in graph.node}
    kernels = [tensor.dims for tensor in graph.initializer if len(tensor.dims) == 4]
    assert [dims[0] for dims in kernels].count(len(NAMES)) == 1
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    predictor = Predictor(weights, device="cpu")
    for count, *size in SHAPES:
        images = np.stack([make_image(*size, seed=seed) for seed in range(count)])
        (labels,) = session.run(None, {"image": images})
        assert (labels == [predictor(image) for image in images]).mean() > 0.999


def test_a_transformer_exports_for_any_count_of_windows(tmp_path):
    opts = ["MODEL.BACKBONE.TRANSFORMER", "test_vit", "MODEL.BACKBONE.TRANSFORMER_BLOCKS", 1]
    opts += ["MODEL.BACKBONE.UNET_CHANNELS", [4, 4, 8], "INPUT.SCALE_FACTOR", 0.75]
    weights = save_trained(tmp_path / "m.pth", opts, make_info(5, "uint16"))
    assert run_export(weights, tmp_path / "m.onnx", "--probabilities") == 0
    assert_portable(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    predictor = Predictor(weights, device="cpu")
    for count, *size in [*SHAPES, (2, 171, 333), (1, 500, 170)]:
        images = np.stack([make_image(*size, 5, "uint16", seed) for seed in range(count)])
        expected = np.stack([predictor.probabilities(image) for image in images])
        np.testing.assert_allclose(
            session.run(None, {"image": as_input(images)})[1], expected, atol=2e-4
        )


def test_the_check_sees_other_weights(folder):
    _, model, info = make_trained(AUX)
    model.sem_seg_head.predictor.bias.data[0] += 0.2
    with pytest.raises(UserError, match="differs from the checkpoint"):
        export.check_onnx((folder / "model.onnx").read_bytes(), Segmenter(model, info, eager=True))


@pytest.fixture(scope="module")
def traced():
    _, model, info = make_trained(AUX)
    return export._trace(model, Segmenter(model, info, eager=True), 0, for_int8=False)


def test_a_failed_check_keeps_the_old_file(folder, traced, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(export, "_trace", lambda *_, **__: traced)
    other = save_trained(tmp_path / "other.pth", ["MODEL.BACKBONE.ACTIVATION", "ELU"])
    (tmp_path / "old.onnx").write_bytes(old := (folder / "model.onnx").read_bytes())
    assert run_export(other, tmp_path / "old.onnx") == 1
    assert "differs" in capsys.readouterr().err
    assert (tmp_path / "old.onnx").read_bytes() == old


def test_pointrend_is_refused(tmp_path, capsys):
    opts = head({"NAME": "PointRendSemSegHead", "IN_FEATURES": ["p1"]})
    opts += ["MODEL.POINT_HEAD.COARSE_SEM_SEG_HEAD_NAME", "UnetSemSegHead"]
    opts += ["MODEL.POINT_HEAD.IN_FEATURES", ["p0"], "MODEL.POINT_HEAD.NUM_CLASSES", 3]
    assert run_export(save_trained(tmp_path / "m.pth", opts), tmp_path / "m.onnx") == 1
    assert "cannot be exported" in capsys.readouterr().err


def test_the_checkpoint_is_not_overwritten(folder, capsys):
    assert run_export(folder / "model.pth", folder / "model.pth") == 1
    assert "*.onnx" in capsys.readouterr().err


def test_only_an_unchanged_export_is_replaced(folder, traced, tmp_path, monkeypatch, capsys):
    graph, path = onnx.load(folder / "model.onnx"), tmp_path / "m.onnx"
    monkeypatch.setattr(export, "_trace", lambda *_, **__: traced)
    assert [run_export(folder / "model.pth", path) for _ in range(2)] == [0, 0]
    graph.doc_string = "Tuned by hand"
    for content in (graph.SerializeToString(), b"another model"):
        path.write_bytes(content)
        assert run_export(folder / "model.pth", path) == 1
        assert "Delete it" in capsys.readouterr().err and path.read_bytes() == content
    onnx.helper.set_model_props(graph, {"class_names": "[]", "class_colors": "[]"})
    onnx.save(graph, path)
    assert run_export(folder / "model.pth", path) == 0
    assert onnx.load(tmp_path / "m.old.onnx") == graph
