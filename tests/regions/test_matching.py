import numpy as np
import pytest
from scipy import ndimage

from unet.regions.matching import count_regions


def counted(labels, truth, classes):
    return count_regions(labels.astype(np.uint8), truth.astype(np.uint8), classes, 255).tolist()


def region_by_region(labels, truth, class_id):
    def shares(mask, other):
        numbered, count = ndimage.label(mask == class_id, np.ones((3, 3)))
        scored = [(numbered == index + 1) & (truth != 255) for index in range(count)]
        return np.array([np.mean(other[region] == class_id) for region in scored if region.any()])

    found, right = shares(truth, labels), shares(labels, truth)
    return [len(found), (found >= 0.1).sum(), (right < 0.1).sum()]


@pytest.mark.parametrize("seed", range(5))
def test_counts_equal_a_plain_loop_over_regions(seed):
    rng = np.random.default_rng(seed)
    truth = np.kron(rng.choice([0, 1, 2, 3, 255], (9, 12)), np.ones((4, 4), int))
    labels = np.kron(rng.choice(4, (12, 16), p=[0.7, 0.1, 0.1, 0.1]), np.ones((3, 3), int))
    assert counted(labels, truth, 5) == [region_by_region(labels, truth, k) for k in range(5)]


def test_a_tenth_is_enough_and_ignored_ground_is_never_false():
    truth, labels = np.zeros((2, 12, 30), int)
    truth[1, :20] = truth[4, :20] = 1
    labels[1, :2] = labels[4, :1] = 1
    labels[7, :5] = 1
    truth[9:] = 255
    labels[10, :5] = 1
    assert counted(labels, truth, 2)[1] == [2, 1, 1]


def test_marking_everything_finds_the_defect_but_is_a_false_region():
    truth = np.zeros((20, 20), int)
    truth[5, 5:9] = 1
    assert counted(np.ones_like(truth), truth, 2) == [[1, 0, 0], [1, 1, 1]]
