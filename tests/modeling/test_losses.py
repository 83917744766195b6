import numpy as np
import pytest
import torch
from sklearn import metrics
from torch.nn import functional as F

from unet.evaluation.metrics import overall_scores
from unet.modeling.confusion import confusion_matrix
from unet.modeling.losses import SegmentationLoss

WEIGHTS = [0.5, 2.0, 1.0, 3.0]
ALL = SegmentationLoss(1.0, 0.5, 2.0, 0.5, WEIGHTS)


@pytest.fixture
def logits():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, 4, 5, 6, generator=generator, dtype=torch.float64, requires_grad=True)


@pytest.fixture
def targets():
    """Classes 0 to 2 and ignored pixels; class 3 is absent."""
    values = torch.randint(4, (2, 5, 6), generator=torch.Generator().manual_seed(1))
    return values.masked_fill(values == 3, 255)


def labelled(logits, targets):
    keep = targets != 255
    return logits.softmax(1).permute(0, 2, 3, 1)[keep].detach().numpy(), targets[keep].numpy()


def test_weighted_cross_entropy_is_pytorchs(logits, targets):
    expected = F.cross_entropy(logits, targets, torch.tensor(WEIGHTS).double(), ignore_index=255)
    torch.testing.assert_close(
        SegmentationLoss(class_weights=WEIGHTS)(logits, targets, 255), expected
    )


def test_focal_and_dice_follow_their_definitions_and_add_up(logits, targets):
    p, truth = labelled(logits, targets)
    right = p[np.arange(len(p)), truth]
    focal = np.mean(-((1 - right) ** 2) * np.log(right))
    dice = np.mean(
        [2 * p[truth == k, k].sum() / (p[:, k].sum() + (truth == k).sum()) for k in range(3)]
    )
    loss = SegmentationLoss(ce_weight=0, dice_weight=3, focal_weight=2)(logits, targets, 255)
    assert loss.item() == pytest.approx(3 * (1 - dice) + 2 * focal)


def test_many_classes_give_the_same_loss_in_either_layout(targets):
    loss, results = SegmentationLoss(1.0, 0.5, 2.0, 0.5, WEIGHTS * 5), []
    values = torch.randn(2, 20, 5, 6, generator=torch.Generator().manual_seed(0))
    for layout in (torch.contiguous_format, torch.channels_last):
        logits = values.clone(memory_format=layout).requires_grad_()
        total = loss(logits, targets, 255)
        results.append((total, *torch.autograd.grad(total, logits)))
    torch.testing.assert_close(*results)


def test_ignored_pixels_get_no_gradient(logits, targets):
    ALL(logits, targets, 255).backward()
    assert torch.equal(logits.grad.abs().sum(1) == 0, targets == 255)


def test_an_all_ignored_batch_has_zero_loss(logits, targets):
    loss = ALL(logits, torch.full_like(targets, 255), 255)
    loss.backward()
    assert loss == 0 and not logits.grad.any()


@pytest.mark.parametrize(
    ("classes", "ignore", "dtype"),
    [
        (3, 255, "uint8"),
        (15, 255, "uint8"),
        (150, 255, "uint8"),
        (300, 65535, "uint16"),
        (3, -1, "int64"),
    ],
)
def test_the_confusion_matrix_is_scikit_learns(classes, ignore, dtype, device):
    random = np.random.default_rng(0)
    truth, predicted = random.integers(classes, size=(2, 70, 90))
    truth[random.random(truth.shape) < 0.2] = ignore
    tensors = (torch.from_numpy(x).to(device) for x in (predicted, truth.astype(dtype)))
    matrix = confusion_matrix(*tensors, classes, ignore)
    pairs = truth[truth != ignore], predicted[truth != ignore]
    assert (matrix.cpu().numpy() == metrics.confusion_matrix(*pairs, labels=range(classes))).all()
    mean_iou = overall_scores(matrix.cpu().numpy())["mIoU"]
    assert mean_iou == pytest.approx(100 * metrics.jaccard_score(*pairs, average="macro"))
