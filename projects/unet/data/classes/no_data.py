"""What a mask's own no-data value means. Tools also put that tag on the background."""

from dataclasses import replace
from typing import NoReturn

from ...metadata.labels import BACKGROUND, OTHER, USUAL_VOID, key_text, pack_color
from ..sources.raw_labels import Kind
from .evidence import Evidence
from .index_masks import are_ids
from .offers import MOST_LISTED, classes_line, one_foreground, void_line
from .summary import MaskSummary


def without_no_data(evidence: Evidence) -> Evidence:
    """Sets aside as void the tagged values that truly are no-data."""
    summary = evidence.summary
    void = {value: color for value, color in summary.tagged.items() if _is_void(evidence, value)}
    if not void:
        return evidence
    return replace(evidence, summary=MaskSummary(summary.scans, void), no_data=void)


def _is_void(evidence: Evidence, value: int) -> bool:
    summary, legend = evidence.summary, evidence.legend
    kind = "color" if Kind.COLOR in summary.kinds or evidence.declares_colors else "index"
    key = summary.tagged[value] if kind == "color" else value
    void = evidence.void_keys(kind)
    if key in void or (value == evidence.ignore_value and value not in USUAL_VOID):
        return True
    if legend.encoding == "threshold" or legend.class_from_folder:
        return value not in (0, summary.top)
    if legend.keys or legend.painted:
        painted = [[pack_color(color)] for color in legend.colors.values()]
        declared = evidence.declared_keys(kind) if legend.keys else painted
        if any(key in keys for keys in declared):
            return False
        if legend.keys and not evidence.other_class:
            return True

    tally = summary.tally(kind, void)
    rest = [other for other in tally.keys.tolist() if other != key]
    if kind == "index" and len(rest) > 2:
        rest = [other for other in rest if other >= 0 and other not in USUAL_VOID]
    is_most = tally.pixels[tally.keys == key].sum() > 0.5 * tally.pixels.sum()
    replaces_zero = key != 0 and 0 not in rest and is_most
    wanted = 0 if legend.keys else len(legend.names) or evidence.num_classes
    fit_as_ids = max(rest, default=0) < wanted
    if wanted and not (replaces_zero and fit_as_ids and not 0 <= key < wanted):
        is_class = 0 <= key < wanted if fit_as_ids else len(rest) < wanted
        return key < 0 or not (is_class or len(rest) < 2 or summary.soft)
    if legend.encoding == "index" and key == 0:
        return False

    if kind == "index" and key in USUAL_VOID:
        may_be_class = summary.soft or not are_ids(rest) or key - 1 in rest
    else:
        is_among_ids = kind == "index" and 0 < key < max(rest, default=0)
        may_be_class = is_among_ids or not summary.is_always_tagged(value)
    if key == 0 or replaces_zero or may_be_class or len(rest) < 2:
        _ask(evidence, kind, key, rest)
    return True


def _ask(evidence: Evidence, kind: str, key: int, rest: list[int]) -> NoReturn:
    summary, text = evidence.summary, key_text(key, kind)
    # A background also gets the value 0, which predicted masks can hold.
    groups = [[0, key], *([other] for other in rest)]
    if key == 0 or 0 in rest:
        groups = [[other] for other in sorted([key, *rest])]
    options = []
    if summary.soft:
        options.append(("encoding: threshold", "two classes, cut at half"))
    elif len(groups) <= MOST_LISTED:
        names = evidence.legend.names or [BACKGROUND, "foreground"]
        options.append((classes_line(kind, names, groups), f"{text} is a class"))
    elif key == 0:
        options += [(f"encoding: {kind}", "each value is a class"), one_foreground(evidence, kind)]
    else:
        two: list[list[int | str]] = [[0], [key, OTHER]] if 0 in rest else [[0, key], [OTHER]]
        line = classes_line(kind, [BACKGROUND, "foreground"], two)
        options.append((line, "all marks are one class"))
    if len(rest) >= 2 and not summary.soft:
        options.append((void_line(evidence, kind, key), f"{text} is unlabelled"))
    evidence.ask(
        f"{summary.file_with(key, kind)}: calls {text} no-data, which tools also say of a "
        "background or a class",
        *options,
    )
