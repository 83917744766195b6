"""Which splits of which sources a run's names stand for."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...errors import UserError
from .source import ALL, Source, open_source, parse_name


@dataclass
class Request:
    name: str
    source: Source
    splits: list[str]  # As the source lists them
    side: str = ""  # train or val: that side of the hold-out, where the source has no `val`


def find_requests(
    train: list[str], test: list[str], trained_on: Sequence[str] = (), every_split: bool = False
) -> tuple[list[Request], list[Request]]:
    """`trained_on`: a saved model's folders. `every_split` adds the splits a run leaves alone."""
    trained, tested = list(map(parse_name, train)), list(map(parse_name, test))
    sources = {base: open_source(base) for base in dict(trained + tested)}
    for base, split in trained + tested:
        if split and sources[base].whole:
            raise UserError(f"{base}: is a catalog name, and has no split `{split}`")
    unsplit = [base for base, split in trained if not split and not sources[base].whole]
    tested = tested or [(base, "val") for base in unsplit]
    if every_split:
        tested += [(b, s) for b in unsplit for s in sources[b].splits if s not in ("", "train")]

    roots = {*trained_on, *(sources[base].root for base, _ in trained)}
    tested = [(base, split or _test_split(sources[base], roots)) for base, split in tested]
    validated = {sources[base].root for base, split in tested if split == "val"}

    def requests(names: list[tuple[str, str]]) -> list[Request]:
        return [_request(sources[base], split, validated) for base, split in dict.fromkeys(names)]

    return requests(trained), requests(tested)


def _test_split(source: Source, trained_roots: set[str]) -> str:
    can_hold_out = source.root in trained_roots and source.training_split in source.splits
    if "val" in source.splits or can_hold_out:
        return "val"
    return "test" if "test" in source.splits else ALL


def _request(source: Source, split: str, validated_roots: set[str]) -> Request:
    if source.whole:
        return Request(source.name, source, list(source.splits))
    own, is_validated = source.training_split, source.root in validated_roots
    split = split or ("train" if own or is_validated or len(source.splits) > 1 else ALL)
    name = f"{source.name}:{split}"
    if split == ALL:
        return Request(name, source, list(source.splits))
    listed = own if split == "train" else split
    if listed not in source.splits:
        source.listing.of(split).raise_errors()
    if split in ("train", "val") and "val" not in source.splits and own in source.splits:
        return Request(name, source, [own], split if is_validated or not own else "")
    if listed not in source.splits:
        found = ", ".join(filter(None, source.splits)) or "train, val"
        raise UserError(f"{source.name}: has no labelled `{split}` split, only {found} and {ALL}")
    return Request(name, source, [listed])
