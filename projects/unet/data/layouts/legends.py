"""The files in which labelling tools name their classes."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from ...errors import UserError
from ..description import Description, Legend, parse_color, read_text
from ..label_reading import BACKGROUND

IGNORE_LABEL = "__ignore__"
_ONE_IMAGES_NAMES = "label_names.txt"  # LabelMe's export of a single image


def read_legend(description: Description, files: list[str]) -> Legend:
    """The legend that lies with the data, unless the description names the classes itself."""
    named = bool(description.legend.names)
    # No description can mend ids that differ from image to image.
    for file_name, parse in ({_ONE_IMAGES_NAMES: _names} if named else _READERS).items():
        paths = [description.root / f for f in files if f.rpartition("/")[2].lower() == file_name]
        legends = [parse(path, _lines(path)) for path in paths]
        for path, legend in zip(paths, legends, strict=True):
            if len(set(legend.names)) < len(legend.names):
                raise UserError(f"{path}: names {max(legend.names, key=legend.names.count)} twice")
            if legend != legends[0]:
                raise UserError(f"{path}: names other classes than {paths[0]}")
        if legends and not named:
            return legends[0]
    return Legend()


def _lines(path: Path) -> list[str]:
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line for line in lines if line.strip(",;")]


def _rows(lines: list[str]) -> list[list[str]]:
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _names(path: Path, lines: list[str]) -> Legend:
    """One name a line, as LabelMe and YOLO write it, or each after its id."""
    names = [line for line in lines if line != IGNORE_LABEL]
    matches = (re.fullmatch(r"(\d+)[\s:,;=]+(.+)", name) for name in names)
    numbered = {int(match[1]): match[2] for match in matches if match}
    if names and len(set(numbered.values())) == len(names):
        numbered.setdefault(0, BACKGROUND)
        if max(numbered) < len(numbered):
            names = [numbered[class_id] for class_id in sorted(numbered)]
    return Legend(names=names)


def _painted(path: Path, entries: list[tuple[str, str]], form: str) -> Legend:
    legend = Legend(painted=True)
    for name, text in entries:
        color = parse_color(text)
        if color is None or not name:
            raise UserError(f"{path}: expected `{form}`, at `{name or text}`")
        legend.names.append(name)
        legend.colors[name] = color
    return legend


def _cvat(path: Path, lines: list[str]) -> Legend:
    cells = [[*line.rsplit(":", 3), ""] for line in lines if not line.startswith("#")]
    return _painted(path, [(row[0].strip(), row[1]) for row in cells], "name:r,g,b::")


def _class_dict(path: Path, lines: list[str]) -> Legend:
    entries = [(row[0], ",".join(row[1:4])) for row in _rows(lines)]
    header = entries and entries[0][1].lower() in ("r,g,b", "red,green,blue")
    return _painted(path, entries[bool(header) :], "name,r,g,b")


def _roboflow(path: Path, lines: list[str]) -> Legend:
    header, *rows = _rows(lines) or [[]]
    header = [cell.lower() for cell in header]
    if not {"pixel value", "class"} <= set(header) or not rows:
        raise UserError(f"{path}: expected the line `Pixel Value, Class`, then one line a class")
    keys: dict[str, list[str]] = {}
    for row in rows:
        cells = dict(zip(header, row, strict=False))
        value, name = cells.get("pixel value", ""), cells.get("class")
        if not value.isdecimal() or not name or any(row[len(header) :]):
            raise UserError(f"{path}: expected a whole number and a name, at `{', '.join(row)}`")
        keys.setdefault(name, []).append(value)
    return Legend(names=sorted(keys, key=lambda name: int(keys[name][0])), keys=keys)


_READERS: dict[str, Callable[[Path, list[str]], Legend]] = {
    "labelmap.txt": _cvat,
    "_classes.csv": _roboflow,
    "class_dict.csv": _class_dict,
    "class_names.txt": _names,
    _ONE_IMAGES_NAMES: _names,
    "classes.txt": _names,
    "labels.txt": _names,
}
