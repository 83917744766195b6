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
    title: str
    choices: list[Choice]
    end: float  # By time.monotonic: when the steps should be over, if they start now

    def with_choice(self, new: Choice) -> "Plan":
        return replace(self, choices=[*(old for old in self.choices if old.key != new.key), new])

    def as_yaml(self) -> str:
        lines = [f"# {self.title}"]
        opened: list[str] = []
        for key, value, reason in sorted(self.choices, key=lambda c: c.key.split(".")[:-1]):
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
