"""Masks of colours: a class a colour, or paint on a grey picture."""

import numpy as np

from ...errors import UserError
from ...metadata.labels import BACKGROUND, OTHER, LabelReading, hex_color, pack_color
from ..sources.description import parse_color
from ..sources.raw_labels import Kind
from .doubts import ask_about_objects, ask_about_palettes
from .evidence import Classes, Evidence
from .offers import MOST_LISTED, class_options, classes_line, near_groups, one_foreground
from .summary import Tally


def are_colors(evidence: Evidence) -> bool:
    summary, legend = evidence.summary, evidence.legend
    if Kind.COLOR in summary.kinds and legend.encoding == "index":
        raise UserError(f"{evidence.where}: says `encoding: index`, but there are colour masks")
    if legend.encoding or Kind.COLOR in summary.kinds:
        return legend.encoding != "index"
    if evidence.declares_colors:
        return True
    triples = [parse_color(",".join(keys)) for keys in legend.keys.values()]
    painted = list(legend.colors.values()) if legend.painted else triples
    if painted and all(painted) and set(summary.colors) <= set(map(pack_color, painted)):
        return True
    if summary.palettes_disagree(legend.colors.values()):
        ask_about_palettes(evidence, "from file to file")
    return False


def by_color(evidence: Evidence) -> Classes:
    legend, void = evidence.legend, evidence.void_keys("color")
    names, tally = legend.names, evidence.summary.tally("color", void)
    other = evidence.other_id
    if legend.keys:
        table = evidence.declared_table("color")
    elif names and all(name in legend.colors for name in names):
        names = [name for name in names if pack_color(legend.colors[name]) not in void]
        table = evidence.table("color", [[pack_color(legend.colors[name])] for name in names])
    elif paints := _paints_on_grey(evidence, tally):
        names, other = [BACKGROUND, *map(hex_color, paints)], 0
        table = evidence.table("color", [[0] * (0 not in void), *([paint] for paint in paints)])
    else:
        _ask_unless_clear(evidence, tally)
        names = names or [hex_color(color) for color in tally.keys.tolist()]
        table = evidence.table("color", tally.keys[:, None].tolist())
    colors = {class_id: color for color, class_id in reversed(table.items())}
    return Classes(names, LabelReading("color", table, other), colors)


def _paints_on_grey(evidence: Evidence, tally: Tally) -> list[int]:
    """The colours, if the rest of the masks is a grey photograph."""
    grey, names = tally.keys % 0x010101 == 0, evidence.legend.names
    shades = np.sort(tally.pixels[grey])
    is_flat = tally.solid[grey].sum() > 0.9 * shades.sum() or shades[-3:].sum() > 0.8 * shades.sum()
    if len(shades) < 16 or is_flat or grey.all():
        return []
    paints = ~grey & (tally.filling if (~grey).sum() > 8 else ~tally.specks)
    if not 0 < paints.sum() <= MOST_LISTED:
        return []
    groups = near_groups(tally.keys[paints], tally.pixels[paints], "color")
    if names or len(groups) < (~grey).sum():
        if len(names) != len(groups) + 1:
            made_up = [f"class_{i + 1}" for i in range(len(groups))]
            names = [BACKGROUND, *(names if len(names) == len(groups) else made_up)]
        evidence.ask(
            f"{evidence.summary.file_with(groups[0][0], 'color')}: is paint on a grey picture",
            (classes_line("color", names, [[OTHER], *groups]), "the paints, and the rest"),
        )
    return tally.keys[paints].tolist()


def _ask_unless_clear(evidence: Evidence, tally: Tally) -> None:
    summary, legend, seen = evidence.summary, evidence.legend, tally.keys
    if (value := summary.grey_id) and not legend.encoding and not tally.blended:
        evidence.ask(
            f"{summary.file_with(value)}: holds ids, but other masks hold colours",
            ('classes: {background: 0, NAME: [1, "#ff0000"]}', "each id and its colour"),
        )
    if tally.blended:
        finding = f"The masks have {len(seen)} colours, most of which fill no patch"
    elif legend.names and not (len(legend.names) == len(seen) == 2 and seen[0] == 0):
        finding = "Nothing says which colour is which class (check the order below)"
    elif legend.encoding and len(seen) > MOST_LISTED or evidence.num_classes == len(seen):
        return
    else:
        if not evidence.is_declared:
            ask_about_objects(evidence, "color")
        groups = near_groups(seen, tally.pixels, "color") if len(seen) <= MOST_LISTED else []
        odd = [*seen[tally.specks].tolist(), *(color for group in groups for color in group[1:])]
        if not odd or not class_options(evidence, "color"):
            return
        fault = "has only a few pixels" if tally.specks.any() else "is nearly another"
        finding = f"{summary.file_with(odd[0], 'color')}: colour {hex_color(odd[0])} {fault}"
    options = class_options(evidence, "color")
    if not options and 0 in seen:
        options = [one_foreground(evidence, "color")]
    evidence.ask(finding, *options or [('classes: {NAME: "#ff0000", ...}', "each class's colour")])
