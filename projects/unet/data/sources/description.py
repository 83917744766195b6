"""The description file: whatever cannot be inferred from a folder."""

import difflib
import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...io.yaml_file import read_yaml
from ...metadata.labels import MAX_CLASSES, Color, unpack_color

DESCRIPTION_NAME = "dataset.yaml"


@dataclass
class Legend:
    """What the user, or a labelling tool's own files, say about the labels."""

    names: list[str] = field(default_factory=list)  # In the order of the class ids
    keys: dict[str, Any] = field(default_factory=dict)  # Name -> values, colours or labels
    void: list[Any] = field(default_factory=list)  # The same; "other" is all that is not named
    colors: dict[str, Color] = field(default_factory=dict)
    painted: bool = False  # The colours are those of the masks, not only for display
    encoding: str = ""
    class_from_folder: bool | None = None
    ignore_value: int | None = None  # A registered data set's ignore_label

    def __bool__(self) -> bool:
        return self != Legend()

    def digest(self) -> str:
        """Checkpoints store it, so the fields' names, order and defaults must stay."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


@dataclass
class Description:
    root: Path
    file: Path | None = None
    format: str = ""
    images: str = ""
    masks: str = ""
    image_suffix: tuple[str, ...] = ()
    mask_suffix: tuple[str, ...] = ()
    resize_masks: bool = False
    splits: dict[str, list[str]] = field(default_factory=dict)
    groups: str = ""
    val_share: float = 0.2
    unlabelled: str = ""
    exif: str = "apply"
    alpha: str = "keep"
    no_data: float | None = None  # NaN: the images have no such value, whatever their tags say
    legend: Legend = field(default_factory=Legend)

    @property
    def where(self) -> str:
        """Where a line that settles a question goes."""
        if self.file:
            return str(self.file)
        return f"{self.root / DESCRIPTION_NAME} (or to any F.yaml, given as F.yaml@{self.root})"


def parse_color(value: Any) -> Color | None:
    """`#rrggbb`, `r,g,b` or three numbers."""
    if isinstance(value, str):
        if re.fullmatch(r"#[0-9a-fA-F]{6}", value):
            return unpack_color(int(value[1:], 16))
        value = [int(part) if part.strip().isdecimal() else None for part in value.split(",")]
    is_triple = isinstance(value, list | tuple) and len(value) == 3
    if is_triple and all(isinstance(part, int) and 0 <= part <= 255 for part in value):
        return value[0], value[1], value[2]
    return None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError('expected one value (a colour needs quotes: "#ff0000")')
    return value


def _texts(value: Any) -> tuple[str, ...]:
    return tuple(map(_text, as_list(value)))


def _path(value: Any) -> str:
    return _text(value).replace("\\", "/")


def _one_of(*choices: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if _text(value).lower() not in choices:
            raise ValueError(f"expected {' or '.join(choices)}")
        return value.lower()

    return parse


def _yes_or_no(value: Any) -> bool:
    return _one_of("true", "false", "yes", "no")(value) in ("true", "yes")


def _mapping(value: Any, parse: Callable[[Any], Any]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("expected `name: value` entries")
    return {name: parse(entry) for name, entry in value.items()}


def _color(value: Any) -> Color:
    color = parse_color(",".join(map(_text, as_list(value))))
    if color is None:
        raise ValueError(f'{value} is not a colour such as "#ff0000" or [255, 0, 0]')
    return color


def _keys(value: Any) -> list[str]:
    return [",".join(map(_text, as_list(item))) for item in as_list(value)]


def _classes(value: Any) -> dict[str, list[str] | None]:
    if isinstance(value, dict):
        classes = _mapping(value, _keys)
        is_named = all(
            len(e) == 1 and not e[0].isdecimal() and not parse_color(e[0]) for e in classes.values()
        )
        values = [key for key in classes if key != "other"]
        # `0: sky`, the value first
        if is_named and values and all(key.isdecimal() for key in values):
            order = sorted(values, key=int) + ["other"] * ("other" in classes)
            names = dict.fromkeys(classes[key][0] for key in order)
            return {name: [key for key in classes if classes[key] == [name]] for name in names}
        return classes
    if not isinstance(value, list):
        raise ValueError("expected [first, second, ...] or `name: value` entries")
    if len(set(map(_text, value))) < len(value):
        raise ValueError(f"{max(value, key=value.count)} is given twice")
    return dict.fromkeys(value)


def _share(value: Any) -> float:
    if not 0 < float(_text(value)) < 1:
        raise ValueError("expected a number between 0 and 1")
    return float(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "root": _path,
    "format": lambda value: _text(value).lower(),
    "images": _path,
    "masks": _path,
    "image_suffix": _texts,
    "mask_suffix": _texts,
    "resize_masks": _yes_or_no,
    "splits": lambda value: _mapping(value, lambda entry: [_path(e) for e in as_list(entry)]),
    "groups": lambda value: re.compile(_text(value)).pattern,
    "val_share": _share,
    "unlabelled": _one_of("skip", "background"),
    "exif": _one_of("apply", "ignore"),
    "alpha": _one_of("keep", "drop"),
    "no_data": lambda value: float("nan" if _text(value).lower() == "none" else value),
    "classes": _classes,
    "void": _keys,
    "colors": lambda value: _mapping(value, _color),
    "encoding": _one_of("index", "color", "threshold"),
    "class_from_folder": _yes_or_no,
}


def is_data_yaml(file: Path) -> bool:
    """Whether it is Ultralytics' file. One that also has a description's keys is a description."""
    keys = read_yaml(file).keys()
    return "names" in keys and not keys & _PARSERS.keys()


def load_description(file: Path, base: Path) -> Description:
    """`base` is the folder that `root` is relative to."""
    entries = {}
    for key, value in read_yaml(file).items():
        if key not in _PARSERS:
            close = difflib.get_close_matches(key.lower(), _PARSERS, 1)
            known = f"the keys are {', '.join(_PARSERS)}"
            advice = f"did you mean `{close[0]}`?" if close else known
            raise UserError(f"{file}: unknown key `{key}`; {advice}")
        try:
            entries[key] = _PARSERS[key](value)
        except (ValueError, re.error) as error:
            raise UserError(f"{file}: `{key}`: {error}") from error

    classes = entries.pop("classes", {})
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{file}: {len(classes)} classes are past the limit of {MAX_CLASSES}")
    legend = Legend(
        names=list(classes),
        keys={name: keys for name, keys in classes.items() if keys is not None},
        **{key.name: entries.pop(key.name) for key in fields(Legend) if key.name in entries},
    )
    root = base / Path(entries.pop("root", ".")).expanduser()
    return Description(root, file, legend=legend, **entries)
