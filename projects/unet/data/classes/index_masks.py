"""Masks of numbers: class ids, 0 and 255, or a few grey levels."""

from itertools import count, islice, pairwise
from typing import NoReturn

from ...errors import UserError
from ...metadata.labels import BACKGROUND, MAX_CLASSES, USUAL_VOID, VOID, LabelReading, plain_name
from ..problems import some
from .doubts import ask_about_objects
from .evidence import Classes, Evidence
from .offers import MOST_LISTED, class_options, one_foreground, void_line

_LARGEST_GAP = 24  # Between class ids; values further apart look like grey levels.


def are_ids(values: list[int]) -> bool:
    return all(high - low <= _LARGEST_GAP for low, high in pairwise([0, *values]))


def _evenly_spaced(values: list[int]) -> bool:
    steps = [high - low for low, high in pairwise(values)]
    return bool(steps) and max(steps) - min(steps) <= 1


def by_index(evidence: Evidence) -> Classes:
    legend, ignore = evidence.legend, evidence.ignore_value
    if legend.keys:
        names, table = legend.names, evidence.declared_table("index")
    elif _names_only_the_foreground(evidence):
        names = [BACKGROUND, *legend.names]
        table = evidence.table("index", [[value] for value in evidence.summary.values])
    else:
        values = _class_values(evidence)
        is_binary = len(values) == 2 and values[0] == 0 and values[1] > 1
        made_up = [BACKGROUND, "foreground"] if is_binary else [f"class_{v}" for v in values]
        names, table = legend.names or made_up, evidence.table("index", [[v] for v in values])
    for value in USUAL_VOID if ignore in USUAL_VOID else [ignore]:
        if not evidence.other_class or ignore not in USUAL_VOID:  # 255 can number an object.
            table.setdefault(value, VOID)
    if ignore not in USUAL_VOID and not legend.keys and not legend.void:
        table[ignore] = VOID  # Detectron2's way: the other ids stay as they are.
    colors = {table.get(index, VOID): color for index, color in reversed(evidence.summary.palette)}
    return Classes(names, LabelReading("index", table, evidence.other_id), colors)


def _names_only_the_foreground(evidence: Evidence) -> bool:
    names, values = evidence.legend.names, evidence.summary.values
    one_name = len(names) == 1 and plain_name(names[0]) != BACKGROUND
    return one_name and len(values) == 2 and values[0] == 0 and not evidence.legend.void


def _class_values(evidence: Evidence) -> list[int]:
    """The mask value of each class, where no list says."""
    summary, legend, void = evidence.summary, evidence.legend, evidence.void_keys("index")
    wanted = len(legend.names) or evidence.num_classes
    seen = [value for value in summary.values if value not in void and value >= 0]
    ids = [value for value in seen if value not in (evidence.ignore_value, summary.white)]
    usual_void = evidence.ignore_value in USUAL_VOID
    if usual_void and seen == [0, summary.white] and len(legend.names) in (0, 2):
        return seen
    if usual_void and seen == [0, 1, 255] and summary.mixes_one_and_white:
        evidence.ask(
            f"Some masks hold 0 and 1 ({summary.file_with(1)}), "
            f"others 0 and 255 ({summary.file_with(255)})",
            ("classes: {background: 0, foreground: [1, 255]}", "both mark the same class"),
            ("void: 255", "255 is unlabelled"),
        )
    if not evidence.is_declared and summary.like_photographs:
        has_ground = seen[0] == 0 and summary.tally("index").pixels.argmax() == 0
        evidence.ask(
            f"{summary.file_with(seen[-1])}: the masks have {len(seen)} values and no flat regions",
            ("masks: FOLDER", "these are the images, and the masks lie there"),
            ("mask_suffix: .tif", "these are the images, and the masks' names end so"),
            *[one_foreground(evidence, "index")] * int(has_ground),
            ("encoding: index", "the values are class ids"),
        )

    top = max(ids, default=0)
    if not evidence.is_declared:
        _ask_about_odd_values(evidence, seen, ids)
    if legend.encoding != "index" and top >= wanted:
        are_levels = len(seen) == wanted and top > _LARGEST_GAP
        are_steps = not are_ids(ids) or (len(seen) > 2 and seen[1] - seen[0] >= 5)  # 10, 20, 30
        if _evenly_spaced(seen) and (are_levels or (are_steps and not wanted and seen == ids)):
            return seen
        if not wanted and not are_ids(ids):
            _ask_about_levels(evidence, seen, top)
    size = wanted or top + 1 - sum(0 <= value <= top for value in void)
    if size > MAX_CLASSES:
        cause = f"{wanted:,} classes are" if wanted else f"{summary.file_with(top)}: value {top} is"
        raise UserError(f"{cause} past the limit of {MAX_CLASSES:,} classes")
    return list(islice((value for value in count() if value not in void), max(size, 1)))


def _usual_void(evidence: Evidence, seen: list[int]) -> list[int]:
    """White, where it stands apart from values that start as ids do."""
    white, tally = evidence.summary.white, evidence.summary.tally("index")
    has_ids = (tally.filling & (tally.keys > 0) & (tally.keys < 16)).any()
    return [white] if white in seen and white - 1 not in seen and has_ids else []


def _ask_about_odd_values(evidence: Evidence, seen: list[int], ids: list[int]) -> None:
    """Values that are close enough to pass for ids, but are blends, objects or slips."""
    tally = evidence.summary.tally("index", evidence.void_keys("index"))
    marked = tally.pixels * (tally.keys > 0)
    filling = tally.keys[tally.filling].tolist()
    if tally.blended and not are_ids(filling) and marked[tally.filling].sum() > marked.sum() / 4:
        _ask_about_levels(evidence, seen, ids[-1])
    negative = tally.keys[tally.keys < 0].tolist()
    ask_about_objects(evidence, "index", negative + _usual_void(evidence, seen))
    real = sorted(set(tally.keys[~tally.specks].tolist()) & set(ids))
    # A rare class with the next id is no slip, however small it is.
    if len(real) > 1 and ids[-1] - real[-1] > sum(value > real[-1] for value in ids):
        _ask_about_levels(evidence, seen, ids[-1])


def _ask_about_levels(evidence: Evidence, seen: list[int], top: int) -> NoReturn:
    summary, void = evidence.summary, _usual_void(evidence, seen)
    tally = summary.tally("index", evidence.void_keys("index") + void)
    options = class_options(evidence, "index", void)
    filling = tally.keys[tally.filling & (tally.keys > 0)].tolist()
    if filling in ([], [summary.top]) and len(seen) > 3 and not evidence.legend.void:
        options.append(("encoding: threshold", "two classes, cut at half"))
    for value in sorted({top, seen[-1]} - set(void)):
        rest = [other for other in seen if other != value and other not in void]
        are_levels = _evenly_spaced(rest) and (len(rest) == 2 or summary.white not in rest)
        is_clean = len(rest) > 1 and not tally.specks[tally.keys != value].any()
        if is_clean and not tally.blended and (are_ids(rest) or (are_levels and not void)):
            options.append((void_line(evidence, "index", value), f"{value} is unlabelled"))
    if seen[0] == 0 and not tally.specks.any() and not tally.blended:
        options.append(one_foreground(evidence, "index", void))
    if not options or (len(filling) >= MOST_LISTED and top < MAX_CLASSES):
        options.append(("encoding: index", f"they are the ids of {top + 1:,} classes"))
    evidence.ask(
        f"{summary.file_with(top)}: holds value {top}, and the masks' values "
        f"({some(seen)}) do not look like class ids",
        *options,
    )
