import numpy as np
import pytest
from PIL import Image
from surface_data import SCRATCH, STAIN, main, make_surface

from unet.data.opening import open_data


@pytest.mark.parametrize("size", [(1, 1), (17, 40), (300, 129)])
def test_a_surface_of_any_size_follows_from_its_seed(size):
    image, mask = make_surface(*size, seed=1)
    assert image.shape == (*size, 3) and mask.shape == size
    assert image.dtype == mask.dtype == np.uint8
    assert np.array_equal(image, make_surface(*size, seed=1)[0])
    assert not np.array_equal(image, make_surface(*size, seed=2)[0])


@pytest.mark.parametrize("seed", range(3))
def test_masks_lie_on_the_defects(seed):
    image, mask = make_surface(256, 320, seed)
    grey, warmth = image.mean(2), image[..., 0].astype(int) - image[..., 2]
    assert np.median(grey[mask == SCRATCH]) > np.median(grey[mask == 0]) + 10
    assert np.percentile(warmth[mask == STAIN], 5) > np.percentile(warmth[mask == 0], 95)


def test_the_command_writes_a_data_set_that_opens_as_it_is(tmp_path):
    main([str(tmp_path), "--train", "3", "--val", "2", "--size", "80", "96"])
    images = sorted(tmp_path.glob("images/*/*.jpg"))
    assert len({path.read_bytes() for path in images}) == 5
    assert {Image.open(path).size for path in images} == {(96, 80)}
    data = open_data([str(tmp_path)], [])
    assert data.info.class_names == ["background", "scratch", "stain"]
    assert (len(data.train), len(data.test[0])) == (3, 2)
