"""Which augmentations to apply, and how strongly."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

from detectron2.config import CfgNode

from ..errors import UserError

_FLIPS = ("horizontal", "vertical", "both", "none")
_CROP_TYPES = ("absolute", "absolute_range", "relative", "relative_range")
_LIMITS = {
    "aspect": (1, 10),
    "translate": (0, 1),
    "rotate": (0, 180),
    "hue": (0, 0.5),
    "saturation": (0, 1),
    "value": (0, 1),
    "gamma": (0.1, 10),
    "noise": (0, 10),
    "blur": (0, 10),
    "cutout": (0, 1),
    "cutmix": (0, 1),
    "mixup": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The INPUT keys as plain arguments, with the same meanings and defaults.

    `crop_size=None` means no crop. The fields from `scale` on are the INPUT.AUG keys.
    """

    min_size: Sequence[int] = (0,)
    min_size_sampling: str = "choice"
    max_size: int = 100_000
    letterbox: Sequence[int] = ()
    crop_type: str = "absolute"
    crop_size: Sequence[float] | None = None
    rare_class_share: float = 0.33
    flip: str = "horizontal"
    brightness: Sequence[float] | None = None
    contrast: Sequence[float] | None = None
    scale: Sequence[float] = (1.0, 1.0)
    aspect: float = 1.0
    translate: float = 0.0
    rotate: float = 0.0
    quarter_turns: bool = False
    hue: float = 0.0
    saturation: float = 0.0
    value: float = 0.0
    gamma: float = 1.0
    noise: float = 0.0
    blur: float = 0.0
    cutout: float = 0.0
    cutmix: float = 0.0
    mixup: float = 0.0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Recipe":
        inputs = cfg.INPUT
        if inputs.COLOR_AUG_SSD or inputs.CROP.SINGLE_CATEGORY_MAX_AREA < 1:
            raise UserError(
                "INPUT.COLOR_AUG_SSD and INPUT.CROP.SINGLE_CATEGORY_MAX_AREA are not supported. "
                "Use INPUT.AUG.HUE, SATURATION and VALUE and INPUT.CROP.RARE_CLASS_SHARE, or "
                "return the stock augmentations from the trainer's get_train_aug."
            )
        return cls(
            min_size=inputs.MIN_SIZE_TRAIN,
            min_size_sampling=inputs.MIN_SIZE_TRAIN_SAMPLING,
            max_size=inputs.MAX_SIZE_TRAIN,
            letterbox=inputs.LETTERBOX,
            crop_type=inputs.CROP.TYPE,
            crop_size=inputs.CROP.SIZE if inputs.CROP.ENABLED else None,
            rare_class_share=inputs.CROP.RARE_CLASS_SHARE,
            flip=inputs.RANDOM_FLIP,
            brightness=inputs.ENABLE_RANDOM_BRIGHTNESS,
            contrast=inputs.ENABLE_RANDOM_CONTRAST,
            **{key.lower(): value for key, value in inputs.AUG.items()},
        )

    @property
    def mixes(self) -> bool:
        return self.cutmix > 0 or self.mixup > 0

    def without_colour(self) -> "Recipe":
        off = dict.fromkeys(("hue", "saturation", "value", "noise", "blur"), 0.0)
        return replace(self, brightness=None, contrast=None, gamma=1.0, **off)  # type: ignore[arg-type]

    def obstacle_to_views(self, multiple: int) -> str:
        """Why its samples are not crops along a grid of `multiple` pixels; "" if they are."""
        if self.mixes or self.cutout:
            return "INPUT.AUG.CUTMIX, MIXUP or CUTOUT is on"
        crop = self.crop_size if self.crop_type == "absolute" else None
        if not crop or any(side % multiple for side in crop):
            return f"INPUT.CROP is no absolute size in multiples of {multiple}"
        return ""

    def __post_init__(self) -> None:
        self._check_resize()
        self._check_crop()
        _expect(self.flip in _FLIPS, "RANDOM_FLIP", self.flip, f"one of {', '.join(_FLIPS)}")
        for name, factors in (("BRIGHTNESS", self.brightness), ("CONTRAST", self.contrast)):
            fine = factors is None or _is_range(factors)
            _expect(fine, f"ENABLE_RANDOM_{name}", factors, "None or a range such as (0.7, 1.3)")
        fine = _is_range(self.scale) and self.scale[0] > 0
        _expect(fine, "AUG.SCALE", self.scale, "a range above 0, such as (0.5, 2.0)")
        for name, (low, high) in _LIMITS.items():
            value = getattr(self, name)
            _expect(low <= value <= high, f"AUG.{name.upper()}", value, f"from {low} to {high}")

    def _check_resize(self) -> None:
        sizes, sampling = self.min_size, self.min_size_sampling
        fine = sampling in ("choice", "range")
        _expect(fine, "MIN_SIZE_TRAIN_SAMPLING", sampling, "choice or range")
        _expect(_are_whole(sizes, 0), "MIN_SIZE_TRAIN", sizes, "sizes in pixels, such as (512,)")
        if sampling == "range":
            fine = _is_range(sizes) and (sizes[0] > 0 or sizes[1] == 0)
            _expect(fine, "MIN_SIZE_TRAIN", sizes, "(smallest, largest) for range sampling")
        _expect(self.max_size > 0, "MAX_SIZE_TRAIN", self.max_size, "above 0")
        fine = not self.letterbox or (_are_whole(self.letterbox, 1) and len(self.letterbox) == 2)
        _expect(fine, "LETTERBOX", self.letterbox, "() or (height, width)")

    def _check_crop(self) -> None:
        kind, size, share = self.crop_type, self.crop_size, self.rare_class_share
        if size is None:
            return
        _expect(kind in _CROP_TYPES, "CROP.TYPE", kind, f"one of {', '.join(_CROP_TYPES)}")
        _expect(0 <= share <= 1, "CROP.RARE_CLASS_SHARE", share, "from 0 to 1")
        if kind == "absolute":
            fine, wanted = _are_whole(size, 1), "(height, width) in pixels"
        elif kind == "absolute_range":
            fine, wanted = _are_whole(size, 1) and _is_range(size), "(smallest, largest) in pixels"
        else:
            fine = _are_numbers(size) and all(0 < side <= 1 for side in size)
            wanted = "two shares of the image, above 0 and at most 1,"
        _expect(fine and len(size) == 2, "CROP.SIZE", size, f"{wanted} when CROP.TYPE is {kind}")


def _expect(fine: bool, key: str, value: object, wanted: str) -> None:
    if not fine:
        raise UserError(f"INPUT.{key} is {value!r}, but must be {wanted}.")


def _are_numbers(values: Sequence[float]) -> bool:
    is_sequence = isinstance(values, Sequence) and len(values) > 0
    return is_sequence and all(isinstance(value, Real) for value in values)


def _are_whole(values: Sequence[float], least: int) -> bool:
    return _are_numbers(values) and all(value >= least and value % 1 == 0 for value in values)


def _is_range(values: Sequence[float]) -> bool:
    return _are_numbers(values) and len(values) == 2 and 0 <= values[0] <= values[1]
