"""Measures how fast this machine runs a config."""

import contextlib
import gc
import math
import statistics
import time

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..data.dataset import Data
from ..devices import kernel_choices_restored
from ..engine.run.normalisation import normalise_by
from ..engine.solver import build_optimizer, build_step
from ..engine.step.path import iterations_worth_compiling
from ..hardware import release_freed_memory
from ..inference.runtimes.pytorch.segmenter import Segmenter
from ..loading.loader import build_train_loader
from ..metadata.info import DataInfo
from ..modeling.segmentor import initialize_from_data

_REPORT_FACTOR = 1.5  # The last evaluation also counts regions and draws pictures.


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


def evaluation_seconds(cfg: CfgNode, data: Data, run_seconds: float) -> tuple[float, float]:
    """Under the default TEST.EVAL_PERIOD: all periodic evaluations together, and the last one."""
    if not data.test:
        return 0.0, 0.0
    segmenter = Segmenter.from_config(cfg, _scaled_model(cfg, data.info), data.info)
    image = data.test[0].load(0)[0][:1024, :1024]
    for _ in range(2):  # The first call warms up.
        began = time.perf_counter()
        segmenter.labels(image).cpu()
    pixels = sum(int(dataset.sizes.prod(1).sum()) for dataset in data.test)
    once = (time.perf_counter() - began) * pixels / math.prod(image.shape[:2])
    periodic = min(9, run_seconds // 30, 1 + 0.05 * run_seconds / once)
    return once * periodic, once * _REPORT_FACTOR


def _scaled_model(cfg: CfgNode, info: DataInfo) -> nn.Module:
    """Random weights, with the input scaled as in a run: 16-bit pixels would overflow fp16."""
    cfg = cfg.clone()
    cfg.MODEL.BACKBONE.PRETRAINED = False
    model = build_model(cfg)
    initialize_from_data(model, info.mean, info.std, info.max_value)
    normalise_by(cfg, model, info.mean, info.std)
    return model
