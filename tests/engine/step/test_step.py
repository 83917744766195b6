import copy
import functools
import gc
import weakref

import pytest
import torch
from modeling_helpers import VARIANTS, as_dicts, make_batch, make_model, relative_error
from torch import nn
from torch.nn.utils import parameters_to_vector

from unet.engine.muon import Muon
from unet.engine.step.path import StepPath, choose_path
from unet.engine.step.step import TrainStep
from unet.modeling.fast import cpu_norm
from unet.modeling.fast import training as tuned
from unet.modeling.fast.network import InferenceNetwork

FOLDED = {"channels_last": True, "padded_widths": True, "folding": True}
# With the usual epsilon, Adam blows the rounding of a zero gradient up to a full step.
STEADY_ADAMW = functools.partial(torch.optim.AdamW, eps=0.1)


class Unpack(nn.Module):
    def forward(self, batch):
        return batch["images"], batch["targets"]


@pytest.fixture(autouse=True)
def true_fp32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.use_deterministic_algorithms(False)


def make_step(model, rate=0.0, optimizer=torch.optim.SGD, **options):
    solver = optimizer(model.parameters(), lr=rate, fused=True)
    return TrainStep(model, solver, augment=Unpack(), **{"iterations": 10, **options})


def feed(step, iteration=0, **batch):
    images, targets = make_batch(seed=iteration, **batch)
    step({"images": images, "targets": targets}, iteration)


def gradients(model):
    return torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def weights(model):
    return torch.cat([value.flatten().float() for value in model.state_dict().values()])


def stock_loss(model, device, **batch):
    loss = sum(model(as_dicts(*make_batch(device=device, **batch))).values())
    loss.backward()
    return loss.item()


@pytest.fixture
def as_for_large_batches(monkeypatch):
    monkeypatch.setattr(cpu_norm, "_LEAST_VALUES", 0)
    monkeypatch.setattr(tuned, "_MERGED_PIXELS", 0)


@pytest.mark.parametrize("folding", [True, False])
@pytest.mark.parametrize("size", [(32, 48), (27, 41)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_tuned_step_equals_the_stock_forward(
    variant, size, folding, device, as_for_large_batches
):
    model = make_model(device=device, **VARIANTS[variant]).double()
    reference = copy.deepcopy(model)
    batch = {"height": size[0], "width": size[1], "channels": len(model.pixel_mean)}
    step = make_step(model, path=StepPath(**FOLDED | {"folding": folding}))
    feed(step, **batch)
    expected = stock_loss(reference, device, **batch)
    assert step.read()["total_loss"] == pytest.approx(expected, rel=1e-5)
    assert relative_error(gradients(model), gradients(reference)) < 1e-9
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


@pytest.mark.parametrize("side", [64, 128])
@pytest.mark.parametrize("eager", [False, True])
def test_the_chosen_path_stays_close_to_the_stock_forward(device, eager, side):
    model = make_model((16, 32, 32, 64), device)
    reference = copy.deepcopy(model)
    step = make_step(model, eager=eager)
    feed(step, height=side, width=side)
    expected = stock_loss(reference, device, height=side, width=side)
    assert step.read()["total_loss"] == pytest.approx(expected, rel=5e-3)
    assert relative_error(gradients(model), gradients(reference)) < (1e-3 if eager else 0.15)
    assert ("eager" in step.description) == eager


def test_a_stock_loaders_mixed_sizes_train_as_in_the_stock_forward():
    model = make_model()
    reference = copy.deepcopy(model)
    dicts = as_dicts(*make_batch(30, 21)) + as_dicts(*make_batch(17, 40))
    step = make_step(model, path=StepPath(**FOLDED))
    step(dicts, 0)
    assert step.read()["total_loss"] == pytest.approx(reference(dicts)["loss_sem_seg"].item(), 1e-5)


@pytest.mark.parametrize("head", [{}, {"NAME": "SemSegFPNHead", "IN_FEATURES": ["p2"]}])
def test_a_batch_that_is_all_ignored_has_no_loss_and_no_gradient(head):
    model = make_model(head=head)
    images, targets = make_batch()
    step = make_step(model)
    step({"images": images, "targets": torch.full_like(targets, 255)}, 0)
    assert step.read()["total_loss"] == 0
    assert not gradients(model).any()


def test_training_raises_the_running_miou():
    step = make_step(make_model((8,)), 0.03, torch.optim.AdamW)
    scores = []
    for iteration in range(40):
        feed(step, iteration)
        scores.append(step.read()["train_mIoU"])
    assert scores[0] < 40 < 70 < scores[-1]


def test_the_average_follows_its_formula_and_is_what_ships():
    model = make_model()
    step = make_step(model, 0.1, ema_decay=0.2)
    bias = model.sem_seg_head.predictor.bias
    expected = bias.detach().clone()
    for iteration, decay in enumerate([0, 1 / 11, 2 / 12, 0.2, 0.2]):
        feed(step, iteration)
        expected = decay * expected + (1 - decay) * bias.detach()
    torch.testing.assert_close(step.shipped_model().sem_seg_head.predictor.bias, expected)
    assert not torch.equal(expected, bias)


@pytest.mark.parametrize("kind", ["value", "norm", "full_model"])
def test_gradients_are_clipped(kind):
    model = make_model()
    feed(make_step(model, clip=(kind, 1e-4, 2.0)))
    largest = {
        "value": gradients(model).abs().max(),
        "norm": max(p.grad.norm() for p in model.parameters()),
        "full_model": gradients(model).norm(),
    }
    assert largest[kind].item() == pytest.approx(1e-4, rel=1e-2)


@pytest.mark.parametrize("error", [1.0, 1.2, float("nan")])
def test_compiled_code_is_used_only_if_it_agrees(error, monkeypatch):
    def miscompile(part, dynamic):
        if isinstance(part, Unpack):
            return part
        return lambda batch: ({"loss_sem_seg": part(batch)[0]["loss_sem_seg"] * error}, None)

    monkeypatch.setattr(torch, "compile", miscompile)
    steps = [make_step(make_model(), 0.1, path=StepPath(compiled=on)) for on in (True, False)]
    for step in steps:
        feed(step)
    assert steps[0].path.compiled == (error == 1)
    assert torch.equal(*(weights(step.model) for step in steps))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("optimizer", "path", "tolerance"),
    [
        (torch.optim.SGD, StepPath(cuda_graph=True, **FOLDED), 0.01),
        (STEADY_ADAMW, StepPath(cuda_graph=True, **FOLDED), 0.01),
        (functools.partial(Muon, eps=0.1), StepPath(cuda_graph=True, **FOLDED), 0.1),
        (torch.optim.SGD, StepPath(torch.float16, cuda_graph=True, **FOLDED), 0.1),
        (torch.optim.SGD, StepPath(compiled=True, cuda_graph=True, **FOLDED), 0.01),
        (torch.optim.SGD, StepPath(torch.bfloat16, compiled=True, cuda_graph=True, **FOLDED), 0.1),
    ],
)
def test_replayed_steps_follow_eager_steps_and_the_rate(optimizer, path, tolerance):
    changes, statistics, losses = [], [], []
    for way in (path, StepPath()):
        model = make_model((16, 20, 24), "cuda")
        before = parameters_to_vector(model.parameters()).detach()
        step = make_step(model, 0.0, optimizer, path=way)
        for iteration in range(12):
            step.optimizer.param_groups[0]["lr"] = 0.002 * iteration
            feed(step, iteration, height=64, width=64)
        changes.append(parameters_to_vector(model.parameters()).detach() - before)
        statistics.append(torch.cat([b.flatten() for b in model.buffers() if b.dim() == 1]))
        losses.append(step.read()["total_loss"])
        assert step.path == way
    assert relative_error(*changes) < tolerance
    assert relative_error(*statistics) < tolerance
    assert losses[0] == pytest.approx(losses[1], rel=tolerance / 10)


def test_an_overflow_in_the_first_step_leaves_no_momentum(device):
    model = make_model(device=device)
    sgd = functools.partial(torch.optim.SGD, momentum=0.9)
    step = make_step(model, 0.1, sgd, path=StepPath(torch.float16))
    step.load_state_dict({"scaler": step.state_dict()["scaler"] | {"scale": 1e38}})
    before = parameters_to_vector(model.parameters()).detach()
    torch.use_deterministic_algorithms(True, warn_only=True)  # Uninitialised memory then is NaN.
    feed(step, height=8, width=8)
    step.load_state_dict({"scaler": step.state_dict()["scaler"] | {"scale": 1.0}})
    feed(step, height=8, width=8)
    after = parameters_to_vector(model.parameters())
    torch.testing.assert_close(after, before - 0.1 * gradients(model))


def test_a_step_is_freed_without_the_collector(device):
    step = make_step(make_model(device=device), ema_decay=0.5)
    gc.disable()
    try:
        for iteration in range(5):
            feed(step, iteration)
        alive = weakref.ref(step)
        del step
        assert alive() is None
    finally:
        gc.enable()


def test_an_encoders_stochastic_depth_depends_on_the_iteration_alone():
    model = make_model(backbone={"ENCODER": "test_resnet"})
    model.backbone.encoder.net.act1 = nn.Dropout()
    step, losses = make_step(model), []
    for _ in range(2):
        feed(step, 5)
        losses.append(step.read()["total_loss"])
    assert losses[0] == losses[1]


@pytest.mark.gpu
def test_the_last_gpu_trains_and_predicts_while_the_first_is_current():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    step = make_step(make_model(device=device), 0.1)
    for iteration in range(6):
        feed(step, iteration)
    assert step.read()["total_loss"] > 0
    pixels = make_batch(device=device)[0].permute(0, 2, 3, 1)
    assert InferenceNetwork(step.model)(pixels).isfinite().all()
    assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_only_long_runs_compile():
    model = make_model((16, 32, 32, 64), "cuda")
    optimizer = torch.optim.SGD(model.parameters(), fused=True)
    short, long = (choose_path(model, optimizer, 16 * 384**2, n, False) for n in (500, 90_000))
    assert short.cuda_graph and not short.compiled
    assert long.cuda_graph and long.compiled


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["small", "residual bilinear", "3x3 head"])
def test_deterministic_runs_are_bit_identical(variant):
    results = []
    for _ in range(2):
        step = make_step(make_model(device="cuda", **VARIANTS[variant]), 0.1, deterministic=True)
        for iteration in range(6):
            feed(step, iteration, height=96, width=96)
        results.append(weights(step.model))
    assert torch.equal(*results)
