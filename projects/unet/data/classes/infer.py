"""Decides, once for a whole data set, how its labels become class ids."""

from dataclasses import replace
from typing import Any

from ...errors import UserError
from ...metadata.labels import BACKGROUND, OTHER, UNKNOWN, VOID, LabelReading, plain_name
from ..problems import some
from ..sources.legends import IGNORE_LABEL
from ..sources.raw_labels import Kind
from .color_masks import are_colors, by_color
from .doubts import ask_about_unlikely
from .evidence import Classes, Evidence
from .index_masks import by_index
from .no_data import without_no_data


def infer_classes(evidence: Evidence) -> Classes:
    legend, kinds = evidence.legend, evidence.summary.kinds
    if Kind.NAMES in kinds and len(kinds) > 1:
        raise UserError(f"Shapes and mask files are mixed: name the classes in {evidence.where}")
    if Kind.NAMES in kinds:
        classes = _by_name(evidence, "names", evidence.summary.names)
    else:
        evidence = without_no_data(evidence)
        classes = _binary(evidence) or (by_color if are_colors(evidence) else by_index)(evidence)

    table, names = classes.reading.table, list(map(plain_name, classes.names))
    background = names.index(BACKGROUND) if BACKGROUND in names else table.get(0, 0)
    classes.reading = replace(
        classes.reading,
        other=VOID if OTHER in legend.void else classes.reading.other,
        background=table.get(BACKGROUND, background),
        named=bool(legend.names) or classes.reading.kind in ("names", "folders"),
        legend=legend.digest(),
    )
    ask_about_unlikely(evidence, classes)
    return classes


def _by_name(evidence: Evidence, kind: str, seen: list[str]) -> Classes:
    """The background first, then the declared order, or else the alphabet's."""
    legend, void = evidence.legend, [*evidence.void_keys(kind), IGNORE_LABEL]
    names = legend.names or sorted(set(map(plain_name, seen)), key=_natural_order)
    keys = {
        name: evidence.keys(legend.keys.get(name) or [name], kind)
        for name in names
        if legend.keys or plain_name(name) not in void
    }
    owner = next((name for name, its in keys.items() if BACKGROUND in its), None)
    if BACKGROUND not in void:
        owner = owner or next((n for n in keys if plain_name(n) == BACKGROUND), BACKGROUND)
        keys = {owner: [], **keys}
        keys[owner] = [*keys[owner], BACKGROUND]
    table = {IGNORE_LABEL: VOID, **evidence.table(kind, list(keys.values()))}
    # A label that is itself called `other` is meant literally.
    takes_rest = OTHER not in seen and OTHER not in legend.void and evidence.other_class
    other = list(keys).index(evidence.other_class) if takes_rest else UNKNOWN
    return Classes(list(keys), LabelReading(kind, table, other))


def _natural_order(name: str) -> tuple[int, str]:
    return (int(name) if name.isdecimal() else -1), name


def _binary(evidence: Evidence) -> Classes | None:
    """Masks of one foreground that need a threshold, or take their class from the folder."""
    summary, legend = evidence.summary, evidence.legend
    marks = [value for value in summary.values if value]
    are_ids = evidence.num_classes > max([2, *marks])
    is_white = summary.soft and summary.top == summary.white
    may_be_soft = not (are_ids or legend.encoding or evidence.other_class)
    declares_more = legend.void or (len(legend.names) > 2 and not legend.class_from_folder)
    may_be_soft &= is_white or not declares_more
    soft = legend.encoding == "threshold" or (summary.soft and may_be_soft)
    if soft and Kind.COLOR in summary.kinds:
        raise UserError(f"{evidence.where}: `encoding: threshold` needs grey masks, not colour")
    if summary.lossy_files and not soft and marks not in ([], [255]):
        raise UserError(
            f"{summary.lossy_files[0]}: JPEG has blurred this mask's classes into other values. "
            "Export the masks again as PNG or, if they are black and white, add "
            f"`encoding: threshold` to {evidence.where}"
        )
    if not soft and len(marks) != 1:
        if legend.class_from_folder:
            raise UserError(
                f"{evidence.where}: `class_from_folder` needs masks of two values, "
                f"not {some(summary.values)}"
            )
        return None

    threshold = (summary.top + 1) // 2 if soft else marks[0]
    cut: dict[str, Any] = {"threshold": threshold, "soft": soft, "no_data": list(evidence.no_data)}
    folders = summary.marked_folders(threshold)
    if legend.class_from_folder:
        classes = _by_name(evidence, "folders", folders)
        return replace(classes, reading=replace(classes.reading, **cut))
    declared_counts = len(legend.names), evidence.num_classes
    two_classes = legend.class_from_folder is False or 2 in declared_counts
    if len(folders) > 1 and not two_classes:
        evidence.ask(
            f"Two-valued masks lie in {len(folders)} folders ({some(folders)})",
            ("class_from_folder: true", "each folder is a class"),
            ("class_from_folder: false", "one foreground class"),
        )
    if not soft:
        return None
    table, names = {0: 0, 1: 1}, legend.names or ["foreground"]
    if legend.keys:
        declared = evidence.declared_table("index").items()
        table = {int(key >= threshold): i for key, i in declared if key not in evidence.no_data}
    elif len(names) == 1 and plain_name(names[0]) != BACKGROUND:
        names = [BACKGROUND, *names]
    declares_void = set(evidence.void_keys("index")) & set(summary.values)
    if len(names) != 2 or sorted(table.values()) != [0, 1] or declares_void:
        raise UserError(
            f"{evidence.where}: the masks are black and white, so they hold two classes and no void"
        )
    top = 0 if summary.top == summary.white else summary.top
    return Classes(names, LabelReading("binary", table, top=top, **cut))
