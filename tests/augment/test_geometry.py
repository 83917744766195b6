import cv2
import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from loading_helpers import (
    IGNORE,
    augmented,
    block_labels,
    coordinate_sample,
    random_sample,
)
from torch.nn import functional as F

from unet.augment.layout import plan_layout
from unet.augment.recipe import Recipe
from unet.inference.views.framing import Framing

NEIGHBOURS = np.argwhere(np.ones((3, 3))) - 1


def random_geometry(rng):
    crops = [
        {},
        {"crop_size": tuple(rng.integers(8, 60, 2).tolist())},
        {"crop_type": "absolute_range", "crop_size": (12, 40)},
        {"crop_type": "relative", "crop_size": (0.5, 0.8)},
        {"crop_type": "relative_range", "crop_size": (0.4, 0.6)},
    ]
    resizes = [
        {},
        {"min_size": (16, 40, 70), "max_size": 90},
        {"min_size": (20, 50), "min_size_sampling": "range"},
        {"letterbox": (40, 56)},
    ]
    extras = {
        "scale": (0.4, 2.5),
        "aspect": 1.6,
        "translate": 0.3,
        "rotate": float(rng.choice([5, 40, 180])),
        "quarter_turns": True,
        "flip": "both",
    }
    chosen = {key: value for key, value in extras.items() if rng.random() < 0.35}
    return Recipe(**rng.choice(crops), **rng.choice(resizes), **chosen)


def affine_of(image, target):
    """Fit source (y, x) = matrix @ (y, x) + shift to a coordinate sample; give the worst miss."""
    inner = cv2.erode((target != IGNORE).astype(np.uint8), np.ones((3, 3)), borderValue=0) > 0
    points = np.c_[np.argwhere(inner) + 0.5, np.ones(inner.sum())]
    fit = np.linalg.lstsq(points, image[inner], rcond=None)[0]
    return fit[:2].T, fit[2], np.abs(points @ fit - image[inner]).max()


def extent(target):
    ys, xs = np.nonzero(target != IGNORE)
    return np.ptp(ys) + 1, np.ptp(xs) + 1


@pytest.mark.parametrize("seed", range(120))
def test_image_and_mask_stay_aligned_and_no_label_appears(seed):
    rng = np.random.default_rng(seed)
    recipe = random_geometry(rng)
    samples = [coordinate_sample(*rng.integers(20, 80, 2)) for _ in range(6)]
    images, targets = augmented(recipe, samples, seed=seed)

    assert (targets != IGNORE).any()
    for (_, mask), image, target in zip(samples, images, targets, strict=True):
        inside = target != IGNORE
        assert np.isin(target[inside], mask).all()
        assert (image[~inside] == 77).all()
        # A label may come from anywhere under its pixel, which shrinking makes wider.
        both = inside[1:, 1:] & inside[:-1, 1:] & inside[1:, :-1]
        steps = [np.abs(image[1:, 1:] - other)[both] for other in (image[:-1, 1:], image[1:, :-1])]
        reach = 0.51 + np.sum(steps, 0).max(initial=0) / 2
        ys, xs = image[inside].T
        nearby = [block_labels(ys + dy, xs + dx) for dy, dx in NEIGHBOURS * reach]
        assert (np.array(nearby) == target[inside]).any(0).all()


@pytest.mark.parametrize("seed", range(40))
def test_the_window_holds_all_that_a_crop_within_the_image_needs(seed):
    rng = np.random.default_rng(seed)
    recipe = Recipe(
        crop_size=tuple(rng.integers(6, 30, 2).tolist()),
        scale=(0.8, 3.0),
        aspect=1.4,
        rotate=float(rng.choice([3, 25, 60, 180])),
        quarter_turns=bool(seed % 2),
    )
    anchors = np.full((8, 2), 70.0)
    images, targets = augmented(recipe, [coordinate_sample(140, 140)] * 8, anchors=anchors)
    assert (targets != IGNORE).all()
    assert max(affine_of(*pair)[2] for pair in zip(images, targets, strict=True)) < 0.3


@pytest.mark.parametrize("seed", range(60))
def test_a_crop_holds_its_anchor(seed):
    rng = np.random.default_rng(seed)
    recipe = Recipe(
        crop_size=(12, 30),
        scale=(1.5, 2.0) if seed % 2 else (1.0, 1.0),
        rotate=180.0 if seed % 4 == 1 else 0.0,
        translate=0.9 if seed % 3 == 0 else 0.0,
        quarter_turns=seed % 5 == 0,
    )
    anchors = np.r_[[[0, 0], [59, 89]], rng.integers(0, (60, 90), (6, 2))]
    samples = [(np.zeros((60, 90, 1), np.uint8), np.zeros((60, 90), np.uint8)) for _ in anchors]
    for (_, mask), (y, x) in zip(samples, anchors, strict=True):
        mask[y, x] = 1
    _, targets = augmented(recipe, samples, anchors=anchors.astype(float), seed=seed)
    assert (targets == 1).any((1, 2)).all()


def test_crop_and_flip_copy_pixels_and_reach_every_place():
    image, mask = coordinate_sample(12, 13)
    images, targets = augmented(Recipe(crop_size=(10, 10)), [(image, mask)] * 400)
    seen = set()
    for crop, target in zip(images, targets, strict=True):
        top, left = crop.min((0, 1)).astype(int)
        step = 1 if crop[0, 0, 1] < crop[0, 1, 1] else -1
        assert np.array_equal(crop[:, ::step], image[top : top + 10, left : left + 10])
        assert np.array_equal(target[:, ::step], mask[top : top + 10, left : left + 10])
        seen.add((top, left, step))
    assert len(seen) == 3 * 4 * 2


@pytest.mark.parametrize(
    ("options", "views"),
    [
        ({"flip": "none"}, [lambda x: x]),
        ({"flip": "vertical"}, [lambda x: x, np.flipud]),
        ({"flip": "both"}, [lambda x: x, np.flipud, np.fliplr, lambda x: np.rot90(x, 2)]),
        (
            {"flip": "none", "quarter_turns": True},
            [lambda x, k=k: np.rot90(x, k) for k in range(4)],
        ),
    ],
)
def test_flips_and_turns_are_numpys(options, views):
    image, mask = random_sample(12, 20)
    seen = set()
    for result, target in zip(*augmented(Recipe(**options), [(image, mask)] * 40), strict=True):
        inside = target != IGNORE
        (match,) = [
            i
            for i, view in enumerate(views)
            if extent(target) == view(mask).shape
            and np.allclose(result[inside], view(image).reshape(-1, 3), atol=0.01)
        ]
        assert np.array_equal(target[inside], views[match](mask).ravel())
        seen.add(match)
    assert len(seen) == len(views)


@pytest.mark.parametrize(
    ("kind", "size"),
    [
        ("absolute", (9, 30)),
        ("absolute_range", (10, 13)),
        ("relative", (0.5, 0.3)),
        ("relative_range", (0.8, 0.9)),
    ],
)
def test_crop_sizes_are_detectron2s(kind, size):
    np.random.seed(0)
    expected = {T.RandomCrop(kind, size).get_crop_size((12, 20)) for _ in range(300)}
    _, targets = augmented(Recipe(crop_type=kind, crop_size=size), [random_sample(12, 20)] * 300)
    assert {extent(target) for target in targets} == expected


@pytest.mark.parametrize(("sampling", "sides"), [("choice", (10, 25, 60)), ("range", (18, 23))])
def test_multi_scale_sizes_are_detectron2s(sampling, sides):
    np.random.seed(0)
    sample, stock = random_sample(30, 47), T.ResizeShortestEdge(sides, 80, sampling)
    expected = {stock.get_transform(sample[0]).apply_image(sample[0]).shape[:2] for _ in range(99)}
    recipe = Recipe(min_size=sides, min_size_sampling=sampling, max_size=80)
    assert {extent(target) for target in augmented(recipe, [sample] * 99)[1]} == expected


def test_enlarging_is_bilinear():
    image, mask = random_sample(10, 14)
    images, targets = augmented(Recipe(min_size=(30,), flip="none"), [(image, mask)])
    tensor = torch.from_numpy(image).permute(2, 0, 1)[None].float()
    expected = F.interpolate(tensor, (30, 42), mode="bilinear").permute(0, 2, 3, 1)
    np.testing.assert_allclose(images, expected, atol=0.01)
    assert np.array_equal(targets[0], mask.repeat(3, 0).repeat(3, 1))


@pytest.mark.parametrize("shorter", [13, 30, 37, 45, 60])
@pytest.mark.parametrize("rotate", [0.0, 20.0])
def test_shrinking_does_not_alias(shorter, rotate):
    stripes = (np.indices((241, 243)).sum(0) % 3 == 0).astype(np.uint8) * 255
    sample = stripes[..., None], np.zeros_like(stripes)
    images, targets = augmented(Recipe(min_size=(shorter,), rotate=rotate), [sample] * 2)
    assert np.abs(images[targets != IGNORE] - 85).max() < 12


def test_jitter_covers_its_ranges_and_no_more():
    recipe = Recipe(crop_size=(24, 24), scale=(0.5, 2.0), aspect=1.5, rotate=30.0, flip="none")
    anchors = np.full((200, 2), 100.0)
    pairs = zip(
        *augmented(recipe, [coordinate_sample(200, 200)] * 200, anchors=anchors), strict=True
    )
    matrices = np.array([affine_of(*pair)[0] for pair in pairs])
    steps = np.linalg.norm(matrices, axis=2)
    zooms, aspects = steps.prod(1) ** -0.5, steps[:, 0] / steps[:, 1]
    angles = np.degrees(np.arctan2(matrices[:, 0, 1], matrices[:, 0, 0]))
    for values, expected in ((zooms, (0.5, 2)), (aspects, (1 / 1.5, 1.5)), (angles, (-30, 30))):
        assert (values.min(), values.max()) == pytest.approx(expected, rel=0.07)
    assert np.median(zooms) == pytest.approx(1, abs=0.12)


def test_translation_shifts_by_its_share_of_the_crop():
    recipe = Recipe(translate=0.25, flip="none")
    pairs = zip(*augmented(recipe, [coordinate_sample(20, 40)] * 200), strict=True)
    shifts = np.array([affine_of(*pair)[1] for pair in pairs]).round(2)
    assert (shifts.min(0).tolist(), shifts.max(0).tolist()) == ([-5, -10], [5, 10])


def test_a_sample_pushed_off_its_image_is_all_ignored():
    recipe = Recipe(translate=1.0, scale=(0.2, 0.2), rotate=10.0, contrast=(0.5, 1.5))
    images, targets = augmented(recipe, [random_sample(20, 20)] * 40)
    empty = (targets == IGNORE).all((1, 2))
    assert empty.any() and (images[empty] == 77).all()


@pytest.mark.parametrize(
    ("size", "expected"),
    [((10, 40), (10, 0, 11, 44)), ((90, 30), (0, 16, 32, 11)), ((1, 999), (15, 0, 1, 44))],
)
def test_letterbox_is_centred_where_prediction_expects_it(size, expected):
    top, left, height, width = expected
    _, targets = augmented(Recipe(letterbox=(32, 44), flip="none"), [random_sample(*size)])
    inside = np.zeros((32, 44), bool)
    inside[top : top + height, left : left + width] = True
    assert np.array_equal(targets[0] != IGNORE, inside)
    predicted = Framing(letterbox=(32, 44), fill=(0.0,)).enter(torch.ones(1, 1, *size))
    assert np.array_equal(predicted[0, 0] > 0.5, inside)


def test_a_jittered_letterbox_is_placed_at_random():
    recipe = Recipe(letterbox=(32, 32), scale=(0.5, 0.5), flip="none")
    _, targets = augmented(recipe, [random_sample(40, 40)] * 30)
    assert {extent(target) for target in targets} == {(16, 16)}
    assert len({tuple(np.argwhere(target != IGNORE)[0]) for target in targets}) > 20


def test_small_images_are_kept_whole_beside_large_ones():
    small, large = random_sample(5, 7), random_sample(40, 40)
    images, targets = augmented(Recipe(crop_size=(16, 16), flip="none"), [small, large])
    assert targets.shape == (2, 16, 16) and (targets[1] != IGNORE).all()
    assert np.array_equal(images[0][targets[0] != IGNORE], small[0].reshape(-1, 3))


@pytest.mark.parametrize("min_size", [(0,), (512, 768, 1024, 1792)])
def test_crops_of_frames_need_no_resample_and_no_larger_window(min_size):
    recipe = Recipe(min_size=min_size, crop_size=(512, 512))
    layout = plan_layout(recipe, np.array([[2048, 2448]]))
    assert (layout.window, layout.resamples, layout.pads) == ((512, 512), False, False)
