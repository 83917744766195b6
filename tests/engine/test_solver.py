import pytest
import torch
from detectron2 import solver as stock
from detectron2.modeling import build_model
from torch import nn

from unet.config.files import load_config
from unet.engine.run.state import advance
from unet.engine.solver import build_lr_scheduler, build_optimizer
from unet.errors import UserError


def solver_config(**keys):
    return load_config(opts=[word for k, v in keys.items() for word in (f"SOLVER.{k}", v)])


def rates(cfg, build=build_lr_scheduler):
    optimizer = torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=cfg.SOLVER.BASE_LR)
    scheduler, result = build(cfg, optimizer), []
    for _ in range(cfg.SOLVER.MAX_ITER):
        result.append(optimizer.param_groups[0]["lr"])
        advance(scheduler, 1)
    return result


@pytest.mark.parametrize("name", ["WarmupCosineLR", "WarmupMultiStepLR"])
@pytest.mark.parametrize("method", ["linear", "constant"])
def test_explicit_settings_give_detectron2s_schedule(name, method):
    cfg = solver_config(
        LR_SCHEDULER_NAME=name, MAX_ITER=64, WARMUP_ITERS=8, WARMUP_METHOD=method, STEPS=(32, 48)
    )
    assert rates(cfg) == pytest.approx(rates(cfg, stock.build_lr_scheduler))


def test_poly_matches_pytorchs():
    cfg = solver_config(LR_SCHEDULER_NAME="WarmupPolyLR", MAX_ITER=50, WARMUP_ITERS=0)
    reference = rates(cfg, lambda _, opt: torch.optim.lr_scheduler.PolynomialLR(opt, 50, 0.9))
    assert rates(cfg) == pytest.approx(reference)


@pytest.mark.parametrize("name", ["WarmupCosineLR", "WarmupPolyLR", "WarmupMultiStepLR"])
def test_the_default_schedule_scales_with_the_run(name):
    short, long = (rates(solver_config(LR_SCHEDULER_NAME=name, MAX_ITER=n)) for n in (100, 1000))
    assert short == pytest.approx(long[::10])
    assert short.index(max(short)) == 5
    assert short[-1] < 0.02 * max(short)
    assert rates(solver_config(LR_SCHEDULER_NAME=name, MAX_ITER=1)) == [0.01]


def test_cosine_ends_at_base_lr_end():
    assert rates(solver_config(MAX_ITER=200, BASE_LR_END=0.002))[-1] == pytest.approx(0.002, 1e-3)


def test_sgd_steps_as_detectron2s_does():
    cfg = solver_config(
        NESTEROV=True, WEIGHT_DECAY=0.1, WEIGHT_DECAY_NORM=0.3, WEIGHT_DECAY_BIAS=0.2
    )
    cfg.SOLVER.BIAS_LR_FACTOR = 2.0
    results = []
    for build in (build_optimizer, stock.build_optimizer):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.Conv2d(3, 1, 1))
        optimizer = build(cfg, model)
        for _ in range(3):
            optimizer.zero_grad()
            model(torch.randn(2, 2, 4, 4)).square().mean().backward()
            optimizer.step()
        results.append(model.state_dict())
    torch.testing.assert_close(*results)


def test_a_pretrained_encoder_gets_its_own_rate():
    cfg = solver_config(OPTIMIZER="AdamW", BASE_LR=1, ENCODER_LR_FACTOR=0.25)
    cfg.MODEL.BACKBONE.ENCODER, cfg.MODEL.BACKBONE.UNET_CHANNELS = "resnet18", [8, 8, 8]
    cfg.MODEL.SEM_SEG_HEAD.NUM_CLASSES = 2
    model = build_model(cfg)
    optimizer = build_optimizer(cfg, model)
    rate = {p: group["lr"] for group in optimizer.param_groups for p in group["params"]}
    assert isinstance(optimizer, torch.optim.AdamW)
    for name, parameter in model.named_parameters():
        assert rate[parameter] == (0.25 if ".encoder." in name else 1), name


def test_unknown_names_are_refused():
    with pytest.raises(UserError, match="SGD, AdamW or Muon"):
        build_optimizer(solver_config(OPTIMIZER="Lion"), nn.Linear(1, 1))
    with pytest.raises(UserError, match="WarmupPolyLR"):
        rates(solver_config(LR_SCHEDULER_NAME="Cosine"))
