"""Decides, once for a whole data set, how its labels become class ids."""

import json
from dataclasses import replace

from ..errors import UserError
from .decision import Classes, Decision
from .description import parse_color
from .index_masks import by_index
from .label_reading import (
    BACKGROUND,
    MAX_CLASSES,
    UNKNOWN,
    VOID,
    LabelReading,
    hex_color,
    pack_color,
    plain_name,
)
from .layouts.legends import IGNORE_LABEL
from .masks import Kind
from .problems import some


def decide(decision: Decision) -> Classes:
    legend, kinds = decision.legend, decision.census.kinds
    if Kind.NAMES in kinds and len(kinds) > 1:
        raise UserError(f"Shapes and mask files are mixed: name the classes in {decision.where}")
    if Kind.NAMES in kinds:
        classes = _by_name(decision, "names", decision.census.names)
    else:
        classes = _binary(decision) or (_by_color if _is_color(decision) else by_index)(decision)
    if len(classes.names) > MAX_CLASSES:
        raise UserError(f"{len(classes.names):,} classes are past the limit of {MAX_CLASSES:,}")

    table, names = classes.reading.table, list(map(plain_name, classes.names))
    background = names.index(BACKGROUND) if BACKGROUND in names else table.get(0, 0)
    classes.reading = replace(
        classes.reading,
        other=VOID if "other" in legend.void else UNKNOWN,
        background=table.get(BACKGROUND, background),
        named=bool(legend.names) or classes.reading.kind in ("names", "folders"),
        legend=legend.digest(),
    )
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
    return Classes(list(keys), LabelReading(kind, table))


def _natural_order(name: str) -> tuple[int, str]:
    return (int(name) if name.isdecimal() else -1), name


def _binary(decision: Decision) -> Classes | None:
    """Masks of one foreground that need a threshold, or take their class from the folder."""
    census, legend = decision.census, decision.legend
    marks = [value for value in census.values if value]
    are_ids = decision.num_classes > max([2, *marks])
    soft = legend.encoding == "threshold" or (census.soft and not are_ids and not legend.encoding)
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

    threshold = (census.white + 1) // 2 if soft else marks[0]
    folders = census.marked_folders(threshold)
    if legend.class_from_folder:
        classes = _by_name(decision, "folders", folders)
        return replace(classes, reading=replace(classes.reading, threshold=threshold, soft=soft))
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
    table = {0: 0, 1: 1}
    if legend.keys:
        table = {int(key >= threshold): i for key, i in decision.declared_table("index").items()}
    declares_void = set(decision.void_keys("index")) & set(census.values)
    if len(legend.names) not in (0, 2) or sorted(table.values()) != [0, 1] or declares_void:
        raise UserError(
            f"{decision.where}: the masks are black and white, so they hold two classes and no void"
        )
    reading = LabelReading("binary", table, threshold=threshold, soft=True)
    return Classes(legend.names or [BACKGROUND, "foreground"], reading)


def _is_color(decision: Decision) -> bool:
    census, legend = decision.census, decision.legend
    if Kind.COLOR in census.kinds and legend.encoding == "index":
        raise UserError(f"{decision.where}: says `encoding: index`, but there are colour masks")
    if legend.encoding or Kind.COLOR in census.kinds:
        return legend.encoding != "index"
    if any(parse_color(key) for keys in (*legend.keys.values(), legend.void) for key in keys):
        return True
    triples = [parse_color(",".join(keys)) for keys in legend.keys.values()]
    painted = list(legend.colors.values()) if legend.painted else triples
    if painted and all(painted) and set(census.colors) <= set(map(pack_color, painted)):
        return True
    if census.palettes_disagree:
        ask_about_palettes(decision, "from file to file")
    return False


def ask_about_palettes(decision: Decision, how: str) -> None:
    decision.ask(
        f"The masks' palettes differ {how}",
        ("encoding: index", "the same index is the same class"),
        ("encoding: color", "the same colour is the same class"),
    )


def _by_color(decision: Decision) -> Classes:
    legend, void = decision.legend, decision.void_keys("color")
    seen = [color for color in decision.census.colors if color not in void]
    names = legend.names
    if legend.keys:
        table = decision.declared_table("color")
    elif names and all(name in legend.colors for name in names):
        names = [name for name in names if pack_color(legend.colors[name]) not in void]
        table = decision.table("color", [[pack_color(legend.colors[name])] for name in names])
    else:
        if (value := decision.census.grey_id) and not legend.encoding:
            decision.ask(
                f"{decision.census.file_with(value)}: holds ids, but other masks hold colours",
                ('classes: {background: 0, NAME: [1, "#ff0000"]}', "each id and its colour"),
            )
        on_black = len(names) == len(seen) == 2 and seen[0] == 0
        if decision.census.stray_colors or (names and not on_black):
            _ask_about_colors(decision, seen)
        names = names or [hex_color(color) for color in seen]
        table = decision.table("color", [[color] for color in seen])
    colors = {class_id: color for color, class_id in reversed(table.items())}
    return Classes(names, LabelReading("color", table), colors)


def _ask_about_colors(decision: Decision, seen: list[int]) -> None:
    names, stray = decision.legend.names, decision.census.stray_colors
    solid = [hex_color(color) for color in seen if color not in stray]
    guess = names if len(names) == len(solid) else [f"class_{i}" for i in range(len(solid))]
    line = f"classes: {json.dumps(dict(zip(guess, solid, strict=True)), ensure_ascii=False)}"
    if stray:
        decision.ask(
            f"The masks have {len(seen)} colours, most of them only along soft edges",
            (f"{line}\n  void: other", "the edges are left out"),
        )
    decision.ask("Nothing says which colour is which class", (line, "check the order"))
