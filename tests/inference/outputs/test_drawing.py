import numpy as np
import pytest
from inference_helpers import make_image, make_info

from unet.inference.outputs.drawing import overlay, to_display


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


def test_class_0_is_tinted_when_it_is_no_background():
    image, labels = np.full((1, 3, 3), 101, np.uint8), np.array([[0, 1, 2]], np.uint8)
    picture = overlay(image, labels, make_info(names=["sky", "road", "car"]))[0].astype(int)
    assert all(abs(picture[0] - other).sum() > 100 for other in (101, *picture[1:]))


def test_ignored_pixels_stay_clear_beside_256_classes():
    info, image = make_info(names=list(map(str, range(256)))), np.full((1, 2, 3), 101, np.uint8)
    info.class_colors[255] = (255, 255, 255)
    picture = overlay(image, np.array([[255, 65535]], np.uint16), info)
    assert picture[0].tolist() == [[178] * 3, [101] * 3]
