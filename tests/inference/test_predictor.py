import numpy as np
import pytest
from inference_helpers import (
    NAMES,
    make_image,
    make_info,
    make_trained,
    save_trained,
    stock_probabilities,
)
from PIL import Image

from unet.errors import UserError
from unet.inference import Predictor


@pytest.fixture(scope="module")
def predictor(tmp_path_factory):
    return Predictor(save_trained(tmp_path_factory.mktemp("model") / "model.pth"), device="cpu")


def test_labels_probabilities_and_logits_of_arrays_and_paths(predictor, tmp_path):
    image = make_image(37, 53)
    Image.fromarray(image).save(tmp_path / "part.png")
    expected = stock_probabilities(make_trained()[1], image).numpy()
    np.testing.assert_allclose(predictor.probabilities(image), expected, atol=1e-5)
    logits = predictor.logits(tmp_path / "part.png")
    np.testing.assert_allclose(np.exp(logits) / np.exp(logits).sum(0), expected, atol=1e-5)
    assert np.array_equal(predictor(str(tmp_path / "part.png")), expected.argmax(0))
    assert predictor.class_names == NAMES


def test_certain_conversions(predictor):
    image = make_image(20, 30)
    opaque = np.dstack([image, np.full((20, 30), 255, np.uint8)])
    assert np.array_equal(predictor.logits(opaque), predictor.logits(image))
    assert np.array_equal(predictor.logits(image[..., 0]), predictor.logits(image[..., [0, 0, 0]]))
    assert np.array_equal(predictor(image[::-1]), predictor(image[::-1].copy()))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (make_image(9, 9, 3, "uint16"), "uint16"),
        (make_image(9, 9, 3, "float32"), "float32"),
        (make_image(9, 9, 5), "5 channel"),
        (np.zeros((0, 9, 3), np.uint8), "shape"),
        ([[1, 2]], "list"),
        ("absent.png", "absent.png"),
    ],
)
def test_uncertain_input_is_refused(predictor, image, cause):
    with pytest.raises(UserError, match=cause):
        predictor(image)


def test_a_bgr_model_takes_rgb_arrays(tmp_path):
    info, image = make_info(bgr=True), make_image(20, 30)
    actual = Predictor(save_trained(tmp_path / "m.pth", info=info), device="cpu").probabilities(
        image
    )
    expected = stock_probabilities(make_trained(info=info)[1], image[..., ::-1])
    np.testing.assert_allclose(actual, expected, atol=1e-5)
