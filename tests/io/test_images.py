import struct
import zlib

import cv2
import numpy as np
import pytest
import tifffile
from data_helpers import COLORS, inspect, labels, paletted, picture, read_image, save, write_set
from PIL import Image, ImageOps

from unet.data.opening import open_data
from unet.errors import UserError
from unet.io.images import ImageSpec, conform_image, list_images


def tagged(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("extension", ["png", "tif"])
def test_eight_bit_images_are_read_exactly(tmp_path, channels, extension):
    pixels = picture(0, (9, 11, channels))
    path = save(tmp_path / f"图 a.b.{extension}", pixels.squeeze())
    np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bit_png_keeps_its_depth(tmp_path, channels):
    pixels = picture(0, (9, 11, channels), np.uint16, 65536)
    cv2.imwrite(str(tmp_path / "a.png"), pixels[..., ::-1])
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), pixels, strict=True)


@pytest.mark.parametrize("dtype", ["uint16", ">u2", "int16", "float32", "float64"])
@pytest.mark.parametrize("planar", ["contig", "separate", None])
def test_multi_band_tiff(tmp_path, dtype, planar):
    pixels = picture(0, (20, 22, 6), dtype, 4096)
    stored = np.moveaxis(pixels, 2, 0) if planar == "separate" else pixels
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="minisblack", planarconfig=planar)
    image = read_image(tmp_path / "a.tif")
    assert image.dtype == (np.uint16 if "u" in dtype else np.float32)
    np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize("extension", ["png", "tif", "gif", "bmp"])
def test_a_palette_image_is_its_colours(tmp_path, extension):
    path = save(tmp_path / f"a.{extension}", paletted(labels(0)))
    np.testing.assert_array_equal(read_image(path), COLORS[labels(0)])


@pytest.mark.parametrize("extension", ["tif", "gif"])
def test_a_stack_is_refused_by_name(tmp_path, extension):
    first, *rest = (Image.fromarray(picture(seed, (20, 20))) for seed in range(3))
    path = save(tmp_path / f"pile.{extension}", first, save_all=True, append_images=rest)
    with pytest.raises(UserError, match=r"pile.*stack of 3"):
        read_image(path)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
def test_exif_orientation_matches_pillow(tmp_path, orientation, extension):
    path = save(tmp_path / f"a.{extension}", picture(0), exif=tagged(orientation))
    with Image.open(path) as image:
        reference = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_allclose(read_image(path), reference, atol=2)


def test_a_mask_is_drawn_on_the_upright_image(tmp_path):
    write_set(tmp_path)
    save(tmp_path / "images/train/0.png", np.rot90(picture(0)), exif=tagged(6))
    data, errors, warnings = inspect(tmp_path)
    assert not errors and "0.png: turned upright" in warnings
    np.testing.assert_array_equal(data.train.load(0)[0], picture(0))

    save(tmp_path / "masks/train/0.png", np.rot90(labels(0)))
    assert "masks/train/0.png: is 24x32" in (errors := inspect(tmp_path)[1])
    assert "exif: ignore" in errors
    save(tmp_path / "dataset.yaml", "exif: ignore")
    np.testing.assert_array_equal(open_data([tmp_path]).train.load(0)[0], np.rot90(picture(0)))


@pytest.mark.parametrize("extension", ["jpg", "png", "tif"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.7])
@pytest.mark.parametrize("shape", [(64, 64), (64, 64, 3)])
def test_a_truncated_file_is_named(tmp_path, extension, kept, shape):
    path = save(tmp_path / f"cut.{extension}", picture(0, shape))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(UserError, match=f"cut.{extension}"):
        read_image(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [40_000, 1_000_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    content = bytearray(save(tmp_path / "huge.png", labels(0)).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(UserError, match="huge.png.*past the limit"):
        read_image(tmp_path / "huge.png")


def test_certain_conversions_are_made():
    grey, rgb = picture(0, (4, 5, 1)), picture(1, (4, 5, 3))
    opaque = np.dstack([rgb, np.full((4, 5), 255, np.uint8)])
    for image, spec, result in [
        (grey[..., 0], ImageSpec(3, "uint8"), grey.repeat(3, 2)),
        (grey.repeat(3, 2), ImageSpec(1, "uint8"), grey),
        (opaque, ImageSpec(3, "uint8", bgr=True), rgb[..., ::-1]),
        (np.dstack([rgb, grey]), ImageSpec(3, "uint8", drop_alpha=True), rgb),
        (rgb.astype(float), ImageSpec(3, "float32"), rgb.astype(np.float32)),
    ]:
        np.testing.assert_array_equal(conform_image(image, spec, "x"), result, strict=True)


@pytest.mark.parametrize(
    ("image", "spec"),
    [
        (picture(0), ImageSpec(1, "uint8")),
        (picture(0), ImageSpec(3, "uint16")),
        (picture(0), ImageSpec(3, "float32")),
        (picture(0), ImageSpec(4, "uint8")),
        (picture(0, (4, 4, 4)), ImageSpec(3, "uint8")),
    ],
)
def test_uncertain_conversions_are_refused(image, spec):
    with pytest.raises(UserError, match="photo.png"):
        conform_image(image, spec, "photo.png")


def test_listing_skips_litter_and_survives_a_link_loop(tmp_path):
    for name in ["A.JPG", "sub/b.c.png", "._A.JPG", ".DS_Store", "__MACOSX/x.png", "notes.txt"]:
        save(tmp_path / name, "")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "A.JPG", tmp_path / "sub/b.c.png"]


@pytest.mark.parametrize(
    ("dtype", "channels", "scale", "white"),
    [("uint8", 3, 255, 255), ("uint16", 1, 4095, 4095), ("float32", 7, 1, 1)],
)
def test_normalisation_is_measured_on_the_training_split(tmp_path, dtype, channels, scale, white):
    random = np.random.default_rng(0)
    images = random.random((4, 24, 32, channels)) * [[[[0.3]]], [[[0.6]]], [[[1]]], [[[0.1]]]]
    images = (images * np.linspace(1, 0.5, channels) * scale).astype(dtype)
    for seed, split in enumerate(["train"] * 3 + ["val"]):
        save(tmp_path / split / "masks" / f"{seed}.png", labels(seed))
        path = tmp_path / split / f"{seed}.tif"
        planar = "contig" if channels > 1 else None
        tifffile.imwrite(
            path, images[seed].squeeze(), photometric="minisblack", planarconfig=planar
        )
    data = open_data([tmp_path])
    assert (data.info.image, data.info.max_value) == (ImageSpec(channels, dtype), white)
    np.testing.assert_allclose(data.info.mean, images[:3].mean((0, 1, 2), float), rtol=1e-5)
    np.testing.assert_allclose(data.info.std, images[:3].std((0, 1, 2), float), rtol=1e-5)
    np.testing.assert_array_equal(data.train.load(2)[0], images[2], strict=True)


@pytest.mark.parametrize("bgr", [False, True])
def test_grey_and_opaque_rgba_join_colour(tmp_path, bgr):
    write_set(tmp_path)
    save(tmp_path / "images/train/1.png", picture(1)[..., 0])
    save(tmp_path / "images/train/2.png", Image.fromarray(picture(2)).convert("RGBA"))
    data = open_data([tmp_path], bgr=bgr)
    truth = np.stack([picture(0), picture(1)[..., [0, 0, 0]], picture(2), picture(3)])
    truth = truth[..., ::-1] if bgr else truth
    np.testing.assert_array_equal([data.train.load(i)[0] for i in range(4)], truth)
    np.testing.assert_allclose(data.info.mean, truth.mean((0, 1, 2)))


def test_a_used_alpha_is_a_channel_unless_dropped(tmp_path):
    name = write_set(tmp_path, image=lambda seed: picture(seed, (24, 32, 4)))
    assert open_data([name]).train.load(0)[0].shape[2] == 4
    save(tmp_path / "dataset.yaml", "alpha: drop")
    image, _ = open_data([name]).train.load(0)
    np.testing.assert_array_equal(image, picture(0, (24, 32, 4))[..., :3])


def test_an_image_of_another_depth_is_named(tmp_path):
    write_set(tmp_path)
    save(tmp_path / "images/val/4.png", picture(4, (24, 32), np.uint16))
    assert "val/4.png: has uint16 pixels" in inspect(tmp_path)[1]
