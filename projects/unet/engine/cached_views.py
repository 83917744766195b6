"""DATALOADER.CACHED_MEGAPIXELS: a frozen network runs before the steps, and not in them."""

import copy
import logging
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import SemanticSegmentor

from ..data.dataset import Dataset
from ..data.store.cache import Cache, cache_key
from ..devices import fast_dtype
from ..loading.loader import TrainLoader
from ..loading.mapper import UnetDatasetMapper
from ..loading.view_loader import ViewLoader
from ..loading.views import FrozenNetwork, Views
from ..modeling.backbone import pad_to_multiple
from ..modeling.encoders.windows import WINDOW
from ..modeling.segmentor import is_unet, normalize
from .step.losses import ComputeLosses, compute_losses

logger = logging.getLogger(__name__)


def with_cached_tokens(
    cfg: CfgNode, model: SemanticSegmentor, loader: Any, losses: ComputeLosses = compute_losses
) -> Any:
    """A loader of views for `loader`, if the config asks for that and the run allows it."""
    if cfg.DATALOADER.CACHED_MEGAPIXELS <= 0:
        return loader
    reason = obstacle_to_views(model, loader, losses)
    if not reason and not (model.backbone.transformer and model.backbone.transformer.is_frozen):
        reason = "the network has no frozen transformer"
    if not reason and (views := load_views(cfg, loader, _transformer_of(model, cfg.SOLVER.EAGER))):
        return views
    reason = reason or "they do not fit in the cache"
    logger.warning("No views are cached, as %s. The transformer runs in each step.", reason)
    return loader


def load_views(
    cfg: CfgNode, loader: TrainLoader, network: FrozenNetwork, unlabelled: Dataset | None = None
) -> ViewLoader | None:
    """None if the cache lacks the room."""
    keys, mappers = cfg.DATALOADER, [loader.mapper]
    if unlabelled:
        mappers.append(UnetDatasetMapper(cfg, dataset=unlabelled, recipe=loader.mapper.recipe))
    logger.info("Caching %g megapixels of views", keys.CACHED_MEGAPIXELS)
    cache = Cache(keys.CACHE_DIR, keys.CACHE_GB)
    views = Views(mappers, network, 1e6 * keys.CACHED_MEGAPIXELS, cache)
    return ViewLoader(loader, views) if views.complete else None


def obstacle_to_views(model: SemanticSegmentor, loader: Any, losses: ComputeLosses) -> str:
    """Why a cached output might not be that of the images which the model gets."""
    if not is_unet(model) or losses is not compute_losses:
        return "the network or its losses are your own"
    if type(loader) is not TrainLoader or loader.mapper.augmentations is not None:
        return "the loader or its augmentations are your own"
    return loader.mapper.recipe.obstacle_to_views(model.backbone.multiple)


def _transformer_of(model: SemanticSegmentor, eager: bool) -> FrozenNetwork:
    backbone, device = model.backbone, model.pixel_mean.device
    dtype = torch.float32 if eager else fast_dtype(device)
    scaling = model.pixel_mean, model.pixel_std, *backbone.standardize.buffers()
    tensors = *scaling, *backbone.transformer.state_dict().values()
    key = cache_key([device.type, dtype, backbone.transformer, *(x.cpu().numpy() for x in tensors)])
    transformer = copy.deepcopy(backbone.transformer).eval()
    transformer.prepare_inference(dtype)

    @torch.no_grad()
    def run(pixels: np.ndarray) -> tuple[np.ndarray, None]:
        raw = torch.from_numpy(pixels.astype(np.float32)).to(device).permute(2, 0, 1)[None]
        images = pad_to_multiple(backbone.standardize(normalize(model, raw)), transformer.stride)
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return transformer(images)[0].permute(1, 2, 0).half().cpu().numpy(), None

    stride = transformer.stride
    return FrozenNetwork(run, key, stride, transformer.width, WINDOW * stride)
