import copy

import pytest
import torch
from modeling_helpers import relative_error
from torch import nn

from unet.modeling.fast.cpu_norm import norm_and_relu


def make_norm(width):
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(width)
    for vector in (norm.weight, norm.bias):
        nn.init.normal_(vector)
    return norm


@pytest.mark.parametrize("shape", [(2, 16, 16, 24), (3, 24, 7, 5), (2, 1040, 2, 2)])
@pytest.mark.parametrize(
    ("dtype", "mean", "tolerance"), [(torch.float32, 300, 1e-4), (torch.bfloat16, 2, 3e-3)]
)
def test_results_and_gradients_are_pytorchs(shape, dtype, mean, tolerance):
    norm = make_norm(shape[1])
    reference = copy.deepcopy(norm).double()
    x, gradient = (mean + torch.randn(shape)).to(dtype), torch.randn(shape).to(dtype)
    results = []
    for layer, inputs, run in [
        (norm, x.clone(), lambda x: norm_and_relu(norm, x * 1)),
        (reference, x.double(), lambda x: reference(x).relu()),
    ]:
        out = run(inputs.requires_grad_())
        out.backward(gradient.to(out))
        results.append([out, inputs.grad, layer.weight.grad, layer.bias.grad, *layer.buffers()])
    for ours, expected in zip(*results, strict=True):
        assert relative_error(ours, expected) < tolerance


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.filterwarnings("error")
def test_a_divergence_stays_visible(bad):
    x = torch.randn(2, 8, 4, 4).bfloat16()
    x[1, 3, 0, 0] = bad
    spoilt = norm_and_relu(make_norm(8), x).isnan()
    assert spoilt[:, 3].all() and spoilt.sum() == 32


def test_a_second_backward_pass_is_refused():
    total = norm_and_relu(make_norm(8), torch.randn(2, 8, 4, 4)).sum()
    total.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
