"""Findings about a data set, gathered so that they can be shown in one go."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import UserError

_SHOWN = 20


@dataclass
class Problems:
    errors: list[str] = field(default_factory=list)  # Training would be wrong
    warnings: list[str] = field(default_factory=list)  # Dealt with, but worth knowing
    notes: list[str] = field(default_factory=list)  # How the data is read

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record a UserError and go on."""
        try:
            yield
        except UserError as error:
            self.errors.append(str(error))

    def drop_repeats(self) -> None:
        for lines in (self.errors, self.warnings, self.notes):
            lines[:] = dict.fromkeys(lines)

    def raise_errors(self) -> None:
        if self.errors:
            raise UserError("\n".join(first_lines(self.errors)))


def first_lines(lines: list[str]) -> list[str]:
    rest = len(lines) - _SHOWN
    return lines[:_SHOWN] + [f"... and {rest} more; `unet check` lists them all."] * (rest > 0)


def some(items: Iterable[object], count: int = 8) -> str:
    """The first few items, for a message."""
    texts = [str(item) for item in items]
    rest = len(texts) - count
    return ", ".join(texts[:count]) + (f" and {rest} more" if rest > 0 else "")
