import numpy as np
import torch
import yaml
from PIL import Image

from unet.data.opening import open_data


def write_pairs(folder, pairs, names):
    """Open (truth, prediction) pairs as a test set. Each image's red channel is its prediction."""
    for kind in ("images", "masks"):
        (folder / kind / "val").mkdir(parents=True)
    for index, (stem, (truth, prediction)) in enumerate(pairs.items()):
        image = np.random.default_rng(index).integers(0, 256, (*truth.shape, 3), np.uint8)
        image[..., 0] = prediction
        Image.fromarray(image).save(folder / f"images/val/{stem}.png", compress_level=1)
        Image.fromarray(truth.astype(np.uint8)).save(folder / f"masks/val/{stem}.png")
    (folder / "dataset.yaml").write_text(yaml.safe_dump({"classes": names, "void": 255}))
    return open_test_set(folder)


def open_test_set(folder):
    return open_data([], [f"{folder}:val"]).test[0]


def random_pairs(count, classes, seed=0):
    """Pairs of mixed sizes, with ignored pixels, whose predictions get worse down the list."""
    rng = np.random.default_rng(seed)
    pairs = {}
    for index in range(count):
        shape = rng.integers(20, 40, 2)
        truth, noise = rng.integers(0, classes, (2, *shape))
        prediction = np.where(rng.random(shape) < (index + 1) / (count + 1), noise, truth)
        truth[rng.random(shape) < 0.1] = 255
        pairs[f"{index:02d}"] = truth, prediction
    return pairs


class RedChannelSegmenter:
    """Predicts what `write_pairs` put into the image."""

    def __init__(self, dataset, device="cpu"):
        self.info, self.num_classes, self.device = (
            dataset.info,
            dataset.info.num_classes,
            torch.device(device),
        )

    def labels(self, image, zoom=1.0):
        return torch.tensor(image[..., 0], device=self.device)

    def probabilities(self, image, zoom=1.0):
        return torch.eye(self.num_classes)[self.labels(image).long()].permute(2, 0, 1)

    def to_labels(self, scores):
        return scores.argmax(0)
