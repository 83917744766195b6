import pytest
import timm
import torch
from detectron2.modeling import build_model

from unet.config.files import load_config
from unet.errors import UserError
from unet.modeling.encoders.transformer import Transformer
from unet.modeling.encoders.windows import WINDOW, Windows
from unet.modeling.fast.network import InferenceNetwork
from unet.modeling.segmentor import dense_logits, is_unet

VIT = "test_vit"  # 6 blocks of width 64


def build(*opts):
    torch.manual_seed(0)
    keys = ["MODEL.BACKBONE.TRANSFORMER", VIT, "MODEL.BACKBONE.PRETRAINED", False]
    keys += ["MODEL.BACKBONE.UNET_CHANNELS", [8, 8, 16], "MODEL.SEM_SEG_HEAD.NUM_CLASSES", 3]
    return build_model(load_config(opts=[*keys, "MODEL.DEVICE", "cpu", *opts]))


@pytest.mark.parametrize("length", [*range(1, 70), 87, 88, 89, 500, 817, 1875])
def test_windows_are_bounded_and_blend_back_to_what_they_were_cut_from(length):
    windows = Windows(length, torch.device("cpu"))
    tokens = windows.tokens()
    assert windows.size <= WINDOW and len(tokens) <= 1.2 * length + 2
    assert torch.equal(windows.blend(tokens.float(), 0), torch.arange(length).float())


def test_windows_fade_into_each_other():
    windows = Windows(100, torch.device("cpu"))
    numbers = torch.arange(windows.count).repeat_interleave(windows.size).float()
    steps = windows.blend(numbers, 0).diff()
    assert steps.min() == 0 and steps.max() == 0.25 and steps.sum() == windows.count - 1


def test_one_window_is_timms_own_output_and_blocks_can_be_left_out():
    ours, images = Transformer(VIT, 3, 16, 4, pretrained=False).eval(), torch.randn(2, 3, 48, 80)
    whole = timm.create_model(VIT, dynamic_img_size=True).eval()
    missing = whole.load_state_dict(ours.net.state_dict(), strict=False).missing_keys
    assert all(name.startswith(("blocks.4", "blocks.5", "head")) for name in missing)
    expected = whole.forward_intermediates(images, [2, 3], norm=True, intermediates_only=True)
    torch.testing.assert_close(ours(images), torch.cat(expected, 1))


def test_a_large_image_gets_each_windows_own_tokens():
    transformer = Transformer(VIT, 1, 2, 2, pretrained=False).eval()
    images = torch.randn(2, 1, 2 * 60, 2 * 88)  # 2 by 3 windows of 32 tokens, 28 apart
    tokens = transformer(images)
    assert tokens.shape == (2, transformer.width, 60, 88)
    for top, left in ((0, 0), (28, 28), (0, 56)):
        alone = transformer(images[..., 2 * top : 2 * top + 64, 2 * left : 2 * left + 64])
        torch.testing.assert_close(
            tokens[..., top + 4 : top + 28, left + 4 : left + 28], alone[..., 4:28, 4:28]
        )


@pytest.mark.parametrize("encoder", ["", "test_resnet"])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_the_fast_network_gives_the_plain_ones_logits(encoder, channels, device):
    scaling = ["MODEL.PIXEL_MEAN", [100] * channels, "MODEL.PIXEL_STD", [50] * channels]
    model = build("MODEL.BACKBONE.ENCODER", encoder, *scaling).to(device).eval()
    pixels = torch.rand(2, 37, 150, channels, device=device) * 255
    expected = dense_logits(model, pixels.permute(0, 3, 1, 2))
    assert is_unet(model) and expected.shape == (2, 3, 37, 150)
    error = InferenceNetwork(model)(pixels) - expected
    assert error.norm() < 0.02 * expected.norm()


@pytest.mark.parametrize("factor", [0.0, 0.1])
def test_it_learns_only_with_a_rate(factor):
    model = build("SOLVER.TRANSFORMER_LR_FACTOR", factor)
    logits = model.backbone(torch.randn(2, 3, 16, 16))["p0"]
    logits.sum().backward()
    learns = {parameter.grad is not None for parameter in model.backbone.transformer.parameters()}
    assert learns == {factor > 0}


@pytest.mark.parametrize(
    ("opts", "message"),
    [
        (["MODEL.BACKBONE.TRANSFORMER", "resnet18"], "TRANSFORMER 'resnet18'"),
        (["MODEL.BACKBONE.TRANSFORMER", "no_such"], "'no_such' cannot be built"),
        (["MODEL.BACKBONE.TRANSFORMER_BLOCKS", 7], "test_vit has 6"),
        (["MODEL.BACKBONE.UNET_CHANNELS", [8]], "two or more"),
    ],
)
def test_what_cannot_be_built_is_named(opts, message):
    with pytest.raises(UserError, match=message):
        build(*opts)
