"""What files and the checkpoint say of pixels reaches every output, whole or streamed."""

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from inference_helpers import (
    COLORS,
    count_regions,
    make_image,
    make_info,
    make_trained,
    read_table,
    save_trained,
    stock_probabilities,
)
from PIL import Image

from unet.errors import UserError
from unet.inference import Predictor, files, predict_files, segmenter
from unet.inference.outputs.drawing import to_display
from unet.io import tiff_stream as tiff
from unet.io.images import read_raster
from unet.metadata.labels import VOID, LabelReading


@pytest.fixture(params=["whole", "streamed"])
def predict(request, tmp_path, monkeypatch):
    """Segments a.tif, and gives its problems or else its TIFF mask."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tiff, "_BLOCK_BYTES", 2_000)
    monkeypatch.setattr(segmenter, "_BAND_BYTES", 10_000)
    if request.param == "streamed":
        monkeypatch.setattr(files, "STREAM_PIXELS", 0)

    def run(info, opts=()):
        predictor = Predictor(save_trained(tmp_path / "m.pth", opts, info), device="cpu")
        _, problems = predict_files(predictor, ["a.tif"], "out", probabilities=True)
        assert problems or (tmp_path / "out/masks/a.png").exists() == (request.param == "whole")
        return problems or read_raster("out/masks/a.tif")

    return run


def write(image, size=0.5, tags=(), valid=None):
    geo = [(33550, "d", 3, (size, size, 0)), (33922, "d", 6, (0, 0, 0, 4e5, 3e6, 0))]
    with tifffile.TiffWriter("a.tif") as file:
        options = {"photometric": "rgb", "tile": (16, 16), "metadata": None}
        file.write(image, extratags=[*geo, *tags], **options)
        if valid is not None:
            file.write(valid, photometric="mask", subfiletype=4, rowsperstrip=27, metadata=None)


def expected(info, image):
    return stock_probabilities(make_trained(info=info)[1], image).numpy()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("cause", ["nan", "lowest", "tag", "named", "mask"])
def test_no_data_is_the_mean_and_is_marked(cause, predict, tmp_path):
    dtype = {"nan": "float32", "lowest": "float32", "mask": "uint8"}.get(cause, "uint16")
    info = replace(make_info(3, dtype), no_data=65535.0 if cause == "named" else None)
    image, valid = make_image(150, 70, 3, dtype), np.tri(150, 70, -20, dtype=bool)
    image[~valid] = {"nan": np.nan, "lowest": np.finfo("f").min, "mask": 9}.get(cause, 65535)
    tags = [(42113, "s", 0, "65535")] * (cause == "tag")
    write(image, tags=tags, valid=valid if cause == "mask" else None)
    image[~valid] = info.mean if dtype == "float32" else np.rint(info.mean)
    scores = np.where(valid, expected(info, image), np.nan)

    mask = predict(info)
    labels = mask.pixels[..., 0]
    assert mask.no_data == 255 and np.array_equal(labels == 255, ~valid)
    assert (labels == scores.argmax(0))[valid].mean() > 0.999
    np.testing.assert_allclose(np.load("out/probabilities/a.npy"), scores, atol=1e-4)
    for class_id, row in enumerate(read_table(tmp_path / "out/areas.csv")):
        assert float(row["share"]) == pytest.approx((labels[valid] == class_id).mean(), abs=1e-7)
        assert int(row["regions"]) == count_regions(labels, class_id)
    corner = np.array(Image.open("out/overlays/a.jpg"))[:8, -8:]
    np.testing.assert_allclose(corner, to_display(image, info)[:8, -8:], atol=3)
    for png in tmp_path.glob("out/masks/a.png"):
        assert np.array_equal(np.array(Image.open(png).convert("RGBA"))[..., 3] > 0, valid)
    predictor = Predictor("m.pth", device="cpu")
    assert np.array_equal(predictor("a.tif") == predictor.no_data_label, ~valid)
    np.testing.assert_allclose(predictor.probabilities("a.tif"), scores, atol=1e-4)


@pytest.mark.parametrize("values", [[1, 2, 3], [30, 10, 20], [100, 300, 5000]])
def test_masks_hold_the_datas_own_values(values, predict, tmp_path):
    reading = LabelReading(table={0: VOID} | {value: i for i, value in enumerate(values)})
    info = replace(make_info(), label_values=values, reading=reading)
    image, valid = make_image(40, 50), np.tri(40, 50, 30, dtype=bool)
    write(image, valid=valid)
    mask = predict(info)
    ids = Predictor("m.pth", device="cpu")("a.tif")
    assert np.array_equal(mask.pixels[..., 0], np.array([*values, 0])[np.minimum(ids, 3)])
    assert np.array_equal(mask.palette[values], COLORS) and mask.no_data == 0
    for png in tmp_path.glob("out/masks/a.png"):
        assert np.array_equal(Image.open(png), mask.pixels[..., 0])
    assert [int(row["mask_value"]) for row in read_table(tmp_path / "out/areas.csv")] == values


def test_256_classes_leave_room_for_no_data(predict):
    valid = np.tri(30, 30, dtype=bool)
    write(make_image(30, 30), valid=valid)
    mask = predict(make_info(names=list(map(str, range(256)))))
    ids = Predictor("m.pth", device="cpu")("a.tif")
    assert np.array_equal(ids == 32767, ~valid) and mask.no_data == 65535
    assert np.array_equal(mask.pixels[..., 0], np.where(valid, ids.astype(int), 65535))


def test_an_image_of_nothing_has_no_areas(predict, tmp_path):
    write(np.full((20, 20, 3), np.nan, np.float32))
    assert (predict(replace(make_info(3, "float32"), levels=[0, 1, 0.5, 1])).pixels == 255).all()
    assert {float(row["share"]) for row in read_table(tmp_path / "out/areas.csv")} == {0}


def test_the_range_is_judged_on_the_whole_image(predict):
    info = replace(make_info(3, "uint16"), levels=[0, 4095, 1800, 3900])
    image = make_image(150, 70, 3, "uint16")
    image[:64] //= 100
    write(image)
    assert predict(info).pixels.shape == (150, 70, 1)
    write(image * 16)
    assert predict(info)[0].startswith("a.tif: its pixels run from")
    with pytest.raises(UserError, match="a.tif: its pixels"):
        Predictor("m.pth")("a.tif")


def test_finer_pixels_are_brought_to_the_models(predict):
    info, image = replace(make_info(), pixel_size=0.5), make_image(90, 40)
    write(image.repeat(3, 0).repeat(3, 1), size=0.5 / 3)
    centres = predict(info).pixels[1::3, 1::3, 0], Predictor("m.pth", device="cpu")("a.tif")
    for labels in (centres[0], centres[1][1::3, 1::3]):
        assert (labels == expected(info, image).argmax(0)).mean() > 0.999


def test_an_ignored_orientation_does_not_turn_the_mask(predict):
    info, image = replace(make_info(), exif=False), make_image(40, 50)
    write(image, tags=[(274, "H", 1, 6)])
    assert (predict(info).pixels[..., 0] == expected(info, image).argmax(0)).mean() > 0.999
