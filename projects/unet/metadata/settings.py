"""The config's keys that prediction obeys. A config is a CfgNode, or the same as nested dicts."""

import statistics
from collections.abc import Mapping
from typing import Any

_SIZES = "MIN_SIZE_TRAIN", "MAX_SIZE_TRAIN", "MIN_SIZE_TEST", "MAX_SIZE_TEST"


def prediction_config(cfg: Mapping[str, Any]) -> dict[str, Any]:
    """All that `segmenter_options` reads."""
    return {
        "INPUT": {key: cfg["INPUT"][key] for key in ("SCALE_FACTOR", "LETTERBOX", *_SIZES)},
        "TEST": {key: cfg["TEST"][key] for key in ("MODE", "CROP_SIZE", "STRIDE", "AUG")},
    }


def segmenter_options(cfg: Mapping[str, Any]) -> dict[str, Any]:
    inputs, test, aug = cfg["INPUT"], cfg["TEST"], cfg["TEST"]["AUG"]
    min_size, max_size = test_size(cfg)
    return {
        "scale_factor": inputs["SCALE_FACTOR"],
        "min_size": min_size,
        "max_size": max_size,
        "letterbox": inputs["LETTERBOX"],
        "mode": test["MODE"],
        "crop_size": test["CROP_SIZE"],
        "stride": test["STRIDE"],
        "flip": aug["ENABLED"] and aug["FLIP"],
        "scales": aug["SCALES"] if aug["ENABLED"] else (1.0,),
        "min_sizes": aug["MIN_SIZES"] if aug["ENABLED"] else (),
        "aug_max_size": aug["MAX_SIZE"],
    }


def test_size(cfg: Mapping[str, Any]) -> tuple[int, int]:
    """The shorter side to predict at (0: native), and the limit of the longer side.

    `MIN_SIZE_TEST` 0 means the training scale: the median of `MIN_SIZE_TRAIN`.
    """
    trained_sides, trained_limit, side, limit = (cfg["INPUT"][key] for key in _SIZES)
    return (
        (side, limit) if side else (round(statistics.median(trained_sides or [0])), trained_limit)
    )
