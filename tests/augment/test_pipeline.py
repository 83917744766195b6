import numpy as np
import pytest
import torch
from loading_helpers import EVERYTHING, augmented, host_batch, info_for, random_sample

from unet.augment.recipe import Recipe

PLAIN = Recipe(crop_size=(16, 20), brightness=(0.6, 1.4), contrast=(0.7, 1.3))
FULL = Recipe(crop_size=(16, 20), **EVERYTHING)
RECIPES = pytest.mark.parametrize("recipe", [PLAIN, FULL], ids=["plain", "full"])


def on_device(recipe, device, dtype="uint8", seed=0):
    samples = [random_sample(30, 14 + 9 * i, dtype=dtype, seed=i) for i in range(4)]
    augment, batch = host_batch(recipe, samples, seed=seed)
    return augment.to(device), {key: value.to(device) for key, value in batch.items()}


def assert_same(results, expected, atol=0.05):
    torch.testing.assert_close(results[0].cpu(), expected[0].cpu(), atol=atol, rtol=1e-3)
    # Rounding can tip a point that lies on a pixel's edge.
    assert (results[1].cpu() != expected[1].cpu()).float().mean() < 0.002


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("channels", [1, 3, 4, 7])
def test_any_depth_and_channel_count(dtype, channels):
    image, mask = random_sample(40, 48, channels, dtype)
    assert np.array_equal(augmented(Recipe(flip="none"), [(image, mask)])[0][0], image)

    shrunk, _ = augmented(Recipe(flip="none", min_size=(10,)), [(image, mask)])
    expected = image.reshape(10, 4, 12, 4, channels).mean((1, 3))
    np.testing.assert_allclose(shrunk[0], expected, atol=1e-6 if dtype == "float32" else 1)

    augment, batch = host_batch(FULL, [(image, mask)] * 8)
    images, targets = augment(batch)
    assert images.shape == (8, channels, 16, 20) and images.dtype == torch.float32
    assert images.is_contiguous(memory_format=torch.channels_last) and images.isfinite().all()
    assert set(targets.unique().tolist()) <= {*np.unique(mask).tolist(), 255}


def test_sixteen_bit_labels_survive():
    image, mask = random_sample(40, 50)
    mask = mask.astype(np.uint16) * 400
    _, targets = augmented(FULL, [(image, mask)] * 8, info=info_for(image, ignore_value=65535))
    labels = set(np.unique(targets).tolist())
    assert {65535} < labels <= {*np.unique(mask).tolist(), 65535}
    assert max(labels - {65535}) > 2**15


@RECIPES
def test_it_traces_whole_and_leaves_its_input_and_the_rng_alone(recipe):
    augment, batch = on_device(recipe, "cpu", "float32")
    before, state = {key: value.clone() for key, value in batch.items()}, torch.get_rng_state()
    expected = augment(batch)
    assert all(torch.equal(before[key], batch[key]) for key in batch)
    assert torch.equal(state, torch.get_rng_state())
    assert_same(torch.compile(augment, fullgraph=True, backend="eager")(batch), expected, 1e-4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same(augment(batch), expected, 1e-4)


def test_stages_that_are_off_are_absent():
    augment, batch = on_device(Recipe(crop_size=(8, 8)), "cpu")
    assert set(batch) == {"image", "mask", "warp"} and not augment.state_dict()


@pytest.mark.gpu
@RECIPES
@pytest.mark.parametrize(("dtype", "atol"), [("uint8", 0.1), ("uint16", 25)])
def test_the_gpu_agrees_with_the_cpu(recipe, dtype, atol):
    augment, batch = on_device(recipe, "cpu", dtype)
    expected = augment(batch)
    augment, batch = on_device(recipe, "cuda", dtype)
    assert_same(augment(batch), expected, atol)


@pytest.mark.gpu
@RECIPES
def test_a_compiled_graph_replays_on_new_batches(recipe):
    augment, inputs = on_device(recipe, "cuda")
    compiled, graph = torch.compile(augment, fullgraph=True, dynamic=False), torch.cuda.CUDAGraph()
    compiled(inputs)
    with torch.cuda.graph(graph):
        results = compiled(inputs)
    _, batch = on_device(recipe, "cuda", seed=1)
    for key, value in batch.items():
        inputs[key].copy_(value)
    graph.replay()
    assert_same(results, augment(batch), 0.1)
