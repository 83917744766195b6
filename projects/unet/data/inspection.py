"""The check that `unet check` prints and that training runs first: names in, data sets out."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import UserError
from .cache import Cache
from .census import Census
from .classes import (
    adopt_reading,
    choose_colors,
    choose_ignore_value,
    describe,
    refuse_other_palette,
    refuse_white_as_void,
)
from .dataset import Dataset
from .decision import Decision
from .encoding import decide
from .fingerprints import History
from .info import DataInfo
from .label_reading import label_values
from .leakage import drop_leaks
from .mask_values import classify_rows, report_unknown
from .members import Members, Split, assemble, fingerprints_of
from .pixels import (
    ask_about_fill,
    choose_spec,
    common_pixel_size,
    measure,
    report_misfits,
    report_outliers,
)
from .problems import Problems, some
from .scan import Decoding, scan_samples
from .selection import Selection, select
from .sources import Source


@dataclass
class Data:
    info: DataInfo
    train: Dataset | None
    test: list[Dataset]
    train_parts: list[Dataset] = field(default_factory=list)  # `train`, one for each name
    measured_mean: list[float] = field(default_factory=list)  # `info` may hold a saved model's
    history: History = field(default_factory=History)  # Once a model has trained on this


@dataclass
class Inspection:
    num_classes: int = 0
    ignore_value: int = 255
    saved: DataInfo | None = None
    bgr: bool = False
    cache: Cache = field(default_factory=Cache)
    # Of the model that starts from this data. None: a format-1 model's own data, split as it was.
    history: History | None = field(default_factory=History)
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)  # How the data is read

    def run(self, train: list[str], test: list[str], every_split: bool = False) -> Data | None:
        """Gathers every problem it can. With errors, the result is at best fit for looking at."""
        data, trained_on = None, self.saved.trained_on if self.saved else []
        with self.problems.collect():
            data = self._run(*select(train, test, trained_on, every_split))
        for lines in (self.problems.errors, self.problems.warnings, self.notes):
            lines[:] = dict.fromkeys(lines)
        return data

    def _run(self, train: list[Selection], test: list[Selection]) -> Data:
        wanted = {(s.source.name, name): s.source for s in train + test for name in s.splits}
        splits = {key: self._scan(source, key[1]) for key, source in wanted.items()}
        for (source_name, name), split in splits.items():
            if not split.scan.samples:
                raise UserError(f"{source_name}: no image of {name or 'it'} can be used")
        info = self.saved or self._decide(list(splits.values()), train or test)
        if not info.label_values:
            info = replace(info, label_values=label_values(info.reading, info.num_classes))
        self._compare_config(info)
        for source in {source.name: source for source in wanted.values()}.values():
            self._read(source, [split for split in splits.values() if split.source is source], info)

        members: dict[str, Members] = {}
        for selection in train + test:
            own = [splits[selection.source.name, name] for name in selection.splits]
            members[selection.name] = [
                (s, s.side(selection.side, self.history, self.cache)) for s in own
            ]
            if selection.side == "val":
                held, total = len(members[selection.name][0][1]), len(own[0].scan.samples)
                self.notes.append(
                    f"{selection.source.name} has no validation split: "
                    f"{held} of {total} images are held out"
                )
        trained = [member for selection in train for member in members[selection.name]]
        measured = [(split.scan, used) for split, used in trained or members[test[0].name]]
        found = measure(measured, info)
        if not self.saved:
            info = replace(found, trained_on=[selection.source.root for selection in train])
        history = self.history or History()
        for selection in train + test:
            if self.saved or (selection in test and not selection.side):
                for split, used in members[selection.name]:
                    new = ~history.knows(split.fingerprints[used])
                    report_outliers(split.scan, used[new], info, self.problems)
        history = history.extended(trained=fingerprints_of(trained))

        parts = [assemble(s.name, members[s.name], info, self.cache) for s in train]
        data = Data(info, parts[0] if parts else None, [], parts, found.mean)
        if len(parts) > 1:
            data.train = assemble("+".join(part.name for part in parts), trained, info, self.cache)
        for name in (selection.name for selection in test):
            with self.problems.collect():
                clean, leaks = drop_leaks(name, trained, members[name], history, self.cache)
                leaks.warn(name, self.problems)
                dataset = assemble(name, clean, info, self.cache)
                dataset.left_out, dataset.near_duplicates = leaks.left_out, leaks.alike
                data.test.append(dataset)
                history = history.extended(held_out=fingerprints_of(members[name]))
        data.history = history
        self._check_classes(data)
        return data

    def _scan(self, source: Source, name: str) -> Split:
        for found in (source.listing.of(name), source.listing.of("")):
            self.problems.errors += found.errors
            self.problems.warnings += found.warnings
        if name == "train" and "" in source.splits:
            outside = some(sample.image for sample in source.splits[""])
            self.problems.warnings.append(f"{outside}: in no split, and so not in `train`")
        bgr = self.saved.image.bgr if self.saved else self.bgr
        no_data = source.description.no_data
        if no_data is None and self.saved and source.root not in self.saved.trained_on:
            no_data = self.saved.no_data
        decoding = Decoding(bgr, source.description.exif == "apply", no_data)
        scan = scan_samples(source.splits[name], decoding, self.cache, self.problems)
        if self.history is not None:
            ask_about_fill(scan, source.where)
        if turned := [scan.samples[index].image for index in np.flatnonzero(scan.facts["turned"])]:
            self.problems.warnings.append(
                f"{some(turned)}: turned upright by an EXIF tag, as labelling tools show it; "
                "see in the overlays of `unet check` that the labels fit"
            )
        return Split(source, scan)

    def _decision(self, source: Source, splits: list[Split]) -> Decision:
        legend = source.listing.legend
        ignore = self.ignore_value if legend.ignore_value is None else legend.ignore_value
        if self.ignore_value not in (255, ignore):
            raise UserError(
                f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {self.ignore_value}, but the ignore_label of "
                f"{source.name} is {ignore}"
            )
        census = Census([split.scan for split in splits])
        return Decision(legend, census, source.where, self.num_classes, ignore)

    def _decide(self, splits: list[Split], leading: list[Selection]) -> DataInfo:
        """The first source that declares anything sets the classes, also for all that do not."""
        source = next((s.source for s in splits if s.source.listing.legend), splits[0].source)
        legend = source.listing.legend
        alike = [
            s for s in splits if not s.source.listing.legend or s.source.listing.legend == legend
        ]
        scans = [s.scan for s in splits if any(s.source is lead.source for lead in leading)]
        spec = choose_spec(
            scans, self.bgr, any(s.source.description.alpha == "drop" for s in splits)
        )
        decision = self._decision(source, alike)
        try:
            classes = decide(decision)
        except UserError:
            for split in splits:
                report_misfits(split.scan, spec, self.problems)
            raise
        colors, ignore = choose_colors(decision, classes), choose_ignore_value(decision, classes)
        description = leading[0].source.description
        return DataInfo(
            *(spec, classes.names, colors, ignore, [], [], 255.0, classes.reading),
            exif=description.exif == "apply",
            no_data=description.no_data,
            pixel_size=common_pixel_size(scans),
        )

    def _compare_config(self, info: DataInfo) -> None:
        if self.num_classes not in (0, info.num_classes):
            self.problems.errors.append(
                f"MODEL.SEM_SEG_HEAD.NUM_CLASSES is {self.num_classes}, but there are "
                f"{info.num_classes} classes ({some(info.class_names)}). Leave that key out."
            )
        if self.saved and self.ignore_value not in (255, info.ignore_value):
            self.problems.errors.append(
                f"MODEL.SEM_SEG_HEAD.IGNORE_VALUE is {self.ignore_value}, but the model was "
                f"trained with {info.ignore_value}"
            )

    def _read(self, source: Source, splits: list[Split], info: DataInfo) -> None:
        decision = self._decision(source, splits)
        reading = adopt_reading(decision, info)
        if self.saved and source.root not in info.trained_on:
            refuse_white_as_void(decision, reading, info.class_names)
            refuse_other_palette(decision, reading, info)
        words = describe(reading, info.class_names)
        self.notes.append(f"{source.name} ({source.listing.layout}): {words}")
        for split in splits:
            split.reading, split.ids = reading, classify_rows(split.scan, reading)
            report_unknown(split.scan, reading, split.ids, self.problems)
            report_misfits(split.scan, info.image, self.problems)

    def _check_classes(self, data: Data) -> None:
        names = np.array(data.info.class_names)
        spellings = Counter(name.casefold() for name in names)
        if twins := [name for name in names if spellings[name.casefold()] > 1]:
            self.problems.warnings.append(
                f"{some(twins)}: these classes differ only in case; `classes:` can merge them"
            )
        for dataset in filter(None, [data.train, *data.test]):
            present = names[dataset.class_pixels > 0]
            # With one class, a model that predicts it everywhere would score 100.
            if len(present) < (2 if dataset is data.train else 1):
                held = f"only `{present[0]}`" if len(present) else "no class"
                self.problems.errors.append(
                    f"{dataset.name}: apart from void, its labels hold {held}, so there is "
                    "nothing to learn or score"
                )
            elif len(present) < len(names):
                absent = some(names[dataset.class_pixels == 0])
                self.problems.warnings.append(f"{dataset.name}: has no pixels of {absent}")
