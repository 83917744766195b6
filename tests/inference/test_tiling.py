import numpy as np
import pytest
import torch

from unet.inference import BlendingTiler, ExactTiler
from unet.inference.tiling import join_bands


def spy(calls):
    def identity(tiles):
        calls.append(tuple(tiles.shape[:3]))
        return tiles.permute(0, 3, 1, 2)

    return identity


@pytest.mark.parametrize("size", [(2048, 2448), (1, 30_000), (3001, 17), (1025, 1025)])
def test_exact_tiles_keep_to_their_budget_and_repeat_little(size):
    image, calls = torch.randint(256, (*size, 1), dtype=torch.uint8), []
    tiler = ExactTiler(pixels=2**20, stride=8, margin=48, max_rows=1500)
    assert torch.equal(join_bands(tiler.bands(spy(calls), image), size[0])[0], image[..., 0])
    assert all(height * width <= 2**20 and height <= 1500 for _, height, width in calls)
    assert sum(height * width for _, height, width in calls) < 1.15 * size[0] * size[1]


def test_an_image_that_fits_is_one_tile():
    calls = []
    list(ExactTiler(10_000, 8, 48).bands(spy(calls), torch.zeros(99, 101, 3)))
    assert calls == [(1, 99, 101)]


@pytest.mark.parametrize("size", [(37, 53), (16, 24), (5, 70), (17, 3)])
@pytest.mark.parametrize(("step", "pixels"), [((12, 10), 0), ((16, 24), 1000), ((3, 5), 10**6)])
def test_blending_is_the_gaussian_weighted_mean_of_the_windows(size, step, pixels):
    image = torch.rand(*size, 2, generator=torch.Generator().manual_seed(0))
    rows, columns = min(16, size[0]), min(24, size[1])
    y, x = np.ogrid[:rows, :columns]
    weight = np.exp(-32 * (((y + 0.5) / rows - 0.5) ** 2 + ((x + 0.5) / columns - 0.5) ** 2))
    total, weights = np.zeros((2, *size)), np.zeros(size)
    for top in {min(top, size[0] - rows) for top in range(0, size[0], step[0])}:
        for left in {min(left, size[1] - columns) for left in range(0, size[1], step[1])}:
            window = np.s_[top : top + rows, left : left + columns]
            total[:, *window] += image[window].cumsum(0).cumsum(1).permute(2, 0, 1).numpy() * weight
            weights[window] += weight

    tiler = BlendingTiler((16, 24), step, pixels)
    bands = tiler.bands(lambda tiles: tiles.cumsum(1).cumsum(2).permute(0, 3, 1, 2), image)
    np.testing.assert_allclose(join_bands(bands, size[0]), total / weights, rtol=1e-4)
