import pytest
import torch
from modeling_helpers import VARIANTS, make_batch, make_model, relative_error
from torch import nn

from unet.modeling.fast import network as inference_network
from unet.modeling.fast.network import InferenceNetwork, fold_batch_norm
from unet.modeling.segmentor import dense_logits


def stock_probabilities(model, images):
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.stack([out["sem_seg"] for out in model([{"image": i} for i in images])])


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_tuned_network_equals_the_stock_forward(variant, exact, device, monkeypatch):
    if exact:
        monkeypatch.setattr(inference_network, "fast_dtype", lambda _: torch.float32)
    model = make_model(device=device, **VARIANTS[variant]).eval()
    network = InferenceNetwork(model, fold=True if exact else None)
    for size in [(32, 64), (27, 41), (1, 3)]:
        images, _ = make_batch(*size, channels=len(model.pixel_mean), device=device)
        pixels = images.permute(0, 2, 3, 1).to(torch.uint8)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            logits = network(pixels)
        expected = stock_probabilities(model, images.floor())
        assert relative_error(logits.float().softmax(1), expected) < (1e-5 if exact else 1e-2)


@pytest.mark.parametrize(
    "variant", ["plain", "small", "residual bilinear", "3x3 head", "coarse head"]
)
def test_the_margin_makes_a_tile_exact(variant):
    model = make_model(**VARIANTS[variant]).eval().double()
    margin = InferenceNetwork(model, eager=True).margin
    images = make_batch(8, 2 * margin + 64, count=1)[0].double()
    whole = dense_logits(model, images)[..., 16 + margin : -16 - margin]
    tile = dense_logits(model, images[..., 16:-16])[..., margin:-margin]
    assert relative_error(tile, whole) < 1e-13


@pytest.mark.parametrize("variant", ["group norm", "encoder"])
def test_a_network_that_may_see_the_whole_image_has_no_margin(variant):
    assert InferenceNetwork(make_model(**VARIANTS[variant])).margin is None


def test_an_encoders_batch_norm_is_folded_too():
    model = make_model((4, 4, 4, 4), backbone={"ENCODER": "resnet18", "FREEZE_AT": 2}).eval()
    folded, (images, _) = fold_batch_norm(model).eval(), make_batch()
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    assert relative_error(dense_logits(folded, images), dense_logits(model, images)) < 1e-5


def test_folding_leaves_no_batch_norm_and_does_not_touch_the_model():
    model = make_model(**VARIANTS["3x3 head"])
    folded = fold_batch_norm(model)
    assert not any(isinstance(layer, nn.BatchNorm2d) for layer in folded.modules())
    assert not folded.sem_seg_head.aux
    assert model.training and model.sem_seg_head.aux and model.backbone.down[0].conv1.norm


def test_prediction_is_not_autotuned_and_training_still_is(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    model, seen = make_model(), []
    model.backbone.register_forward_hook(lambda *_: seen.append(torch.backends.cudnn.benchmark))
    InferenceNetwork(model)(torch.zeros(1, 8, 8, 3))
    assert seen == [False]
    assert torch.backends.cudnn.benchmark


def test_rocm_calls_no_cudnn_operator(monkeypatch):
    model = make_model().eval()
    network, images = InferenceNetwork(model), make_batch()[0]
    monkeypatch.setattr(torch.version, "hip", "6.4")
    monkeypatch.setattr(torch.backends.cudnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert relative_error(network(images.permute(0, 2, 3, 1)), dense_logits(model, images)) < 0.05
