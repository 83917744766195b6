"""The files in which labelling tools name their classes."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

from ...errors import UserError
from ...io.files import read_text
from ...metadata.labels import BACKGROUND, plain_name
from .description import Description, Legend, parse_color

IGNORE_LABEL = "__ignore__"
_ONE_IMAGES_NAMES = "label_names.txt"  # LabelMe's export of a single image
_COMMENT = re.compile(r'"?(#(?!\d)|//|```)')  # `#4 screw` is a name.
_ID_WORDS = {"id", "ids", "index", "idx", "value", "pixel"}
_NAME_WORDS = {"name", "names", "class", "classes", "label", "labels", "category", "categories"}
_ALSO_CLASSES = ("name", "label", "class", "category")
_TITLE_LINES = 5
_ID_FIRST = re.compile(r"(?P<id>\d+)(\.0)?(?P<gap>[\s:,;=]+)(?P<name>.+)")
_ID_LAST = re.compile(r"(?P<name>.+?)(?P<gap>\s*[\t:,;=]\s*)(?P<id>\d+)")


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
    return [line for line in lines if line.strip(",;") and not _COMMENT.match(line)]


def _rows(lines: list[str]) -> list[list[str]]:
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in rows]


def _names(path: Path, lines: list[str]) -> Legend:
    """One name a line, as LabelMe and YOLO write it, or each with its id."""
    lines = [line.rstrip(",;") for line in lines if line != IGNORE_LABEL]
    lines = _columns(lines) or _without_title(lines)
    numbered = _numbered(lines)
    if not numbered:
        return Legend(names=[line.strip('"') for line in lines])
    if 0 not in numbered and BACKGROUND not in map(plain_name, numbered.values()):
        numbered[0] = BACKGROUND
    names = [numbered[class_id] for class_id in sorted(numbered)]
    has_gaps = max(numbered) >= len(numbered)
    return Legend(names, {numbered[i]: [str(i)] for i in sorted(numbered)} if has_gaps else {})


def _numbered(lines: list[str]) -> dict[int, str]:
    """Id -> name, if every line has both."""
    for form in (_ID_FIRST, _ID_LAST):
        matches = [match for line in lines if (match := form.fullmatch(line.replace('"', "")))]
        numbered = {int(match["id"]): match["name"] for match in matches}
        if lines and len(set(numbered.values())) == len(lines):
            counts_up = max(numbered) < len({0, *numbered})
            if counts_up or 0 in numbered or all(match["gap"] != " " for match in matches):
                return numbered  # But not `2 wheeler`, `4 seater`
    return {}


def _columns(lines: list[str]) -> list[str]:
    """`id:name` lines, from the rows below a header that names both columns."""
    for start in range(min(len(lines) - 1, _TITLE_LINES)):
        header, *rows = _rows(lines[start:])
        ids = [at for at, cell in enumerate(header) if _words(cell) & _ID_WORDS]
        names = [at for at, cell in enumerate(header) if _is_heading(cell)]
        if ids and names and all(len(row) > max(ids[0], names[-1]) for row in rows):
            return [f"{row[ids[0]]}:{row[names[-1]]}" for row in rows]
    return []


def _without_title(lines: list[str]) -> list[str]:
    if len(lines) < 2:
        return lines
    could_be_class = lines[0].lower() in _ALSO_CLASSES and plain_name(lines[1]) != BACKGROUND
    is_title = lines[0].endswith(":") or (_is_heading(lines[0]) and not could_be_class)
    is_title |= bool(_words(lines[0]) & _NAME_WORDS) and plain_name(lines[1]) == BACKGROUND
    is_title |= lines[0] == str(len(lines) - 1) and not lines[1][0].isdecimal()  # Their count
    return lines[1:] if is_title or (0 in _numbered(lines[1:]) and not _numbered(lines)) else lines


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))


def _is_heading(text: str) -> bool:
    return set() < _words(text) <= _NAME_WORDS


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
    cells = [[*line.rsplit(":", 3), ""] for line in lines]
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
