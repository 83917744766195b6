"""Whether a run gets a vision transformer, as a part or as a teacher, and the time for it."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..augment.recipe import Recipe
from ..data.dataset import Data, Dataset
from ..engine.distributed.launch import Processes
from ..engine.teaching import LEVELS, with_neck
from ..errors import UserError
from ..modeling.encoders.download import can_download
from . import rules, timing
from .deadline import LEAST_STEPS
from .given import Given
from .plan import Choice

logger = logging.getLogger(__name__)

NAME = "vit_small_patch14_dinov2.lvd142m"
_OWN, _TEACHER = "MODEL.BACKBONE.TRANSFORMER", "MODEL.TEACHER."
_CACHED, _STRIDE = "DATALOADER.CACHED_MEGAPIXELS", 2 ** (LEVELS - 1)
# Of the budget, at most
_SCORING_SHARE, _CACHING_SHARE, _TEACHERS_STEPS, _TEACHERS_CACHING = 0.35, 0.25, 0.17, 0.05
_MOST_PASSES = 6  # Over the data, in views
_LEAST_VIEWS = 5  # For each class
_VIEW_PIXELS, _OUTPUT_BYTES = 512**2, 6  # The latter for each pixel
_ZOOM, _THIN, _PASSES_TO_ZOOM = 1.5, 3, 3
_ZOOMED_SHARE = 0.25  # Of the budget, for scoring enlarged images


@dataclass(frozen=True)
class Room:
    """What the run has to spend. Pixels are counted at the network's `scale`."""

    seconds: float
    work: float
    scale: float
    thickness: float  # Of the thinnest class; infinite if the scale is settled
    processes: Processes
    pretrained: bool

    @property
    def runs_in_step(self) -> bool:
        """On a GPU, making views on the host would take longer than it saves."""
        return self.processes.on_gpus or self.work >= rules.AMPLE_WORK

    def pixels_of(self, *datasets: Dataset | None) -> float:
        return sum(float(part.sizes.prod(1).sum()) for part in datasets if part) * self.scale**2


def choose_transformer(
    given: Given, cfg: CfgNode, data: Data, room: Room, fast: bool
) -> list[Choice]:
    """The choices to add to `cfg`. With `fast`, the transformer at most teaches."""
    planner = _Planner(given, cfg, data, room)
    return planner.teacher() if fast or cfg.MODEL.TEACHER.TRANSFORMER else planner.own()


class _Planner:
    def __init__(self, given: Given, cfg: CfgNode, data: Data, room: Room) -> None:
        self.given, self.cfg, self.data, self.room = given, cfg, data, room
        self.named = cfg.MODEL.BACKBONE.TRANSFORMER or cfg.MODEL.TEACHER.TRANSFORMER
        self.name = self.named or NAME
        self.no_views = Recipe.from_config(cfg).obstacle_to_views(_STRIDE)
        self.passes = room.work / room.pixels_of(data.train)
        self.batch_pixels = cfg.SOLVER.IMS_PER_BATCH * math.prod(cfg.INPUT.CROP.SIZE)

    def own(self) -> list[Choice]:
        room, chosen = self.room, []
        if not self.named:
            if _OWN in self.given.keys or self.given.sets_network:
                return []
            if reason := self._obstacle(teaches=False):
                return [Choice(_OWN, "", f"None, as {reason}")]
            chosen.append(Choice(_OWN, NAME, "--fast would predict sooner, without it"))
        if not self.given.sets_network:
            channels = with_neck(self.cfg.MODEL.BACKBONE.UNET_CHANNELS)
            chosen.append(Choice("MODEL.BACKBONE.UNET_CHANNELS", channels, "It gives the last"))
        chosen.append(
            Choice("SOLVER.BASE_LR", 0.003, "Higher rates scored worse with a transformer")
        )
        chosen.append(Choice("SOLVER.WEIGHT_DECAY", 0.01, ""))
        zoom = self._zoom()
        zoom = zoom if zoom > 1 and self._scoring() * zoom**2 <= _ZOOMED_SHARE * room.seconds else 1
        if zoom > 1:
            chosen.append(Choice("INPUT.SCALE_FACTOR", zoom, "Finer tokens, for a thin class"))
        if not (room.runs_in_step or self.no_views or self.cfg.SOLVER.TRANSFORMER_LR_FACTOR):
            most = _MOST_PASSES * room.pixels_of(self.data.train) * zoom**2
            chosen.append(self._views(_CACHED, _CACHING_SHARE, most))
        return chosen

    def teacher(self) -> list[Choice]:
        data, room = self.data, self.room
        if self.cfg.MODEL.BACKBONE.TRANSFORMER:
            raise UserError(
                f"--fast ships no transformer, but MODEL.WEIGHTS or {_OWN} brings one. "
                "Leave one out."
            )
        if not self.named and (reason := self._obstacle(teaches=True)):
            if data.unlabelled:
                logger.warning("The unlabelled images are not used, as %s.", reason)
            return [Choice(_TEACHER + "TRANSFORMER", "", f"None, as {reason}")]
        whole = room.pixels_of(data.train, data.unlabelled)
        zoom = self._zoom() if self._affordable(_CACHING_SHARE, _ZOOM) >= 2 * whole else 1.0
        steps = max(round(_TEACHERS_STEPS * room.work / self.batch_pixels), LEAST_STEPS)
        if "SOLVER.MAX_ITER" in self.given.keys:
            steps = min(steps, self.cfg.SOLVER.MAX_ITER)
        chosen = [
            Choice(_TEACHER + "TRANSFORMER", self.name, "Teaches, and is not shipped"),
            Choice(_TEACHER + "MAX_ITER", steps, ""),
            Choice(_TEACHER + "ZOOM", zoom, "Finer tokens, for a thin class" * (zoom > 1)),
            self._views(_CACHED, _CACHING_SHARE, _MOST_PASSES * whole, zoom),
        ]
        if not room.runs_in_step:
            most = _MOST_PASSES * room.pixels_of(data.train) * zoom**2
            chosen.append(self._views(_TEACHER + "CACHED_MEGAPIXELS", _TEACHERS_CACHING, most))
        if data.unlabelled:
            count = f"{len(data.unlabelled)} images"
            chosen.append(Choice("DATASETS.UNLABELLED", data.unlabelled.name, count))
        return chosen

    def _obstacle(self, teaches: bool) -> str:
        """Why a transformer would not pay; "" if it would."""
        data, room = self.data, self.room
        assert data.train
        if _TEACHER + "TRANSFORMER" in self.given.keys and teaches:
            return "an override turns the teacher off"
        if not room.pretrained or self.cfg.MODEL.SEM_SEG_HEAD.NAME != "UnetSemSegHead":
            return "the network is no UNet with pretrained weights"
        if teaches and not data.unlabelled:
            return "with no unlabelled images, the time is better spent on the labels"
        if not (teaches or room.runs_in_step) and self._is_plain():
            return "two classes in grey images score as well without it"
        if not teaches and self._scoring() > _SCORING_SHARE * room.seconds:
            return f"it would take {self._scoring():.0f} seconds on the validation images"
        if teaches or not room.runs_in_step:
            if self.no_views:
                return f"no views can be cached where {self.no_views}"
            whole = room.pixels_of(data.train)
            views = _LEAST_VIEWS * data.info.num_classes
            least = min(views * min(whole / len(data.train), _VIEW_PIXELS), whole)
            if self._affordable(_CACHING_SHARE) < least:
                return "the time or the cache would hold too few views"
        return "" if can_download(NAME) else f"{NAME} could not be downloaded"

    def _is_plain(self) -> bool:
        """Grey images may be stored as three equal channels."""
        info = self.data.info
        is_grey = np.allclose([info.mean, info.std], [info.mean[:1], info.std[:1]], 1e-4)
        return info.num_classes == 2 and bool(is_grey)

    def _zoom(self) -> float:
        has_time = self.passes / _ZOOM**2 >= _PASSES_TO_ZOOM
        return _ZOOM if has_time and self.room.thickness < _THIN else 1.0

    def _scoring(self) -> float:
        processes = self.room.processes
        seconds = self.room.pixels_of(*self.data.test) * timing.transformer_seconds(
            self.cfg, self.name
        )
        return seconds / (processes.size if processes.on_gpus else 1)

    def _affordable(self, share: float, teachers_zoom: float = 0) -> float:
        """The pixels of views that this share of the budget makes, and that the cache holds."""
        image = self.data.info.image
        output = self.data.info.num_classes / 8 if teachers_zoom else _OUTPUT_BYTES
        pixel_bytes = image.channels * np.dtype(image.dtype).itemsize + 2 + output
        stored = 2 * share * self.cfg.DATALOADER.CACHE_GB * 1e9 / pixel_bytes
        seconds = timing.view_seconds(self.cfg, self.name, teachers_zoom)
        return min(share * self.room.seconds / seconds, stored)

    def _views(self, key: str, share: float, most: float, teachers_zoom: float = 0) -> Choice:
        pixels = min(self._affordable(share, teachers_zoom), most)
        if "SOLVER.MAX_ITER" in self.given.keys:
            pixels = min(pixels, self.cfg.SOLVER.MAX_ITER * self.batch_pixels / 2)
        seconds = pixels * timing.view_seconds(self.cfg, self.name, teachers_zoom)
        return Choice(key, float(f"{pixels / 1e6:.2g}"), f"Of views, made in {seconds:.0f} seconds")
