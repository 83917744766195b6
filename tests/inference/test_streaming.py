import csv
import tracemalloc

import numpy as np
import pytest
import tifffile
from data_helpers import read_image
from inference_helpers import COLORS, TIMM, count_regions, make_image, make_info, save_trained
from PIL import Image

from unet.inference import Predictor, files, predict_files, segmenter, streaming, tiled_network
from unet.inference.runtimes.pytorch import segmenter as torch_segmenter
from unet.io import tiff_stream as tiff
from unet.io.tiff_stream import TiffSource

GEO = {
    33550: ("d", (0.5, 0.5, 0.0)),
    33922: ("d", (0.0, 0.0, 0.0, 440720.0, 3751320.0, 0.0)),
    34735: ("H", (1, 1, 0, 1, 3072, 0, 1, 32611)),
    34737: ("s", "WGS 84 / UTM zone 11N|"),
}


def write_tiff(path, image, **options):
    tags = [(code, kind, len(value), value) for code, (kind, value) in GEO.items()]
    tifffile.imwrite(path, image, extratags=tags, **{"photometric": "rgb", **options})
    return path


@pytest.fixture(autouse=True)
def small_images_stream(monkeypatch):
    monkeypatch.setattr(files, "STREAM_PIXELS", 20_000)
    monkeypatch.setattr(tiff, "_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(tiff, "_READ_AHEAD_BYTES", 60_000)
    monkeypatch.setattr(segmenter, "_BAND_BYTES", 100_000)
    monkeypatch.setattr(streaming, "_OVERLAY_SIDE", 128)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"tile": (32, 48)}),
        ("uint8", {}),
        ("uint8", {"tile": (32, 48), "compression": "jpeg"}),
        ("uint8", {"rowsperstrip": 7, "compression": "zlib", "predictor": True}),
        ("uint16", {"byteorder": ">", "planarconfig": "separate"}),
        ("uint16", {"byteorder": ">", "tile": (16, 16), "compression": "zlib", "bigtiff": True}),
        ("float32", {"tile": (64, 16), "planarconfig": "separate"}),
    ],
)
def test_blocks_are_what_the_image_reader_gives(dtype, options, tmp_path):
    image = make_image(150, 131, 3, dtype)
    stored = np.moveaxis(image, 2, 0) if "planarconfig" in options else image
    source = TiffSource(write_tiff(tmp_path / "a.tif", stored, **options))
    blocks = [block.pixels for block in source.blocks()]
    assert source.streamable and len(blocks) > 2
    assert np.array_equal(np.concatenate(blocks), read_image(source.path))


@pytest.mark.parametrize(
    ("opts", "byteorder"),
    [
        ([], "<"),
        (["TEST.AUG.ENABLED", True], ">"),
        (["INPUT.SCALE_FACTOR", 0.6667], "<"),
        (["INPUT.SCALE_FACTOR", 0.3333, "TEST.AUG.ENABLED", True], "<"),
        (["TEST.MODE", "slide", "TEST.CROP_SIZE", (64, 96), "TEST.STRIDE", (48, 64)], "<"),
    ],
)
def test_a_streamed_tiff_gives_the_predictors_answer(opts, byteorder, tmp_path):
    predictor = Predictor(save_trained(tmp_path / "m.pth", opts, make_info(bgr=True)), device="cpu")
    image, out = make_image(301, 277), tmp_path / "out"
    path = write_tiff(tmp_path / "a.tif", image, tile=(32, 32), byteorder=byteorder)
    assert predict_files(predictor, [path], out, probabilities=True) == (1, [])

    assert [file.name for file in (out / "masks").iterdir()] == ["a.tif"]
    with tifffile.TiffFile(out / "masks/a.tif") as file:
        page, labels = file.pages.first, file.asarray()
        assert page.is_tiled and np.array_equal(page.colormap[:, :3].T >> 8, COLORS)
        assert all(page.tags[code].value == value for code, (_, value) in GEO.items())
    assert (labels == predictor(image)).mean() > 0.9999
    scores = np.load(out / "probabilities/a.npy")
    np.testing.assert_allclose(scores, predictor.probabilities(image), atol=1e-4)
    assert Image.open(out / "overlays/a.jpg").size == (93, 101)
    rows = csv.DictReader((out / "areas.csv").read_text().splitlines())
    counted = [(int(row["pixels"]), int(row["regions"])) for row in rows]
    assert counted == [((labels == c).sum(), count_regions(labels, c)) for c in range(3)]


def test_memory_does_not_grow_with_the_height(tmp_path, device, monkeypatch):
    # Each of the writer's threads holds a compressor, and a short image would not occupy them all.
    monkeypatch.setattr(tifffile.TIFF, "MAXWORKERS", 1)
    predictor = Predictor(save_trained(tmp_path / "m.pth"), device=device)
    peaks = []
    for height in (300, 600, 6000):
        path = write_tiff(tmp_path / "a.tif", np.zeros((height, 300, 3), np.uint8), tile=(32, 64))
        tracemalloc.start()
        assert predict_files(predictor, [path], tmp_path / "out") == (1, [])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 6000 * 300 / 2


@pytest.mark.parametrize("extra", [[], ["MODEL.BACKBONE.TRANSFORMER", "test_vit"]])
def test_a_timm_encoder_streams_in_bounded_windows(tmp_path, monkeypatch, extra):
    monkeypatch.setattr(tiled_network, "_STREAMED_TILE_BYTES", 100 << 20)
    predictor = Predictor(save_trained(tmp_path / "m.pth", TIMM + extra), device="cpu")
    image, windows = make_image(601, 477), []
    monkeypatch.setattr(
        torch_segmenter, "upload", lambda tiles, _: windows.append(tiles.shape) or tiles
    )
    path = write_tiff(tmp_path / "a.tif", image, tile=(32, 32))
    assert predict_files(predictor, [path], tmp_path / "out") == (1, [])
    largest = max(count * height * width for count, height, width, _ in windows)
    assert largest * predictor.segmenter.network.bytes_per_pixel <= 100 << 20
    size = tuple(windows[0][1:3])
    steps = tuple(side * 3 // 4 // 8 * 8 for side in size)
    opts = ["TEST.MODE", "slide", "TEST.CROP_SIZE", size, "TEST.STRIDE", steps]
    expected = Predictor(tmp_path / "m.pth", opts, "cpu")(image)
    assert np.bincount(expected.ravel()).max() < 0.9 * expected.size
    assert (tifffile.imread(tmp_path / "out/masks/a.tif") == expected).mean() > 0.9999


def test_an_overflow_in_a_streamed_tiff_leaves_no_mask(tmp_path):
    opts = ["MODEL.PIXEL_STD", [1e-12] * 3]
    predictor = Predictor(save_trained(tmp_path / "m.pth", opts, make_info(3, "float32")))
    image = make_image(300, 200, 3, "float32")
    image[-9:] = 1e29
    path = write_tiff(tmp_path / "a.tif", image, tile=(32, 32))
    done, (problem,) = predict_files(predictor, [path], tmp_path / "out")
    assert done == 0 and "a.tif: The network's output is NaN" in problem
    assert not list((tmp_path / "out").glob("*/*"))


def test_a_small_geotiff_gets_both_masks(tmp_path):
    path = write_tiff(tmp_path / "a.tif", make_image(40, 50))
    predict_files(Predictor(save_trained(tmp_path / "m.pth")), [path], tmp_path / "out")
    with tifffile.TiffFile(tmp_path / "out/masks/a.tif") as file:
        assert file.pages.first.tags[33922].value == GEO[33922][1]
        assert np.array_equal(file.asarray(), Image.open(tmp_path / "out/masks/a.png"))


def test_bad_tiffs_are_named_and_leave_no_mask(tmp_path):
    image = make_image(300, 200)
    cut = write_tiff(tmp_path / "cut.tif", image, tile=(32, 32))
    cut.write_bytes(cut.read_bytes()[:150_000])
    write_tiff(tmp_path / "deep.tif", image.astype(np.uint16), tile=(32, 32))
    write_tiff(tmp_path / "stack.tif", np.stack([image, image]), tile=(32, 32))
    write_tiff(tmp_path / "whole.tif", image, tile=(32, 32))
    predictor = Predictor(save_trained(tmp_path / "m.pth"))
    done, problems = predict_files(predictor, [tmp_path], tmp_path / "out", probabilities=True)
    causes = ["cut.tif: cannot be read: it is truncated", "deep.tif: has uint16", "stack.tif: is a"]
    assert done == 1 and all(c in p for c, p in zip(causes, problems, strict=True))
    assert {file.stem for file in (tmp_path / "out").glob("*/*")} == {"whole"}


def test_a_model_that_resizes_reads_the_tiff_whole(tmp_path):
    predictor = Predictor(save_trained(tmp_path / "m.pth", ["INPUT.MIN_SIZE_TRAIN", (50,)]))
    image = make_image(200, 150)
    predict_files(predictor, [write_tiff(tmp_path / "a.tif", image)], tmp_path / "out")
    assert np.array_equal(tifffile.imread(tmp_path / "out/masks/a.tif"), predictor(image))
