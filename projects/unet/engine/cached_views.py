"""DATALOADER.CACHED_MEGAPIXELS: a frozen transformer runs before the steps, and not in them."""

import copy
import logging
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import SemanticSegmentor
from torch import Tensor

from ..data.store.cache import Cache, cache_key
from ..devices import fast_dtype
from ..loading.loader import TrainLoader
from ..loading.view_loader import ViewLoader
from ..loading.views import Tokenizer, Views
from ..modeling.backbone import pad_to_multiple
from ..modeling.encoders.windows import WINDOW
from ..modeling.segmentor import is_unet, normalize
from ..modeling.teacher import find_teacher
from .step.losses import ComputeLosses, compute_losses

logger = logging.getLogger(__name__)


def with_cached_views(
    cfg: CfgNode, model: SemanticSegmentor, loader: Any, losses: ComputeLosses = compute_losses
) -> Any:
    """A loader of views for `loader`, if the config asks for that and the run allows it."""
    keys = cfg.DATALOADER
    if keys.CACHED_MEGAPIXELS <= 0:
        return loader
    multiple = getattr(model.backbone, "multiple", 1)
    model = find_teacher(model) or model
    reason = _obstacle(model, loader, losses) or loader.mapper.recipe.obstacle_to_views(multiple)
    if not reason:
        logger.info("Caching the transformer's output for %g megapixels", keys.CACHED_MEGAPIXELS)
        cache, tokenizer = Cache(keys.CACHE_DIR, keys.CACHE_GB), _tokenizer(model, cfg.SOLVER.EAGER)
        views = Views(loader.mapper, tokenizer, 1e6 * keys.CACHED_MEGAPIXELS, cache)
        if views.complete:
            return ViewLoader(loader, views)
        reason = f"they do not fit in {cache.folder}"
    logger.warning("No views are cached, as %s. The transformer runs in each step.", reason)
    return loader


def _obstacle(model: SemanticSegmentor, loader: Any, losses: ComputeLosses) -> str:
    """Why cached tokens might not be those of the images that the network gets."""
    if not is_unet(model) or losses is not compute_losses:
        return "the network or its losses are your own"
    if not model.backbone.transformer or not model.backbone.transformer.is_frozen:
        return "the network has no frozen transformer"
    if type(loader) is not TrainLoader or loader.mapper.augmentations is not None:
        return "the loader or its augmentations are your own"
    return ""


def _tokenizer(model: SemanticSegmentor, eager: bool) -> Tokenizer:
    backbone, device = model.backbone, model.pixel_mean.device
    dtype = torch.float32 if eager else fast_dtype(device)
    scaling = model.pixel_mean, model.pixel_std, *backbone.standardize.buffers()
    tensors = *scaling, *backbone.transformer.state_dict().values()
    key = cache_key([device.type, dtype, backbone.transformer, *(x.cpu().numpy() for x in tensors)])
    transformer = copy.deepcopy(backbone.transformer).eval()
    transformer.prepare_inference(dtype)

    @torch.no_grad()
    def run(pixels: Tensor) -> Tensor:
        images = backbone.standardize(normalize(model, pixels.to(device)))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            return transformer(pad_to_multiple(images, transformer.stride))

    stride = transformer.stride
    return Tokenizer(run, key, stride, transformer.width, WINDOW * stride)
