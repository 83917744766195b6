"""Which splits of which sources a run's names stand for."""

from dataclasses import dataclass

from ..errors import UserError
from .sources import ALL, Source, open_source, parse_name


@dataclass
class Selection:
    name: str
    source: Source
    splits: list[str]  # As the source lists them
    side: str = ""  # train or val, of a split that is made here


def select(
    train: list[str], test: list[str], every_split: bool = False
) -> tuple[list[Selection], list[Selection]]:
    """`every_split` also tests on the splits that a run would leave alone."""
    sources = {
        base: open_source(base) for base in dict.fromkeys(parse_name(n)[0] for n in train + test)
    }
    trained = [parse_name(name) for name in train]
    tested = [parse_name(name) for name in test]
    if not tested:
        tested = [(base, "val") for base, split in trained if not split and not sources[base].whole]
    for base, split in trained if every_split else []:
        others = sorted(set(sources[base].splits) - {"", "train", "val"})
        tested += [(base, other) for other in others if not split]

    def default_test_split(base: str) -> str:
        splits = sources[base].splits
        if "val" in splits or any(sources[b].same_as(sources[base]) for b, _ in trained):
            return "val"
        return "test" if "test" in splits else ALL

    tested = [(base, split or default_test_split(base)) for base, split in tested]
    validated = [sources[base] for base, split in tested if split == "val"]

    def selection(base: str, split: str) -> Selection:
        source = sources[base]
        if source.whole:
            if split and parse_name(f"{base}:{split}") in [*map(parse_name, train + test)]:
                raise UserError(f"{base}: is a catalog name, and has no split `{split}`")
            return Selection(base, source, list(source.splits))
        own = source.training_split
        is_validated = any(source.same_as(other) for other in validated)
        split = split or ("train" if own or is_validated or len(source.splits) > 1 else ALL)
        name = f"{base}:{split}"
        if split == ALL:
            return Selection(name, source, list(source.splits))
        if split in ("train", "val") and "val" not in source.splits and own in source.splits:
            return Selection(name, source, [own], split if is_validated or not own else "")
        listed = own if split == "train" else split
        if listed not in source.splits:
            source.listing.of(split).raise_errors()
            found = ", ".join(filter(None, source.splits)) or "train, val"
            raise UserError(f"{base}: has no labelled `{split}` split; there are {found} and {ALL}")
        return Selection(name, source, [listed])

    return [selection(*e) for e in dict.fromkeys(trained)], [
        selection(*e) for e in dict.fromkeys(tested)
    ]
