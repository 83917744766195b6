import copy

import pytest
import torch
from modeling_helpers import as_dicts, make_batch, make_model
from torch import nn
from torch.nn import functional as F

from unet import UnetBackbone
from unet.errors import UserError
from unet.modeling.encoders.timm_encoder import TimmEncoder
from unet.modeling.segmentor import dense_logits, encoder_parameters, initialize_from_data


@pytest.mark.parametrize(
    ("channels", "decoder"),
    [
        ([64, 128, 256, 512, 1024], [512, 256, 128, 64]),
        ([16, 32, 48, 64, 70], [49, 36, 25, 14]),
        ([16, 32, 32, 64], [32, 24, 14]),
    ],
)
def test_decoder_widths(channels, decoder):
    with torch.device("meta"):
        shapes = UnetBackbone(channels=channels).output_shape()
    assert [shapes[f"p{level}"].channels for level in range(len(decoder))] == decoder[::-1]


def test_the_papers_widths_have_31_million_parameters():
    with torch.device("meta"):
        backbone = UnetBackbone(channels=[64, 128, 256, 512, 1024])
    assert round(sum(p.numel() for p in backbone.parameters()) / 1e6, 1) == 31.0


def test_the_network_is_the_documented_one():
    model = make_model((6, 10)).eval()
    state = model.state_dict()

    def block(x, name):
        for unit in (f"backbone.{name}.conv1", f"backbone.{name}.conv2"):
            norm = [
                state[f"{unit}.norm.{k}"] for k in ("running_mean", "running_var", "weight", "bias")
            ]
            x = F.batch_norm(F.conv2d(x, state[f"{unit}.weight"], padding=1), *norm).relu()
        return x

    images, _ = make_batch()
    skip = block((images - 120) / 60, "down.0")
    bottom = block(F.max_pool2d(skip, 2), "down.1")
    raised = F.conv_transpose2d(
        bottom, state["backbone.up.0.weight"], state["backbone.up.0.bias"], 2
    )
    head = [state[f"sem_seg_head.predictor.{key}"] for key in ("weight", "bias")]
    expected = F.conv2d(block(torch.cat([skip, raised], 1), "merge.0"), *head).softmax(1)
    torch.testing.assert_close(model([{"image": images[1]}])[0]["sem_seg"], expected[1])


@pytest.mark.parametrize("encoder", ["", "resnet10t", "convnext_atto"])
@pytest.mark.parametrize("size", [(1, 1), (37, 50)])
def test_features_match_their_shape_specs(size, encoder):
    backbone = UnetBackbone(channels=[4, 6, 8, 10], in_channels=2, encoder=encoder).eval()
    features = backbone(torch.rand(1, 2, *size))
    assert list(features) == ["p0", "p1", "p2", "p3"]
    for name, spec in backbone.output_shape().items():
        assert features[name].shape[1:] == (spec.channels, *(-(-n // spec.stride) for n in size))


@pytest.mark.parametrize(
    ("keys", "frozen", "learning"),
    [
        ({}, ["down.0", "down.1"], ["down.2", "merge"]),
        ({"ENCODER": "resnet18"}, ["down.0", "net.conv1", "net.bn1"], ["net.layer1", "merge"]),
    ],
)
def test_freeze_at_fixes_weights_and_statistics(keys, frozen, learning):
    model = make_model(backbone={"FREEZE_AT": 2, **keys}).train()
    before = copy.deepcopy(model.state_dict())
    model(as_dicts(*make_batch()))["loss_sem_seg"].backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    changed = [key for key, value in model.state_dict().items() if not value.equal(before[key])]
    assert not [key for key in changed if any(part in key for part in frozen)]
    assert all(any(part in key for key in changed) for part in learning)


def test_measured_statistics_travel_in_the_state_dict():
    measured, loaded, explicit = (make_model().eval() for _ in range(3))
    for model in (measured, loaded):
        model.pixel_mean.zero_()
        model.pixel_std.fill_(1)
    initialize_from_data(measured, [120] * 3, [60] * 3, 255)
    initialize_from_data(explicit, [5] * 3, [5] * 3, 255)  # Its own PIXEL_MEAN stands.
    loaded.load_state_dict(measured.state_dict())
    images, _ = make_batch(27, 41)
    torch.testing.assert_close(dense_logits(loaded, images), dense_logits(explicit, images))


def test_only_a_new_run_fetches_the_encoder_and_takes_its_statistics(monkeypatch):
    fetched = []
    monkeypatch.setattr(
        TimmEncoder, "load_published_weights", lambda self: fetched.append(self.name)
    )
    model = make_model(backbone={"ENCODER": "resnet18.a1_in1k"})
    assert not fetched
    model.pixel_mean.zero_()
    model.pixel_std.fill_(1)
    initialize_from_data(model, [1, 2, 3], [4, 5, 6], 255)
    assert fetched == ["resnet18.a1_in1k"]
    imagenet = pytest.approx([123.675, 116.28, 103.53])
    assert model.backbone.standardize.mean.flatten().tolist() == imagenet
    assert len(encoder_parameters(model)) == len(list(model.backbone.encoder.parameters()))


def test_an_encoder_that_runs_all_its_stages_can_be_cut_short():
    keys = {"ENCODER": "hrnet_w18_small", "PRETRAINED": False}
    model = make_model((4, 4, 4, 4), backbone=keys).eval()
    assert dense_logits(model, make_batch(24, 41)[0]).shape == (2, 3, 24, 41)
    plain = make_model((4, 4, 4, 4), backbone={"ENCODER": "resnet10t"})
    assert plain.backbone.encoder.multiple == 8


def test_activation_names_ignore_case():
    model = make_model(backbone={"ACTIVATION": "leaky_relu"})
    assert isinstance(model.backbone.down[0].conv1.activation, nn.LeakyReLU)


@pytest.mark.parametrize(
    ("backbone", "head", "message"),
    [
        ({"NORM": "Batch"}, {}, "NORM"),
        ({"ACTIVATION": "rule"}, {}, "ACTIVATION"),
        ({"UPSAMPLE": "nearest"}, {}, "UPSAMPLE"),
        ({"UNET_CHANNELS": []}, {}, "UNET_CHANNELS"),
        ({"FREEZE_AT": 4}, {}, "FREEZE_AT"),
        ({"ENCODER": "no_such_net"}, {}, "ENCODER"),
        ({}, {"IN_FEATURES": ["res2"]}, "IN_FEATURES"),
        ({}, {"AUX_FEATURES": ["p7"]}, "AUX_FEATURES"),
        ({}, {"NUM_CLASSES": 1}, "NUM_CLASSES"),
        ({}, {"CLASS_WEIGHTS": [1, 2]}, "CLASS_WEIGHTS"),
        ({}, {"CE_WEIGHT": 0.0}, "weight above 0"),
    ],
)
def test_wrong_settings_are_named(backbone, head, message):
    with pytest.raises(UserError, match=message):
        make_model(backbone=backbone, head=head)
