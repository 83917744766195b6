import cv2
import numpy as np
import pytest
import torch
from inference_helpers import make_image, make_info, make_trained, stock_probabilities
from torch.profiler import profile

from unet.errors import UserError
from unet.inference import Segmenter, segmenter
from unet.inference.runtimes.pytorch import segmenter as torch_segmenter
from unet.inference.runtimes.pytorch.transfer import as_tensor, download, upload


@pytest.fixture(autouse=True)
def no_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual.cpu(), expected, atol=1e-4, rtol=1e-4)


def resize(scores, height, width):
    return np.stack([cv2.resize(plane, (width, height)) for plane in np.asarray(scores)])


def count_calls(monkeypatch):
    sizes = []

    def counting(tiles, device):
        sizes.append(tiles[..., 0].numel())
        return upload(tiles, device)

    monkeypatch.setattr(torch_segmenter, "upload", counting)
    return sizes


@pytest.mark.parametrize("seed", range(12))
def test_tiles_give_the_whole_image_at_any_size_depth_and_tile(seed, device, monkeypatch):
    rng = np.random.default_rng(seed)
    depth = seed % 4 + 1 + (seed == 11)
    opts = ["MODEL.BACKBONE.UNET_CHANNELS", [4] * depth]
    opts += ["MODEL.BACKBONE.UPSAMPLE", rng.choice(["transposed", "bilinear"])]
    opts += ["MODEL.BACKBONE.RESIDUAL", bool(rng.integers(2))]
    opts += ["MODEL.SEM_SEG_HEAD.KERNEL_SIZE", int(rng.choice([1, 3]))]
    opts += ["MODEL.SEM_SEG_HEAD.IN_FEATURES", [f"p{rng.integers(min(depth, 2))}"]]
    _, model, info = make_trained(opts, device=device)
    height, width = rng.integers(12 * 2**depth, 20 * 2**depth, 2)
    image = make_image(height, width)
    whole = Segmenter(model, info, mode="whole", eager=True).logits(image).cpu()
    assert_close(whole.softmax(0), stock_probabilities(model, image))

    calls = count_calls(monkeypatch)
    tiled = Segmenter(model, info, tile_pixels=height * width // rng.uniform(1.5, 5), eager=True)
    assert_close(tiled.logits(image), whole)
    assert len(calls) > 1
    assert (tiled.labels(image).cpu() == whole.argmax(0)).float().mean() > 0.9995


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (131, 77)])
def test_the_tuned_path_follows_fp32(size, device):
    _, model, info = make_trained(["MODEL.BACKBONE.UNET_CHANNELS", [8, 16, 16]], device=device)
    image, tuned = make_image(*size), Segmenter(model, info, tile_pixels=6000)
    expected, labels = stock_probabilities(model, image), tuned.labels(image)
    assert (labels.device.type, labels.dtype, labels.shape) == (device.type, torch.uint8, size)
    assert (tuned.probabilities(image).cpu() - expected).abs().mean() < 0.02
    assert (expected.amax(0) - expected.gather(0, labels.cpu().long()[None])).mean() < 0.005


@pytest.mark.parametrize("mode", ["auto", "slide"])
def test_labels_need_no_full_size_logits(mode):
    _, model, info = make_trained()
    options = {"crop_size": (64, 64), "stride": (60, 60), "tile_pixels": 8000, "eager": True}
    with profile(profile_memory=True, acc_events=True) as profiler:
        Segmenter(model, info, mode=mode, **options).labels(make_image(600, 200))
    largest = max(event.self_cpu_memory_usage for event in profiler.events())
    assert 600 * 200 <= largest < 600 * 200 * 3 * 4 / 2


@pytest.mark.parametrize("framing", [{"min_size": 30}, {"letterbox": (40, 40)}])
def test_nor_do_those_of_a_model_that_resizes(framing, monkeypatch):
    _, model, info = make_trained(info=make_info(names=list("abcdefghijklmnopqrs")))
    image, resizing = make_image(200, 300), Segmenter(model, info, eager=True, **framing)
    monkeypatch.setattr(segmenter, "_BAND_BYTES", 200 * 300 * 4 * 2)
    with profile(profile_memory=True, acc_events=True) as profiler:
        labels = resizing.labels(image)
    assert max(event.self_cpu_memory_usage for event in profiler.events()) <= 200 * 300 * 4 * 4
    assert (labels == resizing.logits(image).argmax(0)).float().mean() > 0.9999
    assert labels.dtype == torch.uint8 and len(labels.unique()) > 3


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_diverged_weights_are_refused(value):
    _, model, info = make_trained()
    model.backbone.down[0].conv1.norm.running_var[1] = value
    with pytest.raises(UserError, match="down.0.conv1.norm.running_var holds NaN"):
        Segmenter(model, info)


@pytest.mark.parametrize(
    "options", [{}, {"tile_pixels": 2500}, {"mode": "slide"}, {"flip": True}, {"min_size": 40}]
)
def test_an_output_that_overflows_is_refused(options, device):
    _, model, info = make_trained(info=make_info(1, "float32"), device=device)
    image, checked = make_image(70, 90, 1, "float32"), Segmenter(model, info, eager=True, **options)
    spoilt = image.copy()
    spoilt[:9, :9] = np.finfo(np.float32).min
    for predict in (checked.labels, checked.logits):
        with pytest.raises(UserError, match="NaN or infinite"):
            predict(spoilt)
        assert predict(image).isfinite().all()


def test_auto_fits_the_memory_at_hand(monkeypatch):
    _, model, info = make_trained()
    monkeypatch.setattr(torch_segmenter, "free_memory", lambda device: 8 << 20)
    calls, small = count_calls(monkeypatch), Segmenter(model, info, eager=True)
    small.labels(make_image(200, 200))
    assert max(calls) * small.network.bytes_per_pixel <= 8 << 20
    with pytest.raises(UserError, match="1000x900 pixels need"):
        small.logits(make_image(900, 1000))
    with pytest.raises(UserError, match="TEST.MODE auto"):
        Segmenter(model, info, mode="whole").labels(make_image(400, 400))


def test_an_unbounded_network_is_whole_while_it_fits_and_blended_after(device):
    _, model, info = make_trained(["MODEL.BACKBONE.NORM", "GN"], device=device)
    image = make_image(90, 120)
    whole = Segmenter(model, info, eager=True).probabilities(image)
    assert_close(whole, stock_probabilities(model, image))
    slide = Segmenter(model, info, mode="slide", crop_size=(64, 64), stride=(48, 48), eager=True)
    tight = Segmenter(model, info, tile_pixels=64 * 64, eager=True)
    assert_close(tight.logits(image), slide.logits(image).cpu())
    assert torch.equal(tight.labels(image), tight.logits(image).argmax(0).byte())


def test_prediction_is_at_the_training_scale(device):
    cfg, model, info = make_trained(["INPUT.MIN_SIZE_TRAIN", (60,)], device=device)
    image = make_image(30, 45)
    logits = stock_probabilities(model, cv2.resize(image.astype(np.float32), (90, 60))).log()
    expected = torch.from_numpy(resize(logits, 30, 45)).softmax(0)
    resizing = Segmenter.from_config(cfg, model, info)
    assert_close(resizing.probabilities(image), expected)
    assert (resizing.labels(image).cpu() == expected.argmax(0)).float().mean() > 0.999


def test_the_letterbox_is_filled_with_the_mean_and_cut_off_again(device):
    cfg, model, info = make_trained(["INPUT.LETTERBOX", (48, 40)], device=device)
    image, boxed = make_image(30, 40), np.full((48, 40, 3), info.mean, np.float32)
    boxed[9:39] = image
    actual = Segmenter.from_config(cfg, model, info).probabilities(image)
    assert_close(actual, stock_probabilities(model, boxed)[:, 9:39])


@pytest.mark.parametrize("sizes", [["TEST.AUG.SCALES", (1, 2)], ["TEST.AUG.MIN_SIZES", (31, 62)]])
def test_augmentation_averages_flips_and_scales(sizes, device):
    cfg, model, info = make_trained(["TEST.AUG.ENABLED", True, *sizes], device=device)
    image, scales = make_image(31, 45).astype(np.float32), []
    for view in (image, cv2.resize(image, (90, 62))):
        both = stock_probabilities(model, view) + stock_probabilities(model, view[:, ::-1]).flip(2)
        scales.append(torch.from_numpy(resize(both.log(), 31, 45)).softmax(0))
    actual = Segmenter.from_config(cfg, model, info).probabilities(image.astype(np.uint8))
    assert_close(actual, sum(scales) / 2)


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_deep_images_in_flipped_tiles(dtype, device):
    _, model, info = make_trained(info=make_info(5, dtype), device=device)
    image = make_image(70, 91, 5, dtype)
    both = stock_probabilities(model, image) + stock_probabilities(model, image[:, ::-1]).flip(2)
    flipping = Segmenter(model, info, flip=True, tile_pixels=2500, eager=True)
    assert_close(flipping.probabilities(image), both / 2)


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"mode": "sliding"}, "TEST.MODE"),
        ({"mode": "slide", "crop_size": (64, 64), "stride": (32, 65)}, "TEST.STRIDE"),
        ({"crop_size": (64,)}, "TEST.CROP_SIZE"),
        ({"scales": (1, 0)}, "TEST.AUG.SCALES"),
        ({"letterbox": (64,)}, "INPUT.LETTERBOX"),
        ({"min_size": -5}, "INPUT.MIN_SIZE_TEST"),
    ],
)
def test_bad_settings_are_named(options, key):
    _, model, info = make_trained()
    with pytest.raises(UserError, match=key):
        Segmenter(model, info, **options)


def test_transfers_in_flight_do_not_share_buffers(device):
    frames = np.random.default_rng(0).integers(256, size=(6, 1500, 1400, 3), dtype=np.uint8)
    on_device = [upload(as_tensor(frame)[None, :, 7:], device) + 1 for frame in frames]
    results = [download(frame[0]) for frame in on_device]
    assert np.array_equal(results, frames[:, :, 7:] + 1)


@pytest.mark.parametrize(("side", "warned"), [(64, False), (200, True)])
def test_shrinking_a_mosaic_is_warned_about(side, warned, monkeypatch):
    warnings = []
    monkeypatch.setattr(segmenter.logger, "warning", lambda *words: warnings.append(words))
    _, model, info = make_trained()
    Segmenter(model, info, min_size=16).labels(make_image(side, side))
    assert bool(warnings) == warned
