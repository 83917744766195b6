"""Masks of numbers: class ids, 0 and 255, or a few grey levels."""

from itertools import count, islice, pairwise
from typing import NoReturn

from ..errors import UserError
from .decision import Classes, Decision
from .label_reading import BACKGROUND, MAX_CLASSES, USUAL_VOID, VOID, LabelReading, plain_name
from .problems import some

_LARGEST_GAP = 24  # Between class ids; values further apart look like grey levels.


def by_index(decision: Decision) -> Classes:
    legend, ignore = decision.legend, decision.ignore_value
    if legend.keys:
        names, table = legend.names, decision.declared_table("index")
    elif _names_only_the_foreground(decision):
        names = [BACKGROUND, *legend.names]
        table = decision.table("index", [[value] for value in decision.census.values])
    else:
        values = _class_values(decision)
        is_binary = len(values) == 2 and values[0] == 0 and values[1] > 1
        made_up = [BACKGROUND, "foreground"] if is_binary else [f"class_{v}" for v in values]
        names, table = legend.names or made_up, decision.table("index", [[v] for v in values])
    for value in USUAL_VOID if ignore in USUAL_VOID else [ignore]:
        table.setdefault(value, VOID)
    if ignore not in USUAL_VOID and not legend.keys and not legend.void:
        table[ignore] = VOID  # Detectron2's way: the other ids stay as they are.
    colors = {table.get(index, VOID): color for index, color in reversed(decision.census.palette)}
    return Classes(names, LabelReading("index", table), colors)


def _names_only_the_foreground(decision: Decision) -> bool:
    names, values = decision.legend.names, decision.census.values
    one_name = len(names) == 1 and plain_name(names[0]) != BACKGROUND
    return one_name and len(values) == 2 and values[0] == 0 and not decision.legend.void


def _class_values(decision: Decision) -> list[int]:
    """The mask value of each class, where no list says."""
    census, legend, void = decision.census, decision.legend, decision.void_keys("index")
    wanted = len(legend.names) or decision.num_classes
    seen = [value for value in census.values if value not in void and value >= 0]
    ids = [value for value in seen if value not in (decision.ignore_value, census.white)]
    usual_void = decision.ignore_value in USUAL_VOID
    if usual_void and seen == [0, census.white] and len(legend.names) in (0, 2):
        return seen
    if usual_void and seen == [0, 1, 255] and census.mixes_one_and_white:
        decision.ask(
            f"Some masks hold 0 and 1 ({census.file_with(1)}), "
            f"others 0 and 255 ({census.file_with(255)})",
            ("classes: {background: 0, foreground: [1, 255]}", "both mark the same class"),
            ("void: 255", "255 is unlabelled"),
        )
    if not wanted and not legend.encoding and census.like_photographs:
        decision.ask(
            f"{census.file_with(seen[-1])}: the masks have {len(seen)} values and no flat regions",
            ("masks: FOLDER", "these are the images, and the masks lie there"),
            ("mask_suffix: .tif", "these are the images, and the masks' names end so"),
            ("encoding: index", "the values are class ids"),
        )

    top = max(ids, default=0)
    are_ids = legend.encoding == "index" or top < wanted
    if not are_ids and any(high - low > _LARGEST_GAP for low, high in pairwise([0, *ids])):
        steps = [high - low for low, high in pairwise(seen)]
        evenly_spaced = bool(steps) and max(steps) - min(steps) <= 1
        if evenly_spaced and (len(seen) == wanted or (not wanted and seen == ids)):
            return seen
        if not wanted:
            _ask_about_levels(decision, seen, top)
    size = wanted or top + 1 - sum(0 <= value <= top for value in void)
    if size > MAX_CLASSES:
        cause = f"{wanted:,} classes are" if wanted else f"{census.file_with(top)}: value {top} is"
        raise UserError(f"{cause} past the limit of {MAX_CLASSES:,} classes")
    return list(islice((value for value in count() if value not in void), max(size, 1)))


def _ask_about_levels(decision: Decision, seen: list[int], top: int) -> NoReturn:
    each = ", ".join(f"class_{value}: {value}" for value in seen)
    options = [(f"classes: {{{each}}}", "each value is a class")] if len(seen) <= 32 else []
    if seen[-1] >= decision.census.white * 15 // 16:
        options.append(("encoding: threshold", "two classes, cut at half"))
    options.append((f"void: {top}", "that value is unlabelled"))
    if top < MAX_CLASSES:
        options.append(("encoding: index", f"they are the ids of {top + 1} classes"))
    decision.ask(
        f"{decision.census.file_with(top)}: holds value {top}, and the masks' values "
        f"({some(seen)}) do not look like class ids",
        *options,
    )
