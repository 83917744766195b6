import pytest
import torch
from detectron2.layers import batch_norm
from modeling_helpers import as_dicts, make_batch, make_model, relative_error
from torch import nn
from torch.nn import functional as F

from unet.errors import UserError
from unet.modeling.encoders.any_size import find_sizing
from unet.modeling.encoders.timm_encoder import TimmEncoder
from unet.modeling.fast.network import InferenceNetwork, fold_batch_norm
from unet.modeling.segmentor import dense_logits


@pytest.mark.parametrize(
    "name",
    [
        "swin_tiny_patch4_window7_224",
        "maxvit_pico_rw_256",
        "mambaout_femto",
        "inception_v3",
        "legacy_xception",
        "efficientvit_b0",
        "fastvit_t8",
    ],
)
def test_unusual_encoders_train_and_predict_at_any_size(name):
    depth = 5 if name.startswith("efficientvit") else 3  # Its attention starts at stride 16.
    model = make_model((4,) * depth, backbone={"ENCODER": name})
    model(as_dicts(*make_batch(27, 41)))["loss_sem_seg"].backward()
    assert next(model.backbone.encoder.parameters()).grad.any()
    network = InferenceNetwork(model.eval())
    for size in ((1, 1), (37, 50)):
        images, _ = make_batch(*size, count=1)
        logits = network(images.permute(0, 2, 3, 1))
        assert logits.shape == (1, 3, *size)
        assert relative_error(logits, dense_logits(model, images)) < 0.05


def test_swin_refuses_export_at_once():
    encoder = TimmEncoder("swin_tiny_patch4_window7_224", 3, depth=3, pretrained=False)
    with pytest.raises(UserError, match="Choose another"):
        torch.export.export(encoder, (torch.zeros(1, 3, 8, 8),))


def pooled(x):
    return [F.avg_pool2d(x, 2), F.avg_pool2d(x, 4)]


def of_one_size(x):
    assert x.shape[2:] == (28, 28)
    return pooled(x)


def of_large_sizes(x):
    assert min(x.shape[2:]) >= 12
    return pooled(x)


@pytest.mark.parametrize("stages", [pooled, of_one_size, of_large_sizes])
def test_features_lie_where_their_pixels_do(stages):
    sizing = find_sizing(stages, 3, [2, 4], coarsest=4, native=28)
    x = make_batch(2 * sizing.multiple, 3 * sizing.multiple)[0]
    torch.testing.assert_close(sizing.run(stages, x), pooled(x))


def test_a_trimmed_border_is_put_back_on_both_sides():
    def trimming(x):
        return pooled(x[..., 4:-4, 4:-4])

    x = make_batch(16, 24)[0]
    _, coarse = find_sizing(trimming, 3, [2, 4], coarsest=4, native=28).run(trimming, x)
    assert coarse.shape == (2, 3, 4, 6)
    torch.testing.assert_close(coarse[..., 1:-1, 1:-1], pooled(x)[1][..., 1:-1, 1:-1])


def test_an_encoder_that_takes_no_size_is_refused(monkeypatch):
    monkeypatch.setattr(TimmEncoder, "_stages", lambda self, x: x.view(7, 11))
    with pytest.raises(UserError, match=r"test_resnet.* Choose another"):
        TimmEncoder("test_resnet", 3, depth=3, pretrained=False)


@pytest.mark.parametrize(("name", "idle"), [("test_resnet", False), ("hrnet_w18_small", True)])
def test_stages_that_are_cut_off_but_kept_are_noticed(name, idle):
    assert TimmEncoder(name, 3, depth=3, pretrained=False).has_idle_parameters() == idle


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_sync_bn_reaches_the_encoder(name, monkeypatch):
    plain, synced = (make_model(backbone={"ENCODER": name, "NORM": n}) for n in ("BN", "SyncBN"))
    synced.load_state_dict(plain.state_dict())
    images, _ = make_batch()
    folded = [fold_batch_norm(model) for model in (plain, synced)]
    assert len({len(list(model.modules())) for model in folded}) == 1
    assert torch.equal(*(dense_logits(model, images) for model in folded))

    # Two ranks, of which the second's sums are those that the first lacks of the whole batch.
    whole, images, totals = plain.backbone.encoder.double(), images.double(), []
    for layer in whole.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(
                lambda _, x: totals.append(2 * torch.cat([x[0], x[0] ** 2], 1).mean((0, 2, 3)))
            )
    expected = whole(images)
    monkeypatch.setattr(batch_norm.comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(batch_norm.dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(batch_norm, "differentiable_all_reduce", lambda _: totals.pop(0))
    features = synced.backbone.encoder.double()(images[:1])
    assert not totals
    torch.testing.assert_close(features, [feature[:1] for feature in expected])
