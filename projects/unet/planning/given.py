"""What the user has settled before planning: overrides, and a checkpoint to fine-tune."""

import json
from collections.abc import Sequence
from pathlib import PurePath

from detectron2.config import CfgNode

from ..checkpoint.files import read_checkpoint
from ..config.values import apply_overrides, merge_values, saved_config
from ..metadata.overrides import flatten
from .plan import Choice

_HEAD_KEYS = ("NAME", "IN_FEATURES", "AUX_FEATURES", "KERNEL_SIZE")
_NETWORK_KEYS = ("MODEL.BACKBONE.", *(f"MODEL.SEM_SEG_HEAD.{key}" for key in _HEAD_KEYS))
_SCALE_KEYS = ("INPUT.SCALE_FACTOR", "INPUT.MIN_SIZE_TRAIN", "INPUT.LETTERBOX")
_SCALE_DETAILS = ("INPUT.MIN_SIZE_", "INPUT.MAX_SIZE_")


class Given:
    """`cfg` has the overrides `opts` in it already."""

    def __init__(self, cfg: CfgNode, opts: Sequence[str]) -> None:
        self.cfg, self._opts, self.keys = cfg.clone(), opts, set(opts[::2])
        self.saved_network, self.saved_scale = _saved_choices(cfg.MODEL.WEIGHTS)
        self.sets_scale = bool(self.keys & set(_SCALE_KEYS))
        self.sets_network = bool(self.saved_network) or any(
            key.startswith(_NETWORK_KEYS) and ".TRANSFORMER" not in key for key in self.keys
        )

    def with_choices(self, choices: list[Choice]) -> CfgNode:
        """The config that a plan of these gives. The overrides win."""
        planned = self.cfg.clone()
        merge_values(planned, {key: value for key, value, _ in choices}, "the plan")
        apply_overrides(planned, self._opts)
        return planned


def _saved_choices(weights: str) -> tuple[list[Choice], list[Choice]]:
    """The network and the scale of the checkpoint that is to be fine-tuned."""
    config = read_checkpoint(weights).config if weights else {}
    if not config:
        return [], []
    saved, default = flatten(saved_config(config)), flatten(saved_config({}))
    reason = f"As in {json.dumps(PurePath(weights).name)}"
    choices = [Choice(key, value, reason) for key, value in saved.items()]
    scale = [
        choice
        for choice in choices
        if choice.key.startswith(_SCALE_KEYS + _SCALE_DETAILS)
        and (choice.key == "INPUT.SCALE_FACTOR" or choice.value != default.get(choice.key))
    ]
    return [choice for choice in choices if choice.key.startswith(_NETWORK_KEYS)], scale
