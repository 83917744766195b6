import numpy as np
import pytest
from loading_helpers import IGNORE, augmented
from scipy import ndimage

from unet.augment.recipe import Recipe

SLOTS = np.arange(200)
FLAT = [(np.full((30, 40, 1), slot, "u1"), np.full((30, 40), slot, "u1")) for slot in SLOTS]


def check_rectangles(changed, share, smallest, largest):
    touched = changed[changed.any((1, 2))]
    assert len(touched) / len(changed) == pytest.approx(share, abs=0.1)
    for area in touched:
        assert area[ndimage.find_objects(area.astype(int))[0]].all()
        assert smallest * 0.8 < area.mean() < largest * 1.1


def test_cutout_blanks_and_ignores_a_rectangle():
    images, targets = augmented(Recipe(cutout=0.3), FLAT)
    blanked = targets == IGNORE
    check_rectangles(blanked, 0.3, 0.02, 0.25)
    assert np.array_equal(images[..., 0], np.where(blanked, 77, SLOTS[:, None, None]))


def test_cutmix_moves_pixels_with_their_labels():
    images, targets = augmented(Recipe(cutmix=0.7), FLAT)
    assert np.array_equal(images[..., 0], targets)
    assert (targets // 2 == SLOTS[:, None, None] // 2).all()
    check_rectangles(targets != SLOTS[:, None, None], 0.7, 0.1, 0.5)


def test_mixup_takes_labels_with_the_probability_of_the_blend():
    images, targets = augmented(Recipe(mixup=0.6), FLAT)
    assert (targets // 2 == SLOTS[:, None, None] // 2).all()
    assert (images == images[:, :1, :1]).all()
    weights = np.abs(images[:, 0, 0, 0] - SLOTS)
    assert (weights > 0).mean() == pytest.approx(0.6, abs=0.1)
    assert 0.45 < weights.max() <= 0.5
    np.testing.assert_allclose((targets != SLOTS[:, None, None]).mean((1, 2)), weights, atol=0.05)
