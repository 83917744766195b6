import numpy as np
import pytest
import torch
from detectron2.data.transforms import ResizeShortestEdge
from inference_helpers import make_image
from loading_helpers import IGNORE, augmented, random_sample
from PIL import Image

from unet import inference
from unet.augment.recipe import Recipe
from unet.config.values import apply_overrides, default_config
from unet.inference.views.framing import Framing

SIZES = np.random.default_rng(0).integers(30, 3000, (100, 2)).tolist()


@pytest.mark.parametrize(
    ("opts", "expected"),
    [
        ([], (0, 100_000)),
        (["INPUT.MIN_SIZE_TRAIN", (512, 768, 1792), "INPUT.MAX_SIZE_TRAIN", 4096], (768, 4096)),
        (["INPUT.MIN_SIZE_TRAIN", (400, 600)], (500, 100_000)),
        (["INPUT.MIN_SIZE_TEST", 300, "INPUT.MAX_SIZE_TEST", 900], (300, 900)),
    ],
)
def test_the_default_size_is_the_training_scale(opts, expected):
    cfg = default_config()
    apply_overrides(cfg, opts)
    assert inference.test_size(cfg) == expected


def test_sizes_are_those_of_detectron2():
    for size in SIZES:
        transform = ResizeShortestEdge(800, 1333).get_transform(np.empty(size, bool))
        assert Framing(800, 1333).resized(*size) == (transform.new_h, transform.new_w)


def test_the_letterbox_is_that_of_training():
    framing = Framing(letterbox=(45, 64), fill=(7.0,))
    recipe = Recipe(letterbox=(45, 64), flip="none")
    for height, width in (np.array(SIZES[:20]) // 10).tolist():
        _, targets = augmented(recipe, [random_sample(height, width)])
        expected = torch.where(torch.as_tensor(targets)[None] == IGNORE, 7.0, 1.0)
        framed = framing.enter(torch.ones(1, 1, height, width))
        torch.testing.assert_close(framed, expected)
        torch.testing.assert_close(framing.leave(framed, height, width).max(), torch.tensor(1.0))


def test_a_single_column_is_resized_as_in_pillow():
    column = make_image(8, 1, 1, "float32")[..., 0]
    expected = np.array(Image.fromarray(column).resize((1, 6), Image.Resampling.BILINEAR))
    shrunk = Framing(zoom=0.75).enter(torch.from_numpy(column)[None, None])
    np.testing.assert_allclose(shrunk[0, 0], expected, atol=1e-5)


def test_shrinking_is_antialiased_as_in_pillow():
    image = make_image(200, 300, 1, "float32")[..., 0]
    expected = np.array(Image.fromarray(image).resize((60, 40), Image.Resampling.BILINEAR))
    shrunk = Framing(40).enter(torch.from_numpy(image)[None, None])
    np.testing.assert_allclose(shrunk[0, 0], expected, atol=1e-5)
