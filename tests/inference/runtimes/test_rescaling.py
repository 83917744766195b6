import cv2
import numpy as np
import pytest
import torch
from inference_helpers import make_image, make_info, make_trained, stock_probabilities
from torch.profiler import profile

from unet.inference import Segmenter
from unet.inference.views import rescaling
from unet.io.tiff_stream import RowWindow


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(rescaling, "_CHUNK_BYTES", 50_000)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def resize(array, size):
    method = cv2.INTER_AREA if size[0] < len(array) else cv2.INTER_LINEAR
    return cv2.resize(array.astype(np.float32), size[::-1], interpolation=method)


@pytest.mark.parametrize(
    ("factor", "size"), [(0.6667, (40, 48)), (0.3333, (20, 24)), (0.25, (15, 18)), (1.5, (90, 108))]
)
def test_a_factor_is_opencvs_resize_there_and_back(factor, size, device):
    cfg, model, info = make_trained(["INPUT.SCALE_FACTOR", factor], device=device)
    image = make_image(60, 72)
    logits = (
        stock_probabilities(make_trained()[1], resize(image, size)).log().permute(1, 2, 0).numpy()
    )
    expected = torch.from_numpy(resize(logits, (60, 72))).softmax(2).permute(2, 0, 1)
    scaled = Segmenter.from_config(cfg, model, info)
    np.testing.assert_allclose(scaled.probabilities(image).cpu(), expected, atol=1e-4)
    assert (scaled.labels(image).cpu() == expected.argmax(0)).float().mean() > 0.999


@pytest.mark.parametrize("factor", [0.6667, 0.5, 0.3333, 0.25])
def test_a_crop_has_the_labels_of_its_mosaic(factor):
    _, model, info = make_trained()
    scaled, mosaic = Segmenter(model, info, scale_factor=factor, eager=True), make_image(331, 410)
    crop, inside = np.s_[24:233, 48:301], np.s_[60:-60, 60:-60]
    assert torch.equal(scaled.labels(mosaic[crop])[inside], scaled.labels(mosaic)[crop][inside])


@pytest.mark.parametrize("zoom", [0.25, 0.37, 0.6667, 0.98, 1.7, 3])
def test_tiles_and_streams_give_the_whole_image(zoom, device):
    _, model, info = make_trained(device=device)
    image = make_image(int(131 / zoom), int(97 / zoom))
    whole = Segmenter(model, info, mode="whole", eager=True).logits(image, zoom).cpu()
    tiled = Segmenter(model, info, tile_pixels=4000, eager=True)
    np.testing.assert_allclose(tiled.logits(image, zoom).cpu(), whole, atol=2e-4)
    streamed = np.concatenate(
        [
            labels
            for labels, _ in tiled.stream(RowWindow([image], image.shape, image.dtype), zoom=zoom)
        ]
    )
    for labels in (tiled.labels(image, zoom).cpu().numpy(), streamed):
        assert (labels == whole.argmax(0).numpy()).mean() > 0.9998


@pytest.mark.parametrize("size", [(1, 1), (2, 301), (5, 1)])
@pytest.mark.parametrize("zoom", [0.01, 0.6667, 2.5])
def test_any_size_keeps_its_shape(size, zoom):
    _, model, info = make_trained()
    tiled, image = Segmenter(model, info, tile_pixels=100, eager=True), make_image(*size)
    assert tiled.labels(image, zoom).shape == tiled.logits(image, zoom).shape[1:] == size


def test_the_zoom_multiplies_the_factor_and_sizes_overrule_both():
    _, model, info = make_trained()
    image = make_image(40, 50)

    def logits(zoom=1.0, **options):
        return Segmenter(model, info, eager=True, **options).logits(image, zoom)

    assert torch.equal(logits(2, scale_factor=0.5), logits())
    for sized in ({"min_size": 30}, {"letterbox": (32, 32)}):
        assert torch.equal(logits(3, scale_factor=0.5, **sized), logits(**sized))


def test_labels_of_many_classes_need_no_band_of_logits():
    _, model, info = make_trained(info=make_info(names=list(map(str, range(100)))))
    scaled = Segmenter(model, info, scale_factor=0.5, tile_pixels=4000, eager=True)
    with profile(profile_memory=True, acc_events=True) as profiler:
        scaled.labels(make_image(40, 1200))
    assert max(event.self_cpu_memory_usage for event in profiler.events()) < 1.1 * 4000 * 100 * 4
