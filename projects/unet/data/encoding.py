"""Decides, once for a whole data set, how its labels become class ids."""

import json
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from typing import Any, NoReturn

from ..errors import UserError
from .census import Census
from .description import Legend, parse_color
from .info import BACKGROUND, MAX_CLASSES, UNKNOWN, VOID, LabelReading, pack_color, plain_name
from .layouts.legends import IGNORE_LABEL
from .masks import Kind
from .problems import some

_LARGEST_GAP = 24  # Between class ids; values further apart look like brightness levels.


@dataclass
class Classes:
    names: list[str]
    reading: LabelReading
    colors: dict[int, int] = field(default_factory=dict)  # Class id -> packed, from the masks


def hex_color(packed: int) -> str:
    return f"#{packed:06x}"


@dataclass
class Decision:
    """The evidence, and one method for each way of reading it."""

    legend: Legend
    census: Census
    where: str  # The description, for messages
    num_classes: int = 0  # What the config says
    ignore_value: int = 255

    def decide(self) -> Classes:
        kinds = self.census.kinds
        if Kind.NAMES in kinds and len(kinds) > 1:
            raise UserError(f"Shapes and mask files are mixed: name the classes in {self.where}")
        if Kind.NAMES in kinds:
            classes = self._by_name("names", self.census.names)
        else:
            classes = self._binary() or (self._by_color() if self._is_color() else self._by_index())
        if len(classes.names) > MAX_CLASSES:
            raise UserError(f"{len(classes.names):,} classes are past the limit of {MAX_CLASSES:,}")
        classes.reading = replace(
            classes.reading,
            other=VOID if "other" in self.legend.void else UNKNOWN,
            named=bool(self.legend.names) or classes.reading.kind in ("names", "folders"),
            legend=self.legend.digest(),
        )
        return classes

    def _ask(self, finding: str, *options: tuple[str, str]) -> NoReturn:
        lines = "".join(f"\n  {line}    # {meaning}" for line, meaning in options)
        which = "one of these lines" if len(options) > 1 else "this line"
        raise UserError(f"{finding}. Add {which} to {self.where}:{lines}")

    def void_keys(self, kind: str) -> list[Any]:
        return self._keys([key for key in self.legend.void if key != "other"], kind)

    def _keys(self, written: list[str], kind: str) -> list[Any]:
        if kind in ("names", "folders"):
            return [plain_name(key) for key in written]
        if kind == "color" and (color := parse_color(",".join(written))):
            return [pack_color(color)]
        keys = []
        for key in written:
            if kind == "color" and (color := parse_color(key) or parse_color(f"{key},{key},{key}")):
                keys.append(pack_color(color))
            elif kind != "color" and key.removeprefix("-").isdecimal():
                keys.append(int(key))
            else:
                raise UserError(
                    f"{self.where}: `{key}` is no {'colour' if kind == 'color' else 'number'}, as the masks' values are"
                )
        return keys

    def _table(self, kind: str, keys_by_class: list[list[Any]]) -> dict[Any, int]:
        table = dict.fromkeys(self.void_keys(kind), VOID)
        for class_id, keys in enumerate(keys_by_class):
            for key in keys:
                if table.setdefault(key, class_id) != class_id:
                    shown = hex_color(key) if kind == "color" else key
                    raise UserError(f"{self.where}: `{shown}` is given two meanings")
        return table

    def declared(self, kind: str) -> dict[Any, int]:
        return self._table(kind, [self._keys(self.legend.keys[n], kind) for n in self.legend.names])

    def _by_name(self, kind: str, seen: list[str]) -> Classes:
        void = [*self.void_keys(kind), IGNORE_LABEL]
        names = self.legend.names or sorted(set(map(plain_name, seen)), key=_natural)
        names = [name for name in names if plain_name(name) not in void or self.legend.keys]
        keys = {name: self._keys(self.legend.keys.get(name, []), kind) for name in names}
        taken = {key for its_keys in keys.values() for key in its_keys}
        keys = {name: its or [plain_name(name)] for name, its in keys.items()}
        if BACKGROUND not in void and BACKGROUND not in taken:
            first = next((name for name in names if plain_name(name) == BACKGROUND), BACKGROUND)
            keys = {first: [], **keys}
            keys[first] = [*keys[first], BACKGROUND]
        table = {IGNORE_LABEL: VOID, **self._table(kind, list(keys.values()))}
        return Classes(list(keys), LabelReading(kind, table))

    def _binary(self) -> Classes | None:
        """Foreground and background, if that is what the masks are and more needs saying."""
        census, legend = self.census, self.legend
        marks = [value for value in census.values if value]
        is_index = legend.encoding == "index" or max(marks, default=0) < self.num_classes > 2
        soft = legend.encoding == "threshold" or (
            census.soft and not is_index and not legend.encoding
        )
        if soft and census.kinds - {Kind.GREY, Kind.PALETTE}:
            raise UserError(f"{self.where}: `encoding: threshold` needs grey masks, not colour")
        if census.lossy_files and not soft and len(marks) > 1:
            raise UserError(
                f"{census.lossy_files[0]}: JPEG has blurred this mask's classes into other values. "
                "Only black and white masks survive it: export the masks again as PNG"
            )
        if not soft and len(marks) != 1:
            if legend.class_from_folder:
                raise UserError(
                    f"{self.where}: `class_from_folder` needs masks of two values, not {some(census.values)}"
                )
            return None

        threshold = (census.white + 1) // 2 if soft else marks[0]
        folders = census.marked_folders(threshold)
        if legend.class_from_folder:
            classes = self._by_name("folders", folders)
            return replace(
                classes, reading=replace(classes.reading, threshold=threshold, soft=soft)
            )
        undecided = legend.class_from_folder is None and len(legend.names) != 2
        if undecided and len(folders) > 1 and self.num_classes != 2:
            self._ask(
                f"Two-valued masks lie in {len(folders)} folders ({some(folders)})",
                ("class_from_folder: true", "each folder is a class"),
                ("class_from_folder: false", "one foreground class"),
            )
        if not soft:
            return None
        table = {0: 0, 1: 1}
        if legend.keys:
            table = {int(key >= threshold): id_ for key, id_ in self.declared("index").items()}
        if len(legend.names) not in (0, 2) or sorted(table.values()) != [0, 1]:
            raise UserError(
                f"{self.where}: the masks are black and white, so they hold two classes"
            )
        reading = LabelReading("binary", table, threshold=threshold, soft=True)
        return Classes(legend.names or [BACKGROUND, "foreground"], reading)

    def _is_color(self) -> bool:
        census, legend = self.census, self.legend
        if Kind.COLOR in census.kinds and legend.encoding == "index":
            raise UserError(f"{self.where}: says `encoding: index`, but there are colour masks")
        if legend.encoding or Kind.COLOR in census.kinds:
            return legend.encoding != "index"
        if any(parse_color(key) for keys in (*legend.keys.values(), legend.void) for key in keys):
            return True
        triples = [parse_color(",".join(keys)) for keys in legend.keys.values()]
        painted = triples if all(triples) else []
        if legend.painted:
            painted = list(legend.colors.values())
        if painted and set(census.colors) <= set(map(pack_color, painted)):
            return True
        if census.palettes_disagree:
            self._ask(
                "The masks' palettes differ from file to file",
                ("encoding: index", "the same index is the same class"),
                ("encoding: color", "the same colour is the same class"),
            )
        return False

    def _by_color(self) -> Classes:
        legend, void = self.legend, self.void_keys("color")
        seen = [color for color in self.census.colors if color not in void]
        names = legend.names
        if legend.keys:
            table = self.declared("color")
        elif names and all(name in legend.colors for name in names):
            names = [name for name in names if pack_color(legend.colors[name]) not in void]
            table = self._table("color", [[pack_color(legend.colors[name])] for name in names])
        elif (
            names and not (len(names) == len(seen) == 2 and seen[0] == 0)
        ) or self.census.stray_colors:
            solid = [color for color in seen if color not in self.census.stray_colors]
            guess = names if len(names) == len(solid) else [f"class_{i}" for i in range(len(solid))]
            line = json.dumps(
                dict(zip(guess, map(hex_color, solid), strict=True)), ensure_ascii=False
            )
            if self.census.stray_colors:
                self._ask(
                    f"The masks have {len(seen)} colours, most of them only along soft edges",
                    (f"classes: {line}\n  void: other", "the edges are left out"),
                )
            self._ask(
                "Nothing says which colour is which class", (f"classes: {line}", "check the order")
            )
        else:
            names = names or [hex_color(color) for color in seen]
            table = self._table("color", [[color] for color in seen])
        colors = {class_id: color for color, class_id in reversed(table.items())}
        return Classes(names, LabelReading("color", table), colors)

    def _by_index(self) -> Classes:
        if self.legend.keys:
            names, table = self.legend.names, self.declared("index")
        else:
            values = self._class_values()
            made_up = [f"class_{value}" for value in values]
            if len(values) == 2 and values[0] == 0 and values[1] > 1:
                made_up = [BACKGROUND, "foreground"]
            names, table = self.legend.names or made_up, self._table("index", [[v] for v in values])
        table.setdefault(self.ignore_value, VOID)
        if self.ignore_value in (255, 65535):
            table = {255: VOID, 65535: VOID, **table}
        elif not self.legend.keys and not self.legend.void:
            table[self.ignore_value] = VOID  # Detectron2's way: the other ids stay as they are.
        colors = {table.get(index, VOID): color for index, color in reversed(self.census.palette)}
        return Classes(names, LabelReading("index", table), colors)

    def _class_values(self) -> list[int]:
        """The mask value of each class, where no list says."""
        census, void = self.census, self.void_keys("index")
        wanted = len(self.legend.names) or self.num_classes
        seen = [value for value in census.values if value not in void and value >= 0]
        free = (value for value in count() if value not in void)
        if self.ignore_value in (255, 65535) and 0 not in void and seen[-1:] == [census.white]:
            if set(seen) <= {0, census.white} and (wanted in (0, 2) or not self.legend.names):
                return [0, census.white]
        ids = [value for value in seen if value not in (self.ignore_value, census.white)]
        if seen == [0, 1, 255] and self.ignore_value == 255 and census.mixes_one_and_white:
            self._ask(
                f"Some masks hold 0 and 1 ({census.file_with(1)}), others 0 and 255 ({census.file_with(255)})",
                ("classes: {background: 0, foreground: [1, 255]}", "both mark the same class"),
                ("void: 255", "255 is unlabelled"),
            )

        gaps = [high - low for low, high in pairwise([0, *ids]) if high]
        is_index = self.legend.encoding == "index" or census.kinds == {Kind.PALETTE}
        if not is_index and max(gaps, default=0) > _LARGEST_GAP and ids[-1] >= wanted:
            steps = [high - low for low, high in pairwise(seen)]
            even = bool(steps) and max(steps) - min(steps) <= 1
            if even and (len(seen) == wanted or (not wanted and seen == ids)):
                return seen
            if not wanted:
                self._ask_about_levels(seen, ids[-1])
        size = wanted or sum(
            value not in void for value in range(min(max(ids, default=0), 2 * MAX_CLASSES) + 1)
        )
        if size > MAX_CLASSES:
            raise UserError(
                f"{census.file_with(ids[-1])}: value {ids[-1]} is past the limit of {MAX_CLASSES:,} classes"
            )
        return [next(free) for _ in range(size)]

    def _ask_about_levels(self, seen: list[int], top: int) -> NoReturn:
        each = "{" + ", ".join(f"class_{value}: {value}" for value in seen) + "}"
        options = [(f"classes: {each}", "each value is a class")] if len(seen) <= 32 else []
        if seen[-1] >= self.census.white * 15 // 16:
            options.append(("encoding: threshold", "two classes, cut at half"))
        self._ask(
            f"{self.census.file_with(top)}: holds value {top}, and the masks' values ({some(seen)}) do not look like class ids",
            *options,
            (f"void: {top}", "that value is unlabelled"),
            ("encoding: index", f"they are class ids, of {top + 1} classes"),
        )


def _natural(name: str) -> tuple[int, str]:
    return (int(name) if name.isdecimal() else -1), name
