import colorsys

import numpy as np
import pytest
from detectron2.data import transforms as T
from loading_helpers import IGNORE, augmented, host_batch, info_for, random_sample
from scipy import ndimage

from unet.augment.recipe import Recipe


def recoloured(image, count=1, **options):
    """N,H,W,C results, and the settings drawn for them."""
    recipe, samples = Recipe(flip="none", **options), [(image, np.zeros(image.shape[:2], "u1"))]
    return augmented(recipe, samples * count)[0], host_batch(recipe, samples * count)[1]


@pytest.mark.parametrize("factor", [0.6, 1.4])
@pytest.mark.parametrize(
    ("name", "stock"), [("brightness", T.RandomBrightness), ("contrast", T.RandomContrast)]
)
def test_brightness_and_contrast_are_detectron2s(name, stock, factor):
    image = random_sample(9, 11)[0]
    results, _ = recoloured(image, **{name: (factor, factor)})
    expected = stock(factor, factor).get_transform(image).apply_image(image)
    np.testing.assert_allclose(results[0], expected, atol=1.001)


def test_each_sample_draws_its_own_factor():
    results, _ = recoloured(np.full((2, 2, 1), 100, np.uint8), 200, brightness=(0.6, 1.4))
    assert (results.min(), results.max()) == pytest.approx((60, 140), abs=2)
    assert len(np.unique(results)) == 200


def test_padding_neither_changes_contrast_nor_is_changed():
    small, large = random_sample(6, 6), random_sample(20, 20)
    options = {"flip": "none", "contrast": (0.5, 0.5), "brightness": (0.8, 0.8)}
    images, targets = augmented(Recipe(**options), [small, large])
    alone, _ = augmented(Recipe(**options), [small])
    np.testing.assert_allclose(images[0][targets[0] != IGNORE], alone.reshape(-1, 3), atol=1e-3)
    assert (images[0][targets[0] == IGNORE] == 77).all()


def test_hue_saturation_and_value_agree_with_colorsys():
    image = random_sample(6, 6)[0] // 2
    image[0, :4] = [(0, 0, 0), (90, 90, 90), (120, 0, 0), (100, 100, 3)]
    results, batch = recoloured(image, 8, hue=0.5, saturation=0.9, value=0.5)
    for row, result in enumerate(results):
        (shift, saturation), (value,) = batch["hue_saturation"][row].tolist(), batch["value"][row]
        expected = [
            colorsys.hsv_to_rgb((h + shift) % 1, min(s * saturation, 1), v * value.item())
            for h, s, v in (colorsys.rgb_to_hsv(*pixel) for pixel in image.reshape(-1, 3).tolist())
        ]
        np.testing.assert_allclose(result.reshape(-1, 3), expected, atol=0.01)
    assert not np.allclose(results[0], results[1], atol=1)


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_gamma_keeps_black_and_white(dtype, white):
    image = random_sample(5, 5, dtype=dtype)[0]
    image[0, 0], image[0, 1] = 0, white
    results, batch = recoloured(image, 50, gamma=2.0)
    gammas = batch["gamma"].numpy()
    np.testing.assert_allclose(results, white * (image / white) ** gammas[..., None, None], 1e-4)
    assert 0.5 <= gammas.min() < 0.6 and 1.7 < gammas.max() <= 2


def test_float_images_are_not_clipped_and_may_be_negative():
    image = random_sample(5, 5, dtype="float32")[0] * 8 - 4
    results, _ = recoloured(image, brightness=(2, 2))
    np.testing.assert_allclose(results[0], 2 * image)
    results, _ = recoloured(image, 4, hue=1e-6, saturation=1e-6, gamma=1.000001)
    np.testing.assert_allclose(results - image, 0, atol=1e-3)


def test_blur_is_gaussian_and_spares_half_of_the_samples():
    image = random_sample(12, 15, channels=2)[0]
    results, batch = recoloured(image, 60, blur=1.2)
    spared = 0
    for result, taps in zip(results, batch["blur"].numpy(), strict=True):
        if taps[4] == 0:
            spared += np.array_equal(result, image)
            continue
        sigma = (-2 * np.log(taps[4] / taps[3])) ** -0.5
        expected = ndimage.gaussian_filter(
            image.astype(float), sigma, mode="nearest", radius=3, axes=(0, 1)
        )
        assert sigma <= 1.2
        np.testing.assert_allclose(result, expected, atol=0.01)
    assert 22 < spared < 45


def test_noise_is_gaussian_fresh_and_in_deviations_of_the_data():
    image = np.full((40, 40, 2), 128, np.uint8)
    noise = recoloured(image, 60, noise=0.5)[0].reshape(60, -1) - 128
    deviations = noise.std(1)
    assert deviations.max() == pytest.approx(0.5 * info_for(image).std[0], rel=0.12)
    assert 20 < (deviations == 0).sum() < 40
    unit = noise[deviations > 0] / deviations[deviations > 0, None]
    assert (np.abs(unit) < 1).mean() == pytest.approx(0.683, abs=0.01)
    assert np.abs(np.corrcoef(unit) - np.eye(len(unit))).max() < 0.1
