"""Subclasses keep the fast path where it still computes what they do."""

import pytest
import torch
from detectron2.modeling import SEM_SEG_HEADS_REGISTRY
from modeling_helpers import as_dicts, make_batch, make_model
from torch import nn

from unet import UnetBackbone, UnetSemSegHead
from unet.engine.step.losses import BatchLosses
from unet.modeling.fast.network import InferenceNetwork
from unet.modeling.fast.training import fast_for_training
from unet.modeling.segmentor import is_unet


@SEM_SEG_HEADS_REGISTRY.register()
class DoubledLossHead(UnetSemSegHead):
    def losses(self, logits, targets):
        return {name: 2 * loss for name, loss in super().losses(logits, targets).items()}


@SEM_SEG_HEADS_REGISTRY.register()
class FeatureLossHead(UnetSemSegHead):
    def forward(self, features, targets=None):
        result, losses = super().forward(features, targets)
        return result, losses | {"loss_features": features["p0"].square().mean()}


class NamedBackbone(UnetBackbone):
    title = "mine"


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize("head", ["DoubledLossHead", "FeatureLossHead"])
def test_one_that_changes_no_layer_keeps_it_and_its_own_losses(head, fold):
    model = make_model(head={"NAME": head})
    model.backbone.__class__ = NamedBackbone
    assert is_unet(model) and model.backbone.any_size
    assert InferenceNetwork(model).margin == InferenceNetwork(make_model()).margin is not None
    batch = make_batch()
    losses, _ = BatchLosses(fast_for_training(model, fold), torch.float32)(batch)
    torch.testing.assert_close(losses, model(as_dicts(*batch)), atol=1e-4, rtol=1e-4)


def with_dilation(model):
    width = model.sem_seg_head.predictor.in_channels
    model.sem_seg_head.predictor = nn.Conv2d(width, 3, 3, padding=4, dilation=4)


def with_attention(model):
    model.backbone.attention = nn.Identity()


def with_own_layers(model):
    model.sem_seg_head.__class__ = type(
        "Own", (UnetSemSegHead,), {"layers": lambda self, x: x["p0"]}
    )


@pytest.mark.parametrize("change", [with_dilation, with_attention, with_own_layers])
def test_one_that_changes_a_layer_does_not(change):
    model = make_model()
    change(model)
    assert not is_unet(model) and InferenceNetwork(model).margin is None


def with_overlapping_pool(model):
    model.backbone.pool = nn.MaxPool2d(3, 2, 1)


def with_reflected_borders(model):
    model.backbone.down[0].conv1.padding_mode = "reflect"


def with_dilated_block(model):
    model.backbone.down[-1].conv2.dilation = model.backbone.down[-1].conv2.padding = (2, 2)


@pytest.mark.parametrize(
    "change", [with_overlapping_pool, with_reflected_borders, with_dilated_block]
)
def test_a_layer_with_other_settings_is_predicted_as_it_is(change, monkeypatch):
    monkeypatch.setattr("unet.modeling.fast.network.fast_dtype", lambda _: torch.float32)
    model = make_model().eval()
    change(model)
    assert InferenceNetwork(model).margin is None
    assert_predicts_as_forward(model)


@SEM_SEG_HEADS_REGISTRY.register()
class PriorHead(UnetSemSegHead):
    def forward(self, features, targets=None):
        scores = super().forward(features)[0].flip(1) + features["p0"].abs().mean(1, keepdim=True)
        return scores / scores.sum(1, keepdim=True), {}


@pytest.mark.parametrize("options", [{"eager": True}, {"fold": False}, {"fold": True}])
def test_prediction_goes_through_a_heads_own_forward(options, monkeypatch):
    monkeypatch.setattr("unet.modeling.fast.network.fast_dtype", lambda _: torch.float32)
    assert_predicts_as_forward(make_model(head={"NAME": "PriorHead"}).eval(), **options)


@torch.no_grad()
def assert_predicts_as_forward(model, **options):
    images = make_batch()[0]
    expected = torch.stack([out["sem_seg"] for out in model([{"image": x} for x in images])])
    found = InferenceNetwork(model, **options)(images.permute(0, 2, 3, 1)).softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
