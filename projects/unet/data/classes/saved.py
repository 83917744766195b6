"""Reads labels into classes that are already decided, such as a saved model's."""

from dataclasses import replace

import numpy as np

from ...errors import UserError
from ...metadata.info import DataInfo
from ...metadata.labels import OTHER, UNKNOWN, VOID, LabelReading, pack_color, plain_name
from ..problems import some
from ..sources.raw_labels import Kind
from .doubts import ask_about_palettes
from .evidence import Evidence
from .infer import infer_classes
from .offers import classes_line


def adopt_reading(evidence: Evidence, info: DataInfo) -> LabelReading:
    """How to read data into the classes of `info`: the same way, unless it declares its own."""
    saved, legend = info.reading, evidence.legend
    are_shapes = Kind.NAMES in evidence.summary.kinds
    is_new = bool(legend) and legend.digest() != saved.legend
    by_name = saved.named and (is_new and bool(legend.names) or are_shapes)
    by_name |= is_new and bool(legend.keys) and set(legend.names) <= set(info.class_names)
    if are_shapes == (saved.kind == "names"):
        # Unnamed colours have no order of their own: they are matched with the model's.
        own_encoding = legend.encoding not in ("", "color")
        declares_own = is_new and (legend.keys or own_encoding or (by_name and legend.names))
        if not declares_own:
            return _with_no_data(evidence, _same_reading(evidence, info, is_new))
    elif not are_shapes and not legend.names:
        raise UserError(
            f"The model learnt from shapes, so masks need `classes:` in {evidence.where}"
        )

    own = infer_classes(replace(evidence, num_classes=0))
    if by_name:
        ids = {plain_name(name): class_id for class_id, name in enumerate(info.class_names)}
        moved = {i: ids.get(plain_name(name), UNKNOWN) for i, name in enumerate(own.names)}
    elif len(own.names) == info.num_classes and not are_shapes:
        moved = {i: i for i in range(info.num_classes)}
    else:
        raise UserError(
            f"{evidence.where}: the classes here ({some(own.names)}) cannot be matched with the "
            f"model's ({some(info.class_names)})"
        )
    table = {key: moved.get(i, i) for key, i in own.reading.table.items()}
    other, background = own.reading.other, moved.get(own.reading.background, VOID)
    return replace(own.reading, table=table, other=moved.get(other, other), background=background)


def _same_reading(evidence: Evidence, info: DataInfo, is_new: bool) -> LabelReading:
    saved = info.reading
    if not saved.table:  # A DataInfo that was not made from data
        ids = {i: i for i in range(info.num_classes)}
        saved = replace(saved, table=ids | {info.ignore_value: VOID})
    are_colors = Kind.COLOR in evidence.summary.kinds or evidence.legend.encoding == "color"
    if are_colors and saved.kind in ("index", "binary"):
        saved = LabelReading("color", _ids_by_color(info), background=saved.background)
    if not is_new or saved.threshold:
        return saved
    void = evidence.void_keys(saved.kind)
    if classes := [key for key in void if saved.table.get(key, VOID) != VOID]:
        raise UserError(f"{evidence.where}: `void` names {some(classes)}, a class of the model")
    other = VOID if OTHER in evidence.legend.void else saved.other
    return replace(saved, table=saved.table | dict.fromkeys(void, VOID), other=other)


def _with_no_data(evidence: Evidence, reading: LabelReading) -> LabelReading:
    """Voids what these masks call no-data, unless the model has a meaning for it."""
    tagged = evidence.summary.tagged
    if reading.threshold:
        values = np.array(list(tagged), np.int64)
        is_odd = (values < 0) | (values > 2 * reading.threshold if reading.soft else values > 0)
        void = values[is_odd & (values != reading.threshold)].tolist()
        return replace(reading, no_data=list(dict.fromkeys(reading.no_data + void)))
    keys = tagged.values() if reading.kind == "color" else tagged
    void = [key for key in keys if key not in reading.table]
    return replace(reading, table=reading.table | dict.fromkeys(void, VOID))


def _ids_by_color(info: DataInfo) -> dict[int, int]:
    return {pack_color(color): i for i, color in enumerate(info.class_colors)}


def refuse_other_palette(evidence: Evidence, reading: LabelReading, info: DataInfo) -> None:
    """Palette masks whose indices and colours would be different classes to a model of ids."""
    summary, legend, ids = evidence.summary, evidence.legend, _ids_by_color(info)
    if reading.kind != "index" or legend.encoding or legend.names or legend.colors:
        return
    reordered = all(color in ids for _, color in summary.palette) and any(
        ids[color] != reading.table.get(index) for index, color in summary.palette
    )
    if reordered or summary.palettes_disagree(info.class_colors):
        ask_about_palettes(evidence, "from file to file, or from the model's")


def refuse_white_as_void(evidence: Evidence, reading: LabelReading, names: list[str]) -> None:
    """Masks of 0 and 255 would be all background and void to a model of ids, and score 100."""
    values = evidence.summary.values
    is_void = reading.kind == "index" and reading.table.get(255) == VOID
    if values == [0, 255] and is_void and "255" not in evidence.legend.void:
        evidence.ask(
            f"{evidence.summary.file_with(255)}: the masks hold only 0 and 255, and the model "
            "reads 255 as void",
            *(
                (classes_line("index", [names[0], name], [[0], [255]]), "255 is that class")
                for name in names[1:9]
            ),
            ("void: 255", "they show only the first class"),
        )
