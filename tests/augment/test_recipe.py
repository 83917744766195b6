import pytest
from detectron2.config import get_cfg

from unet import add_unet_config
from unet.augment.recipe import Recipe
from unet.errors import UserError


def recipe_of(*options):
    cfg = get_cfg()
    add_unet_config(cfg)
    cfg.merge_from_list(list(options))
    return Recipe.from_config(cfg)


def test_the_defaults_are_the_configs():
    recipe = recipe_of()
    assert recipe == Recipe(crop_type=recipe.crop_type)


def test_keys_reach_their_fields():
    recipe = recipe_of(
        *("INPUT.CROP.ENABLED", True, "INPUT.AUG.QUARTER_TURNS", True),
        *("INPUT.ENABLE_RANDOM_CONTRAST", "(0.7, 1.3)"),
    )
    assert (recipe.crop_size, recipe.quarter_turns) == ([0.9, 0.9], True)
    assert (recipe.brightness, recipe.contrast) == (None, (0.7, 1.3))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("RANDOM_FLIP", "diagonal"),
        ("ENABLE_RANDOM_BRIGHTNESS", True),
        ("ENABLE_RANDOM_BRIGHTNESS", 0.4),
        ("ENABLE_RANDOM_CONTRAST", (1.3, 0.7)),
        ("MIN_SIZE_TRAIN", ()),
        ("MIN_SIZE_TRAIN", (0.5,)),
        ("MIN_SIZE_TRAIN_SAMPLING", "any"),
        ("LETTERBOX", (512,)),
        ("CROP.TYPE", "square"),
        ("CROP.SIZE", (512, 512)),
        ("CROP.RARE_CLASS_SHARE", 33.0),
        ("CROP.SINGLE_CATEGORY_MAX_AREA", 0.75),
        ("COLOR_AUG_SSD", True),
        ("AUG.SCALE", (0.0, 2.0)),
        ("AUG.ASPECT", 0.3),
        ("AUG.HUE", 18.0),
        ("AUG.MIXUP", 50.0),
    ],
)
def test_a_bad_value_is_refused_by_its_key(key, value):
    with pytest.raises(UserError, match=f"INPUT.{key}"):
        recipe_of("INPUT.CROP.ENABLED", True, f"INPUT.{key}", value)
