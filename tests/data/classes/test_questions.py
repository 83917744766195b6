"""Masks whose values mislead, the lines offered for them, and predicted masks as labels."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
import tifffile
from data_helpers import COLORS, binary, expected, labels, masks_of, paletted, picture, save

from unet.data.opening import open_data
from unet.data.sources.raw_labels import MaskFile
from unet.errors import UserError
from unet.metadata.labels import NO_DATA, VOID, LabelReading, label_values

SEEDS = range(4)


def write(root, mask, description="", image=picture, seeds=SEEDS, tag=None, **tiff):
    for seed in seeds:
        for split in ("train", "val") if seed == seeds[-1] else ("train",):
            pixels = image(seed + 50 * (split == "val"))
            save(root / f"images/{split}/{seed}.png", pixels)
            if tag is None and not tiff:
                save(root / f"masks/{split}/{seed}.png", mask(seed))
            else:
                (root / "masks" / split).mkdir(parents=True, exist_ok=True)
                tags = [] if tag is None else [(42113, "s", 0, str(tag), True)]
                path = root / f"masks/{split}/{seed}.tif"
                tifffile.imwrite(path, mask(seed), extratags=tags, **tiff)
    if description:
        save(root / "dataset.yaml", description)
    return root


def assert_reads_as(root, truth, seeds=SEEDS, **options):
    data = open_data([root], **options)
    np.testing.assert_array_equal(masks_of(data.train), expected(seeds, truth))
    # A config that was filled in from the data opens it again.
    again = open_data([root], **options | {"num_classes": data.info.num_classes})
    assert again.info.reading == data.info.reading
    return data.info


def assert_offers(root, *truths, seeds=SEEDS):
    """Following each offered line gives these masks, and no line gives any other."""
    with pytest.raises(UserError, match=r"dataset\.yaml") as stop:
        open_data([root])
    offers = re.findall(r"(?s)\n  (.*?)    # [^\n]*", str(stop.value))
    offers = [offer.replace("\n  ", "\n") for offer in offers if not offer.startswith("mask")]
    assert len(offers) == len(truths), offers
    for offer, truth in zip(offers, truths, strict=True):
        save(root / "dataset.yaml", offer)
        assert_reads_as(root, truth, seeds)


def mapped(*values, dtype=np.uint8, mask=labels):
    return lambda seed: np.array(values, dtype)[mask(seed)]


def edged(value, mask=labels, dtype=np.uint8):
    def make(seed):
        result = mask(seed).astype(dtype)
        result[0] = value
        return result

    return make


def strayed(values, mask):
    def make(seed):
        result = mask(seed).copy()
        result[0, :3] = values if seed == 1 else result[0, :3]
        return result

    return make


def soft(top, dtype=np.uint8):
    def make(seed):
        turn = cv2.getRotationMatrix2D((16, 12), 2 + seed, 1)
        return cv2.warpAffine(binary(seed).astype(dtype) * top, turn, (32, 24))

    return make


def cut(top, dtype=np.uint8):
    return lambda seed: soft(top, dtype)(seed) >= top / 2


def objects(count, side=2, dtype=np.uint16):
    def make(seed):
        ids = np.zeros(24 * 32 // side**2, dtype)
        total = count(seed)
        ids[np.random.default_rng(seed).permutation(len(ids))[:total]] = np.arange(total) + 1
        return ids.reshape(24 // side, -1).repeat(side, 0).repeat(side, 1)

    return make


@pytest.mark.parametrize("mask", [lambda seed: binary(seed) > 0, binary, labels])
def test_zero_shown_as_white_is_still_zero(tmp_path, mask):
    assert_reads_as(write(tmp_path, mask, photometric="miniswhite"), mask)


@pytest.mark.parametrize(("top", "dtype"), [(237, np.uint8), (100, np.uint8), (4095, np.uint16)])
@pytest.mark.parametrize("description", ["", "classes: [spot]", "encoding: threshold"])
def test_soft_masks_are_cut_at_half_of_their_top(tmp_path, top, dtype, description):
    info = assert_reads_as(write(tmp_path, soft(top, dtype), description), cut(top, dtype))
    assert label_values(info.reading, 2) == [0, top]


@pytest.mark.parametrize(
    "mask",
    [objects(lambda s: 4 + s, 4), objects(lambda s: 20), objects(lambda s: 300 + s, 1)],
)
def test_numbered_objects_are_a_question(tmp_path, mask):
    assert_offers(write(tmp_path, mask), lambda seed: mask(seed) > 0, mask)


def test_objects_keep_their_void_outline(tmp_path):
    mask = objects(lambda seed: 20 + seed)
    truth = edged(255, lambda seed: np.pad(mask(seed)[:-1], ((1, 0), (0, 0))) > 0)
    write(tmp_path, edged(255, lambda seed: np.pad(mask(seed)[:-1], ((1, 0), (0, 0)))))
    save(tmp_path / "dataset.yaml", "classes: {background: 0, cell: other}\nvoid: 255")
    assert_reads_as(tmp_path, truth)
    save(tmp_path / "dataset.yaml", "classes: {background: 0, cell: other}\nvoid: other")
    with pytest.raises(UserError, match="two meanings"):
        open_data([tmp_path])


def test_other_is_matched_by_name_in_another_folder(tmp_path):
    info = open_data([write(tmp_path / "a", binary, "classes: [ground, cell]")]).info
    root = write(tmp_path / "b", labels, "classes: {cell: other, ground: 0}")
    assert_reads_as(root, binary, saved=info)


def painted(seed):
    grey = picture(seed, (24, 32, 1)).repeat(3, 2)
    return np.where(binary(seed)[..., None], COLORS[labels(seed)], grey)


def test_paint_on_grey_is_the_paints_and_the_rest(tmp_path):
    assert_reads_as(write(tmp_path, painted), labels)
    save(tmp_path / "dataset.yaml", "classes: [rest, a, b]")
    assert_offers(tmp_path, labels)


def colored(seed):
    return COLORS[labels(seed)]


@pytest.mark.parametrize(
    ("mask", "values"),
    [
        (mapped(0, 128, 255), (3, 7, 44)),
        (labels, (5, 9, 9)),
        (labels, (5, 77, 200)),
        (colored, [(9, 99, 9), (200, 0, 99), (9, 99, 9)]),
    ],
)
def test_stray_values_are_left_out(tmp_path, mask, values):
    assert_offers(write(tmp_path, strayed(values, mask)), strayed(255, labels))


def test_a_colour_that_is_nearly_another_may_be_it(tmp_path):
    def apart(seed):
        return mapped(0, 1, 3 if seed == 1 else 2)(seed)

    colors = np.uint8([*COLORS, (131, 0, 0)])
    assert_offers(write(tmp_path, lambda seed: colors[apart(seed)]), labels, apart)


def test_each_line_for_levels_gives_what_it_says(tmp_path):
    write(tmp_path, mapped(0, 128, 255))
    assert_offers(tmp_path, labels, mapped(0, 255, 1), mapped(0, 1, 255), binary)


def test_blurred_levels_are_not_hundreds_of_classes(tmp_path):
    def blurred(seed):
        turn = cv2.getRotationMatrix2D((16, 12), 2 + seed, 1)
        return cv2.warpAffine(mapped(0, 100, 200)(seed), turn, (32, 24))

    def truth(seed):
        return np.where(blurred(seed) % 100, 255, blurred(seed) // 100)

    assert_offers(write(tmp_path, blurred), truth)


def scene(truth):
    return lambda seed: picture(seed, top=40) + np.uint8([0, 90, 180])[truth(seed % 50)][..., None]


def test_scribbles_are_a_question_but_thin_defects_are_not(tmp_path):
    def strokes(seed):
        mask = np.zeros((24, 32), np.uint8)
        mask[5], mask[:, 22] = binary(seed)[5] + 1, binary(seed)[:, 22] + 1
        return mask

    write(tmp_path / "a", strokes, image=scene(binary))
    assert_offers(tmp_path / "a", mapped(255, 0, 1, mask=strokes), strokes)
    assert_reads_as(write(tmp_path / "b", strokes, image=scene(strokes)), strokes)
    assert_reads_as(write(tmp_path / "c", strokes), strokes)


def test_sparse_defects_of_many_kinds_are_classes(tmp_path):
    def mask(seed):
        result = np.zeros((24, 32), np.uint8)
        result[2 * seed, 3:9] = seed + 1
        return result

    assert_reads_as(write(tmp_path, mask, seeds=range(8)), mask, range(8))


def test_the_same_mask_for_every_image_is_a_question(tmp_path):
    def field_of_view(seed):
        return cv2.circle(np.zeros((24, 32), np.uint8), (16, 12), 11, 1, -1)

    assert_offers(write(tmp_path, field_of_view, seeds=range(8)), field_of_view, seeds=range(8))


@pytest.mark.parametrize(
    ("value", "dtype", "tag"),
    [
        (3, "u1", 3),
        (255, "u1", 255),
        (-9999, "i2", -9999),
        (np.nan, "f4", "nan"),
        (np.finfo("f4").min, "f4", np.finfo("f4").min),
    ],
)
@pytest.mark.parametrize("description", ["", "classes: [a, b, c]", "classes: {a: 0, b: 1, c: 2}"])
def test_a_masks_no_data_is_void(tmp_path, value, dtype, tag, description):
    root = write(tmp_path, edged(value, dtype=dtype), description, tag=tag)
    assert assert_reads_as(root, edged(255)).num_classes == 3


def test_no_data_is_void_in_soft_masks_and_in_another_folder(tmp_path):
    root = write(tmp_path / "a", edged(-1, soft(255), "i2"), tag=-1)
    assert_reads_as(root, edged(255, cut(255)))
    info = open_data([write(tmp_path / "b", soft(255))]).info
    assert_reads_as(root, edged(255, cut(255)), saved=info)
    info = open_data([write(tmp_path / "c", labels)]).info
    assert_reads_as(write(tmp_path / "d", edged(9), tag=9), edged(255), saved=info)
    assert_reads_as(write(tmp_path / "e", labels, tag=0), labels, saved=info)


def test_an_internal_mask_is_void(tmp_path):
    write(tmp_path, labels, tag=99)
    for path in tmp_path.glob("masks/*/*.tif"):
        with tifffile.TiffWriter(path) as tiff:
            tiff.write(edged(0.5, dtype="f4")(int(path.stem)), metadata=None)
            valid = edged(0, lambda seed: np.ones((24, 32)))(0) > 0
            tiff.write(valid, photometric="mask", subfiletype=4, metadata=None)
    assert MaskFile(str(path)).read(24, 32).values.tolist() == [0, 1, 2, NO_DATA]
    assert_reads_as(tmp_path, edged(255))


@pytest.mark.parametrize(
    ("mask", "tag", "truths"),
    [
        (binary, 0, [binary]),
        (mapped(0, 255, 255), 255, [binary]),
        (soft(255), 0, [cut(255)]),
        (soft(255), 255, [cut(255)]),
        (labels, 0, [labels, mapped(255, 0, 1)]),
        (colored, 0, [labels, mapped(255, 0, 1)]),
        (mapped(0, 128, 255), 255, [labels, mapped(0, 1, 255)]),
        (mapped(-9999, 1, 1, dtype="i2"), -9999, [binary]),
        (mapped(np.nan, 1, 2, dtype="f4"), "nan", [labels, mapped(255, 1, 2)]),
    ],
)
def test_a_tag_on_the_background_or_a_class_is_a_question(tmp_path, mask, tag, truths):
    assert_offers(write(tmp_path, mask, tag=tag), *truths)


@pytest.mark.parametrize(
    ("mask", "tag", "description", "truth"),
    [
        (binary, 0, "classes: [ground, roof]", binary),
        (mapped(0, 255, 255), 255, "classes: [roof]", binary),
        (labels, 0, "classes: [a, b, c]", labels),
        (labels, 0, "classes: [b, c]", mapped(255, 0, 1)),
    ],
)
def test_the_names_decide_what_a_tag_means(tmp_path, mask, tag, description, truth):
    assert_reads_as(write(tmp_path, mask, description, tag=tag), truth)


def test_names_do_not_void_a_background_of_nan(tmp_path):
    write(tmp_path, mapped(np.nan, 1, 1, dtype="f4"), "classes: [ground, roof]", tag="nan")
    assert_offers(tmp_path, binary)


@pytest.mark.parametrize("mask", [labels, soft(255), colored])
def test_invalid_pixels_of_the_image_stay_void(tmp_path, mask):
    reading = open_data([write(tmp_path, mask)]).info.reading
    raw = MaskFile(str(tmp_path / "masks/train/0.png")).read(24, 32).only_where(binary(0) > 0)
    ids = reading.classify(raw.values, raw.colors, 0)[raw.plane()]
    np.testing.assert_array_equal(ids == VOID, binary(0) == 0)


OVERRIDE = '\ncolors: {a: "#123456", b: "#ffffff"}'
BY_COLOR = 'classes: {a: "#000000", b: "#008000", c: "#800000"}'


@pytest.mark.parametrize(
    ("mask", "description", "values"),
    [
        (edged(0, mapped(1, 2, 3)), "void: 0", [1, 2, 3]),
        (edged(255), "classes: [a, b, c]" + OVERRIDE, [0, 1, 2]),
        (mapped(10, 20, 30), "classes: [a, b, c]", [10, 20, 30]),
        (mapped(10, 20, 30), "classes: {a: [30, 10], b: 20}", [30, 20]),
        (mapped(0, 255, 255), "", [0, 255]),
        (soft(255), "", [0, 255]),
        (soft(200), "", [0, 200]),
        (soft(255), "classes: {a: 255, b: 0}", [255, 0]),
        (lambda seed: binary(seed) > 0, "", [0, 255]),
        (lambda seed: paletted(labels(seed)), "", [0, 1, 2]),
        (lambda seed: paletted(labels(seed)), "classes: [a, b, c]" + OVERRIDE, [0, 1, 2]),
        (lambda seed: paletted(labels(seed), np.arange(3).repeat(3)), "void: 0", [1, 2]),
        (colored, "", [0, 1, 2]),
        (colored, BY_COLOR + OVERRIDE, [0, 1, 2]),
        (colored, 'classes: {a: other, b: "#000000"}' + OVERRIDE, [0, 1]),
        (painted, "", [0, 1, 2]),
        (objects(lambda seed: 300, 1), "classes: {background: 0, cell: other}", [0, 1]),
        (labels, "classes: {rest: other, a: 0}", [1, 0]),
    ],
)
def test_a_predicted_mask_reads_back_among_the_labels(tmp_path, mask, description, values):
    data = open_data([write(tmp_path, mask, description)])
    info, before = data.info, masks_of(data.train)
    assert label_values(info.reading, info.num_classes) == values
    info = replace(info, label_values=values)
    before[0] = predicted = labels(7) % info.num_classes
    palette = np.zeros((256, 3), np.uint8)
    palette[info.mask_values] = info.mask_colors
    save(tmp_path / "masks/train/0.png", paletted(np.uint8(values)[predicted], palette))
    for saved in (None, info):
        assert_reads_as(tmp_path, lambda seed: before[seed], saved=saved)


def test_a_reading_without_the_later_fields_has_its_values():
    soft_reading = LabelReading("binary", {0: 0, 1: 1}, threshold=128, soft=True)
    assert label_values(soft_reading, 2) == [0, 255]
    assert label_values(LabelReading("index", {0: VOID, 1: 1, 2: 2}), 3) == [0, 1, 2]
