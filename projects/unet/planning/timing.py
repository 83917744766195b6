"""Measures how fast this machine runs a config."""

import contextlib
import functools
import gc
import math
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..data.dataset import Data
from ..devices import fast_dtype, kernel_choices_restored
from ..engine.run.normalisation import normalise_by
from ..engine.solver import build_optimizer, build_step
from ..engine.step.path import iterations_worth_compiling
from ..hardware import release_freed_memory
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..loading.loader import build_train_loader
from ..metadata.info import DataInfo
from ..modeling.encoders.transformer import Transformer
from ..modeling.segmentor import find_transformer, initialize_from_data
from ..regions.matching import count_regions

_REPORT_SECONDS = 2.0  # Drawing the pictures, and saving the model twice
_HOST_SECONDS = 5e-8  # To cut and store a pixel of a view, on one core
_TEACHER_FACTOR = 1.4  # A teacher's time, against its transformer's
_TIMED_SIDE = 640  # At the network's scale; past one window of a transformer


class Scoring(NamedTuple):
    """Seconds, on one device."""

    size: tuple[int, int]  # The height and width of a typical image
    image: float  # To predict that one
    once: float  # To predict all validation images
    report: float  # What the last evaluation takes beyond that


def step_seconds(
    cfg: CfgNode, data: Data, window: float, iterations: int = 1
) -> tuple[float, float]:
    """The seconds of a step in a run of `iterations`, and the length from which runs compile."""
    with kernel_choices_restored():
        result = _time_steps(cfg, data, window, iterations)
    # Now, since freeing a CUDA graph while the run captures its own is an error.
    gc.collect()
    torch.cuda.empty_cache()
    release_freed_memory()
    return result


def _time_steps(cfg: CfgNode, data: Data, window: float, iterations: int) -> tuple[float, float]:
    cfg = cfg.clone()
    cfg.SOLVER.MAX_ITER = iterations
    model, loader = _scaled_model(cfg, data.info), build_train_loader(cfg, dataset=data.train)
    if cfg.DATALOADER.CACHED_MEGAPIXELS > 0:
        _skip_transformer(model)
    step = build_step(cfg, model, build_optimizer(cfg, model), loader)
    on_gpu = step.device.type == "cuda"
    with contextlib.closing(loader.batches(0)) as batches:

        def timed(count: int) -> float:
            began = time.perf_counter()
            for _ in range(count):
                step(next(batches), 0)
            step.read()
            return (time.perf_counter() - began) / count

        timed(6 if on_gpu else 2)
        times: list[float] = []
        end = time.perf_counter() + window
        while not times or time.perf_counter() < end:
            times.append(timed(20 if on_gpu else 1))
    compiles = on_gpu and not (cfg.SOLVER.EAGER or cfg.SOLVER.DETERMINISTIC)
    length = iterations_worth_compiling(model, step.batch_pixels) if compiles else math.inf
    return statistics.median(times), length


def scoring_seconds(cfg: CfgNode, data: Data) -> Scoring:
    dataset = data.test[0] if data.test else data.train
    assert dataset
    index = dataset.typical_index
    segmenter = Segmenter.from_config(cfg, _scaled_model(cfg, data.info), data.info)
    on_gpu = segmenter.device.type == "cuda"
    side = 2048 if on_gpu else round(min(_TIMED_SIDE / cfg.INPUT.SCALE_FACTOR, 2048))
    image, truth = (array[:side, :side] for array in dataset.load(index))
    seconds = _warm_seconds(lambda: segmenter.labels(image).cpu()) / truth.size
    counting = _warm_seconds(
        lambda: count_regions(
            truth.clip(max=1), truth, data.info.num_classes, data.info.ignore_value
        )
    )
    pixels = sum(int(part.sizes.prod(1).sum()) for part in data.test)
    report = _REPORT_SECONDS * bool(data.test) + counting * pixels / truth.size
    height, width = dataset.sizes[index].tolist()
    return Scoring((height, width), seconds * height * width, seconds * pixels, report)


def preparing_seconds(cfg: CfgNode, step: float) -> float:
    """What comes before the first step: caching views, and a teacher whose steps take `step`."""
    teacher, pixels = cfg.MODEL.TEACHER, 1e6 * cfg.DATALOADER.CACHED_MEGAPIXELS
    if not teacher.TRANSFORMER:
        name = cfg.MODEL.BACKBONE.TRANSFORMER
        return pixels * view_seconds(cfg, name) if name and pixels > 0 else 0
    own = 1e6 * teacher.CACHED_MEGAPIXELS * view_seconds(cfg, teacher.TRANSFORMER)
    labelling = pixels * view_seconds(cfg, teacher.TRANSFORMER, teacher.ZOOM)
    return own + teacher.MAX_ITER * step + labelling


def view_seconds(cfg: CfgNode, name: str, teachers_zoom: float = 0) -> float:
    """For each pixel of a view: of the transformer `name`, or of a whole teacher around it."""
    factor = _TEACHER_FACTOR * teachers_zoom**2 or 1
    return transformer_seconds(cfg, name) * factor + _HOST_SECONDS


def transformer_seconds(cfg: CfgNode, name: str) -> float:
    """For each pixel, frozen."""
    device = torch.device(cfg.MODEL.DEVICE)
    dtype = torch.float32 if cfg.SOLVER.EAGER else fast_dtype(device)
    return _transformer_seconds(name, cfg.MODEL.BACKBONE.TRANSFORMER_BLOCKS, device, dtype)


@functools.cache
@torch.no_grad()
def _transformer_seconds(name: str, blocks: int, device: torch.device, dtype: torch.dtype) -> float:
    transformer = Transformer(name, 3, 16, blocks, pretrained=False).to(device).eval()
    transformer.prepare_inference(dtype)
    images = torch.randn(8 if device.type == "cuda" else 1, 3, 384, 384, device=device)
    with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
        return _warm_seconds(lambda: transformer(images).sum().item()) / images[:, 0].numel()


def _warm_seconds(work: Callable[[], object]) -> float:
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _skip_transformer(model: nn.Module) -> None:
    """Have it give ones at no cost, as the steps that read cached views find it."""
    if transformer := find_transformer(model):
        width, stride = transformer.width, transformer.stride
        vars(transformer)["forward"] = lambda x: x.new_ones(
            len(x), x.shape[2] // stride, x.shape[3] // stride, width
        ).permute(0, 3, 1, 2)


def _scaled_model(cfg: CfgNode, info: DataInfo) -> nn.Module:
    """Random weights, with the input scaled as in a run: 16-bit pixels would overflow fp16."""
    cfg = cfg.clone()
    cfg.MODEL.BACKBONE.PRETRAINED = False
    model = build_model(cfg)
    initialize_from_data(model, info.mean, info.std, info.max_value)
    normalise_by(cfg, model, info.mean, info.std)
    return model
