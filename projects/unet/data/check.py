"""From names to data sets, in six stages. `unet check` prints what they find."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..errors import UserError
from ..metadata.fingerprints import History
from ..metadata.info import DataInfo
from ..metadata.labels import label_values
from .classes.stage import compare_with_config, new_info, read_source
from .dataset import Data, assemble
from .problems import Problems, some
from .sources.requests import Request, find_requests
from .splitting.hold_out import side_of
from .splitting.leaks import drop_leaks
from .store.cache import Cache
from .store.split import Split, Subsets, Wanted, decode_split, fingerprints_of
from .store.statistics import measure_pixels, report_outliers

_NO_DATA_ADVICE = ". If no-data has taken the rest, add `no_data: none` to the description"
Splits = dict[tuple[str, str], Split]  # By the names of the source and the split


def check_data(
    train_names: list[str],
    test_names: list[str],
    wanted: Wanted,
    cache: Cache,
    every_split: bool = False,
) -> tuple[Data | None, Problems]:
    """Gathers every problem it can. With errors, the data is at best fit for looking at."""
    data, problems = None, Problems()
    trained_on = wanted.saved.trained_on if wanted.saved else []
    with problems.collect():
        train, test = find_requests(train_names, test_names, trained_on, every_split)  # sources/
        splits = _decode(train + test, wanted, cache, problems)  # store/
        info = _read_labels(splits, train or test, wanted, problems)  # classes/
        subsets = _split(train + test, splits, wanted, cache, problems)  # splitting/
        info, mean = _measure(train, test, subsets, info, wanted, problems)
        data = _assemble(train, test, subsets, info, wanted, cache, problems)
        data.measured_mean = mean
    problems.drop_repeats()
    return data, problems


def _decode(requests: list[Request], wanted: Wanted, cache: Cache, problems: Problems) -> Splits:
    sources = {(r.source.name, name): r.source for r in requests for name in r.splits}
    splits = {key: decode_split(s, key[1], wanted, cache, problems) for key, s in sources.items()}
    for (source_name, name), split in splits.items():
        if not split.scan.samples:
            raise UserError(f"{source_name}: no image of {name or 'it'} can be used")
    return splits


def _read_labels(
    splits: Splits, leading: list[Request], wanted: Wanted, problems: Problems
) -> DataInfo:
    sources = [request.source for request in leading]
    info = wanted.saved or new_info(list(splits.values()), sources, wanted, problems)
    values = info.label_values or label_values(info.reading, info.num_classes)
    compare_with_config(info, wanted, problems)
    for source in dict.fromkeys(source for source, _ in splits):
        read_source([s for key, s in splits.items() if key[0] == source], info, wanted, problems)
    return replace(info, label_values=values)


def _split(
    requests: list[Request], splits: Splits, wanted: Wanted, cache: Cache, problems: Problems
) -> dict[str, Subsets]:
    subsets = {}
    for request in requests:
        own = [splits[request.source.name, name] for name in request.splits]
        subsets[request.name] = [(s, side_of(s, request.side, wanted.history, cache)) for s in own]
        if request.side == "val":
            held, total = len(subsets[request.name][0][1]), len(own[0].scan.samples)
            problems.notes.append(
                f"{request.source.name} has no validation split: "
                f"{held} of {total} images are held out"
            )
    return subsets


def _measure(
    train: list[Request],
    test: list[Request],
    subsets: dict[str, Subsets],
    info: DataInfo,
    wanted: Wanted,
    problems: Problems,
) -> tuple[DataInfo, list[float]]:
    """`info` with the training images' statistics, unless it is a saved model's; and their mean."""
    found = measure_pixels(
        [(s.scan, used) for r in train or test[:1] for s, used in subsets[r.name]], info
    )
    if not wanted.saved:
        info = replace(found, trained_on=[request.source.root for request in train])
    for request in train + test if wanted.saved else [r for r in test if not r.side]:
        for split, used in subsets[request.name]:
            new = ~(wanted.history or History()).knows(split.fingerprints[used])
            report_outliers(split.scan, used[new], info, problems)
    return info, found.mean


def _assemble(
    train: list[Request],
    test: list[Request],
    subsets: dict[str, Subsets],
    info: DataInfo,
    wanted: Wanted,
    cache: Cache,
    problems: Problems,
) -> Data:
    trained = [subset for request in train for subset in subsets[request.name]]
    history = (wanted.history or History()).extended(trained=fingerprints_of(trained))
    parts = [assemble(request.name, subsets[request.name], info, cache) for request in train]
    data = Data(info, parts[0] if parts else None, [], parts, history, wanted.history, [])
    if len(parts) > 1:
        data.train = assemble("+".join(part.name for part in parts), trained, info, cache)
    for name in (request.name for request in test):
        with problems.collect():
            clean, leaks = drop_leaks(name, trained, subsets[name], history, cache)
            leaks.warn(name, problems)
            dataset = assemble(name, clean, info, cache)
            dataset.left_out, dataset.near_duplicates = leaks.left_out, leaks.alike
            data.test.append(dataset)
            data.history = data.history.extended(held_out=fingerprints_of(subsets[name]))
    _check_classes(data, problems)
    return data


def _check_classes(data: Data, problems: Problems) -> None:
    names = np.array(data.info.class_names)
    spellings = Counter(name.casefold() for name in names)
    if twins := [name for name in names if spellings[name.casefold()] > 1]:
        problems.warnings.append(
            f"{some(twins)}: these classes differ only in case; `classes:` can merge them"
        )
    for dataset in filter(None, [data.train, *data.test]):
        present = names[dataset.class_pixels > 0]
        # With one class, a model that predicts it everywhere would score 100.
        if len(present) < (2 if dataset is data.train else 1):
            held = f"only `{present[0]}`" if len(present) else "no class"
            problems.errors.append(
                f"{dataset.name}: apart from void, its labels hold {held}, so there is "
                "nothing to learn or score" + _NO_DATA_ADVICE * dataset.has_no_data
            )
        elif len(present) < len(names):
            absent = some(names[dataset.class_pixels == 0])
            problems.warnings.append(f"{dataset.name}: has no pixels of {absent}")
