"""A plan: config values with their reasons."""

import json
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..errors import printable


class Choice(NamedTuple):
    key: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Plan:
    notes: list[str]  # The first lines of its file
    choices: list[Choice]  # Of two for one key, the later stands.
    end: float  # By time.monotonic: when the steps should be over, if they start now

    def with_choice(self, new: Choice) -> "Plan":
        return replace(self, choices=[*self.choices, new])

    def as_yaml(self) -> str:
        lines = [f"# {note}" for note in self.notes]
        opened: list[str] = []
        latest = {choice.key: choice for choice in self.choices}
        for key, value, reason in sorted(latest.values(), key=lambda c: c.key.split(".")[:-1]):
            *groups, name = key.split(".")
            for depth, group in enumerate(groups):
                if groups[: depth + 1] != opened[: depth + 1]:
                    lines.append(f"{'  ' * depth}{group}:")
            opened = groups
            # Class names may hold line breaks.
            comment = f"  # {' '.join(reason.split())}" if reason else ""
            text = json.dumps(value, ensure_ascii=False)
            lines.append(f"{'  ' * len(groups)}{name}: {text}{comment}")
        # YAML refuses control characters, and reads their escapes back between double quotes.
        return printable("\n".join(lines)) + "\n"
