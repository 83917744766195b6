"""The evidence on how labels are encoded: what was declared, and what the masks hold."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from ..errors import UserError
from .census import Census
from .description import Legend, parse_color
from .label_reading import VOID, LabelReading, hex_color, pack_color, plain_name


@dataclass
class Classes:
    names: list[str]
    reading: LabelReading
    colors: dict[int, int] = field(default_factory=dict)  # Class id -> packed, from the masks


@dataclass
class Decision:
    legend: Legend
    census: Census
    where: str  # The description, for messages
    num_classes: int = 0  # What the config says
    ignore_value: int = 255

    def ask(self, finding: str, *options: tuple[str, str]) -> NoReturn:
        """Stop, and print each (line, meaning) that would settle the question."""
        lines = "".join(f"\n  {line}    # {meaning}" for line, meaning in options)
        which = "one of these lines" if len(options) > 1 else "this"
        raise UserError(f"{finding}. Add {which} to {self.where}:{lines}")

    def keys(self, written: list[str], kind: str) -> list[Any]:
        """The description's text as keys of a LabelReading of that kind."""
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
                held = "colours" if kind == "color" else "numbers"
                raise UserError(f"{self.where}: the masks hold {held}, and `{key}` is not one")
        return keys

    def void_keys(self, kind: str) -> list[Any]:
        return self.keys([key for key in self.legend.void if key != "other"], kind)

    def table(self, kind: str, keys_by_class: list[list[Any]]) -> dict[Any, int]:
        table: dict[Any, int] = {}
        for class_id, keys in [*enumerate(keys_by_class), (VOID, self.void_keys(kind))]:
            for key in keys:
                if table.setdefault(key, class_id) != class_id:
                    shown = hex_color(key) if kind == "color" else key
                    raise UserError(f"{self.where}: `{shown}` is given two meanings")
        return table

    def declared_table(self, kind: str) -> dict[Any, int]:
        legend = self.legend
        return self.table(kind, [self.keys(legend.keys[name], kind) for name in legend.names])
