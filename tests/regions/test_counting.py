import numpy as np
import pytest
from inference_helpers import count_regions

from unet.regions.counting import RegionCounter


@pytest.mark.parametrize("seed", range(40))
def test_bands_count_as_opencv_counts_the_whole(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 2, 9, 60], 2)
    labels = rng.choice(4, (height, width), p=rng.dirichlet([2] * 4)).astype(np.uint8)
    counter = RegionCounter(5)
    for band in np.array_split(labels, rng.integers(1, height + 1)):
        counter.add(band)
    assert counter.regions.tolist() == [count_regions(labels, c) for c in range(5)]
    assert counter.pixels.tolist() == [(labels == c).sum() for c in range(5)]


def test_regions_join_at_corners():
    counter = RegionCounter(3)
    counter.add(np.array([[1, 0, 0, 1], [0, 1, 2, 0]]))
    assert counter.regions.tolist() == [1, 2, 1]
