"""The evidence on how labels are encoded: what was declared, and what the masks hold."""

from dataclasses import dataclass, field
from itertools import count
from typing import Any, NoReturn

from ...errors import UserError
from ...metadata.labels import (
    MAX_CLASSES,
    NAN,
    OTHER,
    UNKNOWN,
    VOID,
    LabelReading,
    default_color,
    key_text,
    pack_color,
    plain_name,
)
from ..problems import some
from ..sources.description import Legend, parse_color
from .summary import MaskSummary

Option = tuple[str, str]  # A line for the description, and what it means


@dataclass
class Classes:
    names: list[str]
    reading: LabelReading
    colors: dict[int, int] = field(default_factory=dict)  # Class id -> packed, from the masks

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise UserError(f"{len(self.names):,} classes are past the limit of {MAX_CLASSES:,}")

    def describe(self) -> str:
        """The reading in one line."""
        reading, names = self.reading, self.names
        edges = f"soft edges thresholded at half ({reading.threshold})"
        title = {
            "index": "mask values",
            "color": "mask colours",
            "names": "shapes by label",
            "binary": f"black (0) and white (1), {edges}",
            "folders": "the class is the folder's name" + (f", {edges}" if reading.soft else ""),
        }[reading.kind]

        def entry(key: object, class_id: int) -> str:
            shown = key_text(key, reading.kind) if isinstance(key, int) else str(key)
            is_plain = class_id == VOID or shown == plain_name(names[class_id])
            return shown if is_plain else f"{shown}={names[class_id]}"

        classes = [entry(key, i) for key, i in reading.table.items() if i >= 0]
        void = [entry(key, i) for key, i in reading.table.items() if i == VOID and key != 65535]
        void += ["all others"] * (reading.other == VOID)
        if reading.threshold:
            void = [key_text(value, "index") for value in reading.no_data]
        rest = f", all others={names[reading.other]}" if reading.other >= 0 else ""
        return f"{title}: {some(classes, 24)}{rest}" + (f"; void: {some(void)}" if void else "")


@dataclass
class Evidence:
    legend: Legend
    summary: MaskSummary
    where: str  # The description's path, for messages
    num_classes: int = 0  # What the config says
    ignore_value: int = 255
    no_data: dict[int, int] = field(default_factory=dict)  # Value -> colour, void by a file's tag

    @property
    def is_declared(self) -> bool:
        """Whether the user has said how many classes there are, or how to find them."""
        return bool(self.legend.names or self.legend.encoding or self.num_classes)

    @property
    def declares_colors(self) -> bool:
        written = (key for keys in (*self.legend.keys.values(), self.legend.void) for key in keys)
        return self.legend.encoding == "color" or any(map(parse_color, written))

    @property
    def other_class(self) -> str:
        """The class that takes all that is not listed, or ""."""
        names = [name for name, keys in self.legend.keys.items() if OTHER in keys]
        if len(names) + (OTHER in self.legend.void) > 1:
            raise UserError(f"{self.where}: `{OTHER}` is given two meanings")
        return names[0] if names else ""

    @property
    def other_id(self) -> int:
        return self.legend.names.index(self.other_class) if self.other_class else UNKNOWN

    def ask(self, finding: str, *options: Option) -> NoReturn:
        """Stop, and print each option that would settle the question."""
        lines = "".join(f"\n  {line}    # {meaning}" for line, meaning in options)
        which = "one of these lines" if len(options) > 1 else "this"
        given = {"classes": self.legend.names, "void": self.legend.void}
        old = " or ".join(f"`{key}`" for key in given if given[key] and f"  {key}:" in lines)
        instead = f", in place of any earlier {old}" if old else ""
        raise UserError(f"{finding}. Add {which} to {self.where}{instead}:{lines}")

    def keys(self, written: list[str], kind: str) -> list[Any]:
        """The description's text as keys of a LabelReading of that kind."""
        if kind in ("names", "folders"):
            return [plain_name(key) for key in written]
        written = [key for key in written if key != OTHER]
        if kind == "color" and (color := parse_color(",".join(written))):
            return [pack_color(color)]
        keys = []
        for key in written:
            if kind == "color" and (color := parse_color(key) or parse_color(f"{key},{key},{key}")):
                keys.append(pack_color(color))
            elif kind != "color" and key.removeprefix("-").isdecimal():
                keys.append(int(key))
            elif kind != "color" and key.lower() == "nan":
                keys.append(NAN)
            else:
                held = "colours" if kind == "color" else "numbers"
                raise UserError(f"{self.where}: the masks hold {held}, and `{key}` is not one")
        return keys

    def void_keys(self, kind: str) -> list[Any]:
        tagged = {"index": list(self.no_data), "color": list(self.no_data.values())}.get(kind, [])
        declared = self.keys([key for key in self.legend.void if key != OTHER], kind)
        return list(dict.fromkeys(declared + tagged))

    def declared_keys(self, kind: str) -> list[list[Any]]:
        return [self.keys(self.legend.keys[name], kind) for name in self.legend.names]

    def table(self, kind: str, keys_by_class: list[list[Any]]) -> dict[Any, int]:
        table: dict[Any, int] = {}
        for class_id, keys in [*enumerate(keys_by_class), (VOID, self.void_keys(kind))]:
            for key in keys:
                if table.setdefault(key, class_id) != class_id:
                    shown = key_text(key, kind)
                    raise UserError(f"{self.where}: `{shown}` is given two meanings")
        return table

    def declared_table(self, kind: str) -> dict[Any, int]:
        table, other = self.table(kind, self.declared_keys(kind)), self.other_id
        if other != UNKNOWN and other not in table.values():  # Predicted masks need a key for it.
            first = pack_color(default_color(other)) if kind == "color" else other
            table[next(key for key in count(first) if key not in table)] = other
        return table
