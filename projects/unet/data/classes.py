"""Settles the classes, for a new model or a saved one, and says how labels are read."""

from dataclasses import replace

from ..errors import UserError
from .encoding import Classes, Decision, hex_color
from .info import (
    UNKNOWN,
    VOID,
    Color,
    DataInfo,
    LabelReading,
    default_color,
    pack_color,
    plain_name,
    unpack_color,
)
from .masks import Kind
from .problems import some


def choose_ignore_value(decision: Decision, classes: Classes) -> int:
    """The value of void in the loaded masks: the config's, if it agrees with the data."""
    value, count = decision.ignore_value, len(classes.names)
    if value in (255, 65535) or value < 0:
        return 255 if count <= 255 and value != 65535 else 65535
    legend, table = decision.legend, classes.reading.table
    declared = decision.void_keys(classes.reading.kind)
    is_void = table.get(value) == VOID and (not declared or value in declared)
    collides = value < count and (legend.keys or legend.void)
    if not is_void or collides or value > 65535:
        raise UserError(
            f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {value}, which contradicts the data "
            f"({describe(classes.reading, classes.names)}). Leave it out of the config."
        )
    return value


def choose_colors(decision: Decision, classes: Classes) -> list[Color]:
    declared = decision.legend.colors
    if not decision.legend.painted and (unknown := set(declared) - set(classes.names)):
        raise UserError(f"{decision.where}: `colors` names {some(sorted(unknown))}: no such class")
    shown = [classes.colors[i] for i in range(len(classes.names)) if i in classes.colors]
    # A palette of near-black greys would make overlays useless.
    useful = len(set(shown)) == len(shown) and any(max(unpack_color(c)) >= 64 for c in shown)
    found = {i: unpack_color(color) for i, color in classes.colors.items() if useful}
    return [
        declared.get(n) or found.get(i) or default_color(i) for i, n in enumerate(classes.names)
    ]


def adopt_reading(decision: Decision, info: DataInfo) -> LabelReading:
    """How to read other data into the classes of `info`: the same way, or else by class name."""
    saved, kinds, legend = info.reading, decision.census.kinds, decision.legend
    same_form = (Kind.NAMES in kinds) == (saved.kind == "names")
    names_its_own = bool(legend.names) and saved.named and legend.digest() != saved.legend
    if same_form and not names_its_own:
        if Kind.COLOR in kinds and saved.kind != "color":
            colors = {pack_color(color): i for i, color in enumerate(info.class_colors)}
            return LabelReading("color", colors)
        if legend and legend.digest() != saved.legend and saved.kind in ("index", "color"):
            _refuse_contradiction(decision, saved)
        return saved if saved.table else _plain_reading(info)
    if not legend.names and Kind.NAMES not in kinds:
        raise UserError(
            f"The model's classes were read from shapes, so masks need `classes:` in {decision.where}"
        )

    own = replace(decision, num_classes=0).decide()
    ids = {plain_name(name): class_id for class_id, name in enumerate(info.class_names)}
    moved = {VOID: VOID} | {i: ids.get(plain_name(n), UNKNOWN) for i, n in enumerate(own.names)}
    return replace(own.reading, table={key: moved[i] for key, i in own.reading.table.items()})


def _plain_reading(info: DataInfo) -> LabelReading:
    return LabelReading(
        "index", {i: i for i in range(info.num_classes)} | {info.ignore_value: VOID}
    )


def _refuse_contradiction(decision: Decision, saved: LabelReading) -> None:
    declared = dict.fromkeys(decision.void_keys(saved.kind), VOID)
    if decision.legend.keys:
        declared = decision.declared(saved.kind)
    if differing := [
        key for key, meaning in declared.items() if saved.table.get(key, meaning) != meaning
    ]:
        raise UserError(f"{decision.where}: reads {some(differing)} otherwise than the model did")


def describe(reading: LabelReading, names: list[str]) -> str:
    """The reading in one line."""
    edges = f"soft edges thresholded at half ({reading.threshold})"
    if reading.kind == "binary":
        return (
            f"black and white masks, {edges}: {names[reading.table[0]]}, {names[reading.table[1]]}"
        )
    title = {
        "index": "mask values",
        "color": "mask colours",
        "names": "shapes by label",
        "folders": "the class is the folder's name" + (f", {edges}" if reading.soft else ""),
    }[reading.kind]

    def entry(key: object, class_id: int) -> str:
        shown = hex_color(key) if reading.kind == "color" and isinstance(key, int) else str(key)
        return (
            shown if class_id == VOID or shown == names[class_id] else f"{shown}={names[class_id]}"
        )

    classes = [entry(key, i) for key, i in reading.table.items() if i >= 0]
    void = [entry(key, i) for key, i in reading.table.items() if i == VOID and key != 65535]
    void += ["all others"] * (reading.other == VOID)
    return f"{title}: {some(classes, 24)}" + (f"; void: {some(void)}" if void else "")
