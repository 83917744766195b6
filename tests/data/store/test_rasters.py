"""What a file says of its pixels: which are valid, their size and place, and their units."""

import numpy as np
import pytest
import tifffile
from data_helpers import HEIGHT, WIDTH, inspect, labels, picture, read_image, save, write_set
from PIL import Image

from unet.augment.recipe import Recipe
from unet.data.opening import open_data
from unet.errors import UserError
from unet.io.images import read_raster
from unet.loading.loader import TrainLoader
from unet.loading.mapper import UnetDatasetMapper
from unet.metadata.model_input import model_input

EDGE = 5


def no_data_tag(value):
    return [(42113, "s", 0, str(value), True)]


def geo_tags(size=0.5, x=1000.0, crs=32633, point=False, y=60.0):
    keys = [1, 1, 0, 2, 1025, 0, 1, 1 + point, 2048 if crs == 4326 else 3072, 0, 1, crs]
    ties = (0, 0, 0, x, y, 0)
    return [(33550, "d", 3, (size, size, 0)), (33922, "d", 6, ties), (34735, "H", 12, keys)]


def write_tiffs(root, write_image, count=6, write_mask=None):
    for seed in range(count):
        for kind, write in (("images", write_image), ("masks", write_mask)):
            path = root / kind / ("train" if seed < count - 2 else "val") / f"{seed}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            write(path, seed) if write else tifffile.imwrite(path, labels(seed))
    return str(root)


def measured(seed, dtype):
    return picture(seed, dtype=dtype, top=250 if dtype == "u1" else 4000) + 1


def with_edge(dtype, value, tagged):
    def write(path, seed):
        pixels = measured(seed, dtype)
        pixels[:, :EDGE] = value
        with tifffile.TiffWriter(path) as file:
            tags = no_data_tag(value) if tagged is True else []
            file.write(pixels, photometric="rgb", extratags=tags, metadata=None)
            if tagged == "mask":
                valid = np.arange(WIDTH) >= np.full((HEIGHT, 1), EDGE)
                file.write(valid, photometric="mask", subfiletype=4, metadata=None)

    return write


@pytest.mark.parametrize("cache_gb", [1, 0])
@pytest.mark.parametrize(
    ("dtype", "value", "tagged"),
    [
        ("f4", -9999, True),
        ("f4", -9999, False),
        ("f4", np.finfo("f4").min, True),
        ("f4", np.nan, False),
        ("i2", -32768, True),
        ("u2", 65535, True),
        ("u2", 65535, "described"),
        ("u1", 0, True),
        ("u1", 77, "mask"),
    ],
)
def test_invalid_pixels_stay_out_and_become_the_mean(tmp_path, dtype, value, tagged, cache_gb):
    name = write_tiffs(tmp_path, with_edge(dtype, value, tagged))
    if tagged == "described":
        save(tmp_path / "dataset.yaml", f"no_data: {value}")
    data = open_data([name], cache_gb=cache_gb)
    valid = np.stack([measured(seed, dtype)[:, EDGE:] for seed in range(4)]).astype(float)
    np.testing.assert_allclose(data.info.mean, valid.mean((0, 1, 2)), 1e-6)
    np.testing.assert_allclose(data.info.std, valid.std((0, 1, 2)), 1e-6)
    truth = np.stack([labels(seed)[:, EDGE:] for seed in range(4)])
    assert data.train.class_pixels.tolist() == np.bincount(truth.ravel()).tolist()

    image, mask = data.train.load(0)
    np.testing.assert_array_equal(image[:, EDGE:], valid[0])
    assert abs(image[:, :EDGE] - np.array(data.info.mean)).max() <= 0.5
    assert (mask[:, :EDGE] == 255).all() and (mask[:, EDGE:] == truth[0]).all()
    predicted_on = model_input(tmp_path / "images/train/0.tif", data.info)
    np.testing.assert_array_equal(predicted_on.pixels, image)
    np.testing.assert_array_equal(predicted_on.valid, mask != 255)


def test_a_shared_no_data_edge_makes_no_near_duplicates(tmp_path):
    data, errors, warnings = inspect(write_tiffs(tmp_path, with_edge("f4", -9999, True)))
    assert (errors, warnings, data.test[0].near_duplicates) == ("", "", [])


def test_one_band_of_zero_is_a_colour(tmp_path):
    pixels = picture(0) | 1
    pixels[0, 0], pixels[0, 1, 0] = 0, 0
    tifffile.imwrite(tmp_path / "a.tif", pixels, extratags=no_data_tag(0))
    assert np.argwhere(~read_raster(tmp_path / "a.tif").as_image().valid).tolist() == [[0, 0]]


@pytest.mark.parametrize(("line", "ignored"), [("no_data: 65535", True), ("no_data: none", False)])
def test_an_untagged_fill_value_is_a_question(tmp_path, line, ignored):
    name = write_tiffs(tmp_path, with_edge("u2", 65535, False))
    assert line in inspect(name)[1]
    save(tmp_path / "dataset.yaml", line)
    assert (open_data([name]).train.load(0)[1][:, :EDGE] == 255).all() == ignored


@pytest.mark.parametrize(
    ("dtype", "trained", "given"),
    [("u2", 1, 16), ("u2", 16, 1), ("u2", 16, 4), ("f4", 1 / 4096, 1 / 16)],
)
def test_an_image_in_other_units_is_refused_by_name(tmp_path, dtype, trained, given):
    def scaled(factor):
        return lambda path, seed: tifffile.imwrite(
            path, (measured(seed, "u2") * factor).astype(dtype)
        )

    data = open_data([write_tiffs(tmp_path / "a", scaled(trained))])
    other = write_tiffs(tmp_path / "b", scaled(given))
    with pytest.raises(UserError, match=r"4\.tif: its pixels run from"):
        open_data([], [other], saved=data.info, history=data.history)
    with pytest.raises(UserError, match=r"4\.tif: its pixels run from"):
        model_input(f"{other}/images/val/4.tif", data.info)
    for exposure in (0.4, 1):
        model_input((measured(9, "u2") * trained * exposure).astype(dtype), data.info)


@pytest.mark.parametrize(
    ("mask_tags", "finding"),
    [
        (geo_tags(), ""),
        (geo_tags(x=1000.25, point=True), ""),
        ([], ""),
        (geo_tags(x=1004), "8.0 pixels off"),
        (geo_tags(size=1), "32.0 pixels off"),
        (geo_tags(crs=32634), "EPSG:32634 against EPSG:32633"),
    ],
)
def test_labels_must_lie_where_their_image_does(tmp_path, mask_tags, finding):
    name = write_tiffs(
        tmp_path,
        lambda path, seed: tifffile.imwrite(path, picture(seed), extratags=geo_tags()),
        write_mask=lambda path, seed: tifffile.imwrite(path, labels(seed), extratags=mask_tags),
    )
    errors = inspect(name)[1]
    expected = (
        f"masks/val/4.tif: is georeferenced elsewhere than {name}/images/val/4.tif ({finding})"
    )
    assert expected in errors if finding else not errors


@pytest.mark.parametrize(
    ("options", "metres"),
    [
        ({"extratags": geo_tags(0.3)}, 0.3),
        ({"extratags": geo_tags(1e-5, 10, 4326)}, 1.1132 * 0.5**0.5),
        ({"extratags": geo_tags(2, crs=3857, y=8_399_738)}, 1.0),  # At 60 degrees north
        ({"extratags": geo_tags(2, crs=2263)}, None),  # In feet, which the file does not say
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "micron"}}, 0.25e-6),
        ({"ome": True, "metadata": {"PhysicalSizeX": 30, "PhysicalSizeXUnit": "nm"}}, 30e-9),
        ({"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}, 0.5e-6),
        ({"resolution": (300, 300)}, None),
        ({}, None),
    ],
)
def test_pixel_sizes(tmp_path, options, metres):
    tifffile.imwrite(tmp_path / "a.tif", picture(0)[..., 0], **options)
    assert read_raster(tmp_path / "a.tif").pixel_size == pytest.approx(metres)


@pytest.mark.parametrize("augmentations", [None, []])
def test_training_brings_images_to_one_pixel_size_and_scales_them(tmp_path, augmentations):
    def repeated(array, seed):
        return array.repeat(4 if seed == 0 else 2, 0).repeat(4 if seed == 0 else 2, 1)

    def write_image(path, seed):
        tags = geo_tags(0.25 if seed == 0 else 0.5)
        tifffile.imwrite(path, repeated(picture(seed), seed), extratags=tags)

    name = write_tiffs(
        tmp_path,
        write_image,
        6,
        lambda path, seed: tifffile.imwrite(path, repeated(labels(seed), seed)),
    )
    dataset = open_data([name]).train
    assert (dataset.info.pixel_size, dataset.zooms.tolist()) == (0.5, [0.5, 1, 1, 1])
    mapper = UnetDatasetMapper(
        dataset=dataset, recipe=Recipe(flip="none"), scale_factor=0.5, augmentations=augmentations
    )
    loader = TrainLoader(mapper, total_batch_size=4)
    targets = loader.augment(next(iter(loader)))[1].numpy().astype(np.uint8)
    assert sorted(t.tobytes() for t in targets) == sorted(labels(s).tobytes() for s in range(4))
    np.testing.assert_array_equal(mapper(dataset.records[0])["sem_seg"], labels(0))


def test_exif_ignore_is_obeyed_in_testing_and_prediction(tmp_path):
    name = write_set(tmp_path, description="exif: ignore")
    turned = Image.Exif()
    turned[274] = 6
    path = save(tmp_path / "images/val/4.png", picture(4), exif=turned)
    data = open_data([name])
    mapper = UnetDatasetMapper(is_train=False, dataset=data.test[0])
    for record in (data.test[0].records[0], {"file_name": str(path)}):
        np.testing.assert_array_equal(mapper(record)["image"].permute(1, 2, 0), picture(4))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_ycbcr_is_converted(tmp_path, compression):
    stored = np.asarray(Image.fromarray(picture(0)).convert("YCbCr"))
    options = {"photometric": "ycbcr", "subsampling": (1, 1), "compression": compression}
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    assert abs(read_image(tmp_path / "a.tif") - picture(0).astype(int)).max() <= 4


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_a_palette_with_overviews(tmp_path, dtype):
    colors = picture(0, (3, np.iinfo(dtype).max + 1))
    options = {"photometric": "palette", "colormap": colors.astype("u2") * 257, "metadata": None}
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(labels(0).astype(dtype), **options)
        file.write(labels(0)[::2, ::2].astype(dtype), subfiletype=1, **options)
    np.testing.assert_array_equal(read_raster(tmp_path / "a.tif").pixels[..., 0], labels(0))
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), colors.T[labels(0)])


def test_many_bands_saved_as_a_plain_array_are_no_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", picture(0, (48, 64, 30)))
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), picture(0, (48, 64, 30)))
    tifffile.imwrite(tmp_path / "a.tif", picture(0, (30, 48, 64)))
    with pytest.raises(UserError, match="stack of 30 pages"):
        read_image(tmp_path / "a.tif")


def test_an_image_whose_zero_is_white_is_read_as_it_is_shown(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", picture(0)[..., 0], photometric="miniswhite")
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.tif")[..., 0], Image.open(tmp_path / "a.tif")
    )


def test_naming_a_no_data_value_changes_no_images_identity(tmp_path):
    name = write_tiffs(tmp_path, with_edge("u2", 5000, False))
    before = open_data([name]).train.fingerprints["pixels"]
    save(tmp_path / "dataset.yaml", "no_data: 5000")
    np.testing.assert_array_equal(open_data([name]).train.fingerprints["pixels"], before)


def test_an_image_centred_on_zero_is_refused_by_a_model_of_zero_to_one(tmp_path):
    def dark(seed):
        return (measured(seed, "f4") / 4000) ** 8

    info = open_data(
        [write_tiffs(tmp_path, lambda p, seed: tifffile.imwrite(p, dark(seed), photometric="rgb"))]
    ).info
    with pytest.raises(UserError, match="its pixels run from"):
        model_input(2 * dark(9) - 1, info)


def test_a_transparent_edge_is_no_data_to_a_colour_model(tmp_path):
    alpha = 255 * (labels(0) > 0).astype(np.uint8)
    raster = model_input(np.dstack([picture(0), alpha]), open_data([write_set(tmp_path)]).info)
    np.testing.assert_array_equal(raster.valid, alpha > 0)
    np.testing.assert_array_equal(raster.pixels[alpha > 0], picture(0)[alpha > 0])


@pytest.mark.parametrize(("inherited", "own"), [(0.25, 0.25), (0.01, 0.5)])
def test_fine_tuning_keeps_the_models_pixel_size_where_it_can(tmp_path, inherited, own):
    name = write_tiffs(
        tmp_path, lambda p, seed: tifffile.imwrite(p, picture(seed), extratags=geo_tags())
    )
    train = open_data([name], pixel_size=inherited).train
    assert (train.info.pixel_size, set(train.zooms)) == (own, {0.5 / own})
