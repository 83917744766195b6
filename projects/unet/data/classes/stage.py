"""Decides a new model's classes, and reads each source into a model's."""

from dataclasses import replace

from ...errors import UserError
from ...metadata.info import DataInfo
from ...metadata.labels import USUAL_VOID, VOID, Color, default_color, label_values, unpack_color
from ..problems import Problems, some
from ..sources.description import Legend
from ..sources.source import Source
from ..store.split import Split, Wanted
from ..store.statistics import choose_spec, common_pixel_size, report_misfits
from .evidence import Classes, Evidence
from .infer import infer_classes
from .lookup import classify_rows, report_unknown
from .saved import adopt_reading, refuse_other_palette, refuse_white_as_void
from .summary import MaskSummary


def read_labels(
    splits: list[Split], leading: list[Source], wanted: Wanted, problems: Problems
) -> DataInfo:
    """Give each split its reading, into the classes of the saved model or of a new one."""
    info = wanted.saved or _new_info(splits, leading, wanted, problems)
    _compare_with_config(info, wanted, problems)
    for name in dict.fromkeys(split.source.name for split in splits):
        _read_source([s for s in splits if s.source.name == name], info, wanted, problems)
    values = info.label_values or label_values(info.reading, info.num_classes)
    return replace(info, label_values=values)


def _new_info(
    splits: list[Split], leading: list[Source], wanted: Wanted, problems: Problems
) -> DataInfo:
    """The first source with a legend sets the classes, also for the sources without one.

    The `leading` sources (training's, if any) set the images' depth and channels. The statistics
    are left to be measured.
    """
    source = next((s.source for s in splits if s.source.listing.legend), splits[0].source)
    alike = [s for s in splits if s.source.listing.legend in (Legend(), source.listing.legend)]
    scans = [s.scan for s in splits if any(s.source is lead for lead in leading)]
    spec = choose_spec(scans, wanted.bgr, any(s.source.description.alpha == "drop" for s in splits))
    evidence = _evidence(source, alike, wanted)
    try:
        classes = infer_classes(evidence)
    except UserError:
        for split in splits:
            report_misfits(split.scan, spec, problems)
        raise
    colors, ignore = _choose_colors(evidence, classes), _choose_ignore_value(evidence, classes)
    return DataInfo(
        *(spec, classes.names, colors, ignore, [], [], 255.0, classes.reading),
        exif=leading[0].description.exif == "apply",
        no_data=leading[0].description.no_data,
        pixel_size=common_pixel_size(scans, wanted.pixel_size),
    )


def _choose_ignore_value(evidence: Evidence, classes: Classes) -> int:
    """The value of void in the loaded masks: the config's, if it agrees with the data."""
    value, count = evidence.ignore_value, len(classes.names)
    if value in USUAL_VOID or value < 0:
        return 255 if count <= 255 and value != 65535 else 65535
    legend, table = evidence.legend, classes.reading.table
    declared = evidence.void_keys(classes.reading.kind)
    is_void = table.get(value) == VOID and (not declared or value in declared)
    collides = value < count and (legend.keys or legend.void)
    if not is_void or collides or value > 65535:
        raise UserError(
            f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {value}, which contradicts the data "
            f"({classes.describe()}). Leave it out of the config."
        )
    return value


def _choose_colors(evidence: Evidence, classes: Classes) -> list[Color]:
    declared = evidence.legend.colors
    if not evidence.legend.painted and (unknown := set(declared) - set(classes.names)):
        raise UserError(f"{evidence.where}: `colors` names {some(sorted(unknown))}: no such class")
    shown = [classes.colors[i] for i in range(len(classes.names)) if i in classes.colors]
    # A palette of near-black greys would make overlays useless.
    useful = len(set(shown)) == len(shown) and any(max(unpack_color(c)) >= 64 for c in shown)
    found = {i: unpack_color(color) for i, color in classes.colors.items() if useful}
    return [
        declared.get(n) or found.get(i) or default_color(i) for i, n in enumerate(classes.names)
    ]


def _read_source(splits: list[Split], info: DataInfo, wanted: Wanted, problems: Problems) -> None:
    """Give each split of one source its reading, and its masks' values their classes."""
    source = splits[0].source
    evidence = _evidence(source, splits, wanted)
    reading = adopt_reading(evidence, info)
    if wanted.saved and source.root not in info.trained_on:
        refuse_white_as_void(evidence, reading, info.class_names)
        refuse_other_palette(evidence, reading, info)
    words = Classes(info.class_names, reading).describe()
    problems.notes.append(f"{source.name} ({source.listing.layout}): {words}")
    for split in splits:
        split.reading, split.ids = reading, classify_rows(split.scan, reading)
        report_unknown(split.scan, reading, split.ids, problems)
        report_misfits(split.scan, info.image, problems)


def _compare_with_config(info: DataInfo, wanted: Wanted, problems: Problems) -> None:
    if wanted.num_classes not in (0, info.num_classes):
        problems.errors.append(
            f"MODEL.SEM_SEG_HEAD.NUM_CLASSES is {wanted.num_classes}, but there are "
            f"{info.num_classes} classes ({some(info.class_names)}). Leave that key out."
        )
    if wanted.saved and wanted.ignore_value not in (255, info.ignore_value):
        problems.errors.append(
            f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {wanted.ignore_value}, but the model was "
            f"trained with {info.ignore_value}"
        )


def _evidence(source: Source, splits: list[Split], wanted: Wanted) -> Evidence:
    legend = source.listing.legend
    ignore = wanted.ignore_value if legend.ignore_value is None else legend.ignore_value
    if wanted.ignore_value not in (255, ignore):
        raise UserError(
            f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {wanted.ignore_value}, but the ignore_label of "
            f"{source.name} is {ignore}"
        )
    summary = MaskSummary([split.scan for split in splits])
    return Evidence(legend, summary, source.where, wanted.num_classes, ignore)
