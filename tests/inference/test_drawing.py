import numpy as np
import pytest
from inference_helpers import make_image, make_info

from unet.inference import overlay, to_display


@pytest.mark.parametrize(("dtype", "ignored"), [("uint8", 255), ("uint16", 65535), ("int64", 255)])
def test_classes_are_tinted_but_not_the_background_or_ignored_pixels(dtype, ignored):
    image = np.full((1, 4, 3), 101, np.uint8)
    picture = overlay(image, np.array([[0, 1, 2, ignored]], dtype), make_info())
    expected = [[101] * 3, [178, 50.5, 50.5], [50.5, 82.5, 178], [101] * 3]
    np.testing.assert_allclose(picture[0], expected, atol=0.5)
    assert (image == 101).all()


def test_bgr_is_shown_as_rgb():
    image = make_image(4, 5)
    assert np.array_equal(to_display(image, make_info(bgr=True)), image[..., ::-1])


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint16"), (2, "float32"), (5, "uint16")])
def test_deep_images_keep_their_contrast(channels, dtype):
    image = make_image(40, 50, channels, dtype)
    picture = to_display(image, make_info(channels, dtype))
    assert (picture.shape, picture.dtype) == ((40, 50, 3), np.uint8)
    assert np.ptp(picture) > 150
    assert np.corrcoef(picture[..., 0].ravel(), image[..., 0].ravel())[0, 1] > 0.99
