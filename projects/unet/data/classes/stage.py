"""Decides a new model's classes, and reads each source into a model's."""

from ...errors import UserError
from ...metadata.info import DataInfo
from ..problems import Problems, some
from ..sources.description import Legend
from ..sources.source import Source
from ..store.split import Split, Wanted
from ..store.statistics import choose_spec, common_pixel_size, report_misfits
from .evidence import Evidence
from .infer import infer_classes
from .lookup import classify_rows, report_unknown
from .saved import (
    adopt_reading,
    choose_colors,
    choose_ignore_value,
    describe,
    refuse_other_palette,
    refuse_white_as_void,
)
from .summary import MaskSummary


def new_info(
    splits: list[Split], leading: list[Source], wanted: Wanted, problems: Problems
) -> DataInfo:
    """The first source that declares anything sets the classes, also for all that do not.

    The `leading` sources set the images' form. The statistics are left to be measured.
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
    colors, ignore = choose_colors(evidence, classes), choose_ignore_value(evidence, classes)
    return DataInfo(
        *(spec, classes.names, colors, ignore, [], [], 255.0, classes.reading),
        exif=leading[0].description.exif == "apply",
        no_data=leading[0].description.no_data,
        pixel_size=common_pixel_size(scans, wanted.pixel_size),
    )


def read_source(splits: list[Split], info: DataInfo, wanted: Wanted, problems: Problems) -> None:
    """Give each split of one source its reading, and its masks' values their classes."""
    source = splits[0].source
    evidence = _evidence(source, splits, wanted)
    reading = adopt_reading(evidence, info)
    if wanted.saved and source.root not in info.trained_on:
        refuse_white_as_void(evidence, reading, info.class_names)
        refuse_other_palette(evidence, reading, info)
    words = describe(reading, info.class_names)
    problems.notes.append(f"{source.name} ({source.listing.layout}): {words}")
    for split in splits:
        split.reading, split.ids = reading, classify_rows(split.scan, reading)
        report_unknown(split.scan, reading, split.ids, problems)
        report_misfits(split.scan, info.image, problems)


def compare_with_config(info: DataInfo, wanted: Wanted, problems: Problems) -> None:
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
