"""`unet export --int8`: calibrate on training images, and hold the score on validation images."""

import itertools
import logging
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode
from onnx import ModelProto

from ..checkpoint.files import read_checkpoint
from ..data.dataset import Data, Dataset
from ..data.opening import open_data
from ..engine.run.lineage import history_of
from ..errors import UserError
from ..evaluation.loop import evaluate_dataset
from ..inference.arrays import softmax, to_host
from ..inference.runtimes.onnx.model_file import Shape
from ..inference.segmenter import NetworkSegmenter
from ..inference.views.rescaling import Rescaling
from ..metadata.info import DataInfo
from .graphs import LOGITS, tensors_of
from .quantizing import Quantizer

logger = logging.getLogger(__name__)

MOST_LOST = 0.5  # Points of mIoU
_CROPS, _RANKING_CROPS, _SIDE = 32, 6, 256
_TIMED_IMAGES = 5


class Score(NamedTuple):
    miou: float
    seconds: float  # For a typical validation image


class Comparison(NamedTuple):
    checkpoint: Score
    int8: Score
    layers: int
    float_layers: int


def open_both_splits(name: str, cfg: CfgNode, info: DataInfo) -> Data:
    """Read as the model's own data was, with what it was trained on kept out of the score."""
    if not name:
        raise UserError("--int8 needs a data set, and the name is empty.")
    history = history_of(read_checkpoint(cfg.MODEL.WEIGHTS, peek=True), cfg)
    cache = {"cache_dir": cfg.DATALOADER.CACHE_DIR, "cache_gb": cfg.DATALOADER.CACHE_GB}
    data = open_data([name], saved=info, history=history, **cache)
    if not data.train or not data.test or not len(data.test[0]):
        raise UserError(f"--int8 needs training and validation images, and {name} lacks either.")
    return data


def quantize(
    network: ModelProto,
    shape: Shape,
    data: Data,
    reference: NetworkSegmenter,
    segmenter_of: Callable[[ModelProto], NetworkSegmenter],
) -> tuple[ModelProto, Comparison]:
    """The network with as few layers in float as keep the score of `reference`."""
    assert data.train
    crops = _crops(data.train, reference, shape)
    quantizer, wanted = Quantizer(network, crops), _score(reference, data.test[0])
    layers, kept, best = quantizer.layers, 0, 0.0
    while kept <= len(layers) / 2:
        if kept == 1:
            layers = _most_sensitive_first(quantizer, crops[:_RANKING_CROPS])
        quantized = quantizer.quantized(layers[kept:])
        score = _score(segmenter_of(quantized), data.test[0])
        if score.miou >= wanted.miou - MOST_LOST:
            return quantized, Comparison(wanted, score, len(layers), kept)
        logger.warning("With %d layer(s) in float, INT8 scores %.2f mIoU.", kept, score.miou)
        half, best = len(layers) // 2, max(best, score.miou)
        kept = min(max(2 * kept, 1), half) if kept < half else len(layers)
    raise UserError(
        f"INT8 scores at best {best:.2f} mIoU, and the checkpoint {wanted.miou:.2f}. At most "
        f"{MOST_LOST} may be lost, so nothing was written. Export without --int8."
    )


def _crops(dataset: Dataset, segmenter: NetworkSegmenter, shape: Shape) -> list[np.ndarray]:
    """1,C,h,w as the network takes them, around each class in turn, so that rare ones count."""
    random, crops = np.random.default_rng(0), []
    classes = itertools.cycle([rows for rows in dataset.anchors if len(rows)])
    for anchors in itertools.islice(classes, max(_CROPS, dataset.info.num_classes)):
        index, *place = random.choice(anchors)
        image = dataset.load(index)[0]
        view = segmenter.views(len(image), image.shape[1], float(dataset.zooms[index]))[0]
        if isinstance(view, Rescaling):
            image = _around(image, place, _SIDE * view.old // view.new)
        seen = view.enter(np.moveaxis(image, 2, 0)[None].astype(np.float32))[0]
        place = np.multiply(place, seen.shape[1:]) // dataset.sizes[index]
        crop = shape.padded(_around(np.moveaxis(seen, 0, 2), place, _SIDE)[None]) - shape.centre
        crops.append(np.ascontiguousarray(np.moveaxis(crop, 3, 1), np.float32))
    return crops


def _around(image: np.ndarray, place: np.ndarray | list[int], side: int) -> np.ndarray:
    room = np.subtract(image.shape[:2], side).clip(min=0)
    top, left = np.subtract(place, side // 2).clip(0, room)
    return image[top : top + side, left : left + side]


def _most_sensitive_first(quantizer: Quantizer, crops: list[np.ndarray]) -> list[str]:
    """By how far the probabilities move when a layer alone is in INT8."""

    def probabilities(layers: list[str]) -> np.ndarray:
        results = tensors_of(quantizer.quantized(layers), [LOGITS], crops)
        return np.concatenate([softmax(result[LOGITS]).ravel() for result in results])

    exact = probabilities([])
    return sorted(quantizer.layers, key=lambda x: -np.square(probabilities([x]) - exact).sum())


def _score(segmenter: NetworkSegmenter, dataset: Dataset) -> Score:
    miou, seconds = evaluate_dataset(segmenter, dataset)["sem_seg"]["mIoU"], []
    index = dataset.typical_index
    image, zoom = dataset.load(index)[0], float(dataset.zooms[index])
    for _ in range(_TIMED_IMAGES):
        began = time.perf_counter()
        to_host(segmenter.labels(image, zoom))
        seconds.append(time.perf_counter() - began)
    return Score(miou, statistics.median(seconds))
