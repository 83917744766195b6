"""Decides, once for a whole data set, how its labels become class ids."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..errors import UserError
from .color_masks import by_color
from .decision import Classes, Decision
from .description import parse_color
from .doubts import ask_about_unlikely
from .index_masks import by_index
from .label_reading import (
    BACKGROUND,
    MAX_CLASSES,
    OTHER,
    UNKNOWN,
    VOID,
    Color,
    LabelReading,
    default_color,
    pack_color,
    plain_name,
)
from .layouts.legends import IGNORE_LABEL
from .masks import Kind
from .no_data import without_no_data
from .problems import some


def decide(decision: Decision) -> Classes:
    legend, kinds = decision.legend, decision.census.kinds
    if Kind.NAMES in kinds and len(kinds) > 1:
        raise UserError(f"Shapes and mask files are mixed: name the classes in {decision.where}")
    if Kind.NAMES in kinds:
        classes = _by_name(decision, "names", decision.census.names)
    else:
        decision = without_no_data(decision)
        classes = _binary(decision) or (by_color if _is_color(decision) else by_index)(decision)
    if len(classes.names) > MAX_CLASSES:
        raise UserError(f"{len(classes.names):,} classes are past the limit of {MAX_CLASSES:,}")

    table, names = classes.reading.table, list(map(plain_name, classes.names))
    background = names.index(BACKGROUND) if BACKGROUND in names else table.get(0, 0)
    classes.reading = replace(
        classes.reading,
        other=VOID if OTHER in legend.void else classes.reading.other,
        background=table.get(BACKGROUND, background),
        named=bool(legend.names) or classes.reading.kind in ("names", "folders"),
        legend=legend.digest(),
    )
    ask_about_unlikely(decision, classes)
    return classes


def _by_name(decision: Decision, kind: str, seen: list[str]) -> Classes:
    """The background first, then the declared order, or else the alphabet's."""
    legend, void = decision.legend, [*decision.void_keys(kind), IGNORE_LABEL]
    names = legend.names or sorted(set(map(plain_name, seen)), key=_natural_order)
    keys = {
        name: decision.keys(legend.keys.get(name) or [name], kind)
        for name in names
        if legend.keys or plain_name(name) not in void
    }
    owner = next((name for name, its in keys.items() if BACKGROUND in its), None)
    if BACKGROUND not in void:
        owner = owner or next((n for n in keys if plain_name(n) == BACKGROUND), BACKGROUND)
        keys = {owner: [], **keys}
        keys[owner] = [*keys[owner], BACKGROUND]
    table = {IGNORE_LABEL: VOID, **decision.table(kind, list(keys.values()))}
    # A label that is itself called `other` is meant literally.
    takes_rest = OTHER not in seen and OTHER not in legend.void and decision.other_class
    other = list(keys).index(decision.other_class) if takes_rest else UNKNOWN
    return Classes(list(keys), LabelReading(kind, table, other))


def _natural_order(name: str) -> tuple[int, str]:
    return (int(name) if name.isdecimal() else -1), name


def _binary(decision: Decision) -> Classes | None:
    """Masks of one foreground that need a threshold, or take their class from the folder."""
    census, legend = decision.census, decision.legend
    marks = [value for value in census.values if value]
    are_ids = decision.num_classes > max([2, *marks])
    is_white = census.soft and census.top == census.white
    may_be_soft = not (are_ids or legend.encoding or decision.other_class)
    may_be_soft &= is_white or not (
        legend.void or len(legend.names) > 2 and not legend.class_from_folder
    )
    soft = legend.encoding == "threshold" or (census.soft and may_be_soft)
    if soft and Kind.COLOR in census.kinds:
        raise UserError(f"{decision.where}: `encoding: threshold` needs grey masks, not colour")
    if census.lossy_files and not soft and marks not in ([], [255]):
        raise UserError(
            f"{census.lossy_files[0]}: JPEG has blurred this mask's classes into other values. "
            "Export the masks again as PNG or, if they are black and white, add "
            f"`encoding: threshold` to {decision.where}"
        )
    if not soft and len(marks) != 1:
        if legend.class_from_folder:
            raise UserError(
                f"{decision.where}: `class_from_folder` needs masks of two values, "
                f"not {some(census.values)}"
            )
        return None

    threshold = (census.top + 1) // 2 if soft else marks[0]
    cut: dict[str, Any] = {"threshold": threshold, "soft": soft, "no_data": list(decision.no_data)}
    folders = census.marked_folders(threshold)
    if legend.class_from_folder:
        classes = _by_name(decision, "folders", folders)
        return replace(classes, reading=replace(classes.reading, **cut))
    two_classes = legend.class_from_folder is False or 2 in (
        len(legend.names),
        decision.num_classes,
    )
    if len(folders) > 1 and not two_classes:
        decision.ask(
            f"Two-valued masks lie in {len(folders)} folders ({some(folders)})",
            ("class_from_folder: true", "each folder is a class"),
            ("class_from_folder: false", "one foreground class"),
        )
    if not soft:
        return None
    table, names = {0: 0, 1: 1}, legend.names or ["foreground"]
    if legend.keys:
        declared = decision.declared_table("index").items()
        table = {int(key >= threshold): i for key, i in declared if key not in decision.no_data}
    elif len(names) == 1 and plain_name(names[0]) != BACKGROUND:
        names = [BACKGROUND, *names]
    declares_void = set(decision.void_keys("index")) & set(census.values)
    if len(names) != 2 or sorted(table.values()) != [0, 1] or declares_void:
        raise UserError(
            f"{decision.where}: the masks are black and white, so they hold two classes and no void"
        )
    top = 0 if census.top == census.white else census.top
    return Classes(names, LabelReading("binary", table, top=top, **cut))


def _is_color(decision: Decision) -> bool:
    census, legend = decision.census, decision.legend
    if Kind.COLOR in census.kinds and legend.encoding == "index":
        raise UserError(f"{decision.where}: says `encoding: index`, but there are colour masks")
    if legend.encoding or Kind.COLOR in census.kinds:
        return legend.encoding != "index"
    if decision.declares_colors:
        return True
    triples = [parse_color(",".join(keys)) for keys in legend.keys.values()]
    painted = list(legend.colors.values()) if legend.painted else triples
    if painted and all(painted) and set(census.colors) <= set(map(pack_color, painted)):
        return True
    if palettes_disagree(decision, legend.colors.values()):
        ask_about_palettes(decision, "from file to file")
    return False


def palettes_disagree(decision: Decision, class_colors: Iterable[Color]) -> bool:
    display = {*class_colors, *map(default_color, range(256))}
    return decision.census.palettes_disagree(set(map(pack_color, display)))


def ask_about_palettes(decision: Decision, how: str) -> None:
    decision.ask(
        f"The masks' palettes differ {how}",
        ("encoding: index", "the same index is the same class"),
        ("encoding: color", "the same colour is the same class"),
    )
