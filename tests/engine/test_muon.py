import copy

import numpy as np
import pytest
import torch
from torch import nn

from unet.engine.muon import Muon, orthogonalize


def by_singular_values(matrix):
    left, values, right = np.linalg.svd(matrix.double().cpu().numpy(), full_matrices=False)
    values /= np.linalg.norm(values, 4)
    for _ in range(3):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return torch.from_numpy(left * (values / np.linalg.norm(values)) @ right).to(matrix)


def network(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 24, 3), nn.Conv2d(24, 32, 3), nn.Conv2d(32, 3, 1)).to(device)


def loss_of(model, seed):
    images = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(seed))
    return model(images.to(model[0].weight.device)).square().mean()


@pytest.mark.parametrize("shape", [(24, 216), (64, 32), (48, 48)])
@pytest.mark.parametrize("spread", [0, 3, 8])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.002), (torch.bfloat16, 0.2)])
def test_it_is_its_polynomial_on_the_singular_values(shape, spread, dtype, error, device):
    torch.manual_seed(0)
    matrices = (torch.randn(2, *shape) * torch.logspace(0, -spread, shape[0])[:, None]).to(device)
    for found, matrix in zip(orthogonalize(1e-6 * matrices, dtype), matrices, strict=True):
        expected = by_singular_values(matrix)
        assert (found - expected).norm() < error
    assert not orthogonalize(0 * matrices, dtype).any()


@pytest.mark.parametrize("rank", [1, 2, 16])
def test_rounding_does_not_swamp_a_gradient_of_low_rank(rank, device):
    torch.manual_seed(0)
    matrix = (torch.randn(1, 256, rank) @ torch.randn(1, rank, 2304)).to(device)
    assert (orthogonalize(matrix, torch.bfloat16)[0] * by_singular_values(matrix[0])).sum() > 0.95


def test_matrices_get_muon_and_the_rest_adamw(device):
    model = network(device)
    twin = copy.deepcopy(model)
    rest = [p for p in twin.parameters() if p is not twin[1].weight]
    muon = Muon(model.parameters(), eager=True, lr=0.01, weight_decay=0.1)
    adamw, average = torch.optim.AdamW(rest, lr=0.01, weight_decay=0.1), 0
    for seed in range(3):
        for one in (model, twin):
            one.zero_grad()
            loss_of(one, seed).backward()
        muon.step()
        adamw.step()
        gradient = twin[1].weight.grad.flatten(1)
        average = 0.9 * average + gradient
        update = by_singular_values(gradient + 0.9 * average).view(32, 24, 3, 3)
        twin[1].weight.data.mul_(1 - 0.01 * 0.1).sub_(0.01 * 0.2 * (32 * 216) ** 0.5 * update)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), atol=3e-4, rtol=0)


def test_a_scaled_loss_changes_nothing_and_an_overflow_is_skipped(device):
    plain, scaled = network(device), network(device)
    optimizers = [Muon(model.parameters(), eager=True, lr=0.01) for model in (plain, scaled)]
    scaler = torch.amp.GradScaler(device.type)
    for seed, factor in [(0, float("inf")), (1, 1), (2, float("inf")), (3, 1)]:
        for model in (plain, scaled):
            model.zero_grad()
        scaler.scale(loss_of(scaled, seed) * factor).backward()
        scaler.step(optimizers[1])
        scaler.update()
        if factor == 1:
            loss_of(plain, seed).backward()
            optimizers[0].step()
    torch.testing.assert_close(scaled.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)
