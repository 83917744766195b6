"""Lines for the description that would settle what the masks' values mean."""

import json
from collections.abc import Sequence

import numpy as np

from ...metadata.labels import BACKGROUND, OTHER, key_text
from .evidence import Evidence, Option

MOST_LISTED = 32  # Classes in one offered line
_NEAR = 8  # In each channel: closer than an eye tells apart


def _as_yaml(keys: Sequence[int | str], kind: str) -> str:
    texts = [key if isinstance(key, str) else key_text(key, kind) for key in keys]
    texts = [json.dumps(text) if text[0] == "#" or "," in text else text for text in texts]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def classes_line(kind: str, names: Sequence[str], groups: Sequence[Sequence[int | str]]) -> str:
    """A class for each group of keys. The names are made up unless there is one for each."""
    if len(names) != len(groups):
        names = [f"class_{i if kind == 'color' else keys[0]}" for i, keys in enumerate(groups)]
    quoted = [n if n.isidentifier() else json.dumps(n, ensure_ascii=False) for n in names]
    entries = (f"{name}: {_as_yaml(keys, kind)}" for name, keys in zip(quoted, groups, strict=True))
    return f"classes: {{{', '.join(entries)}}}"


def void_line(evidence: Evidence, kind: str, *keys: int) -> str:
    """Voids these keys, and what is void already."""
    return f"void: {_as_yaml([*evidence.void_keys(kind), *keys], kind)}"


def one_foreground(evidence: Evidence, kind: str, void: Sequence[int] = ()) -> Option:
    line = classes_line(kind, [BACKGROUND, "foreground"], [[0], [OTHER]])
    if void:
        line += f"\n  {void_line(evidence, kind, *void)}"
    return line, "all marks are one class"


def near_groups(keys: np.ndarray, pixels: np.ndarray, kind: str) -> list[list[int]]:
    """The keys, with those that look alike in one group, and its commonest first."""
    points = keys[:, None] >> [16, 8, 0] & 255 if kind == "color" else keys[:, None]
    free, groups = np.ones(len(keys), bool), []
    order = np.argsort(-pixels, kind="stable")
    for first in order:
        if free[first]:
            # Dark values are ids, also in one channel of a colour.
            reach = _NEAR if points[first].max() >= 64 else 0
            alike = free & (abs(points - points[first]).max(1) <= reach)
            groups.append(keys[order[alike[order]]].tolist())
            free &= ~alike
    return sorted(groups)


def class_options(evidence: Evidence, kind: str, void: Sequence[int] = ()) -> list[Option]:
    """Each way to tell the classes from stray values, the fewest classes first."""
    tally = evidence.summary.tally(kind, [*evidence.void_keys(kind), *void])
    real = ~tally.specks & (tally.keys >= 0)
    thin = real & ~tally.filling
    choices = [real & ~thin, real & (~thin | (tally.pixels > tally.pixels[thin].sum() / 3))]
    options: dict[str, str] = {}
    for kept in choices + [real] * int(thin.sum() <= 8):
        keys = tally.keys[kept]
        if len(keys) > 4 * MOST_LISTED:
            continue
        for groups in near_groups(keys, tally.pixels[kept], kind), keys[:, None].tolist():
            line = classes_line(kind, evidence.legend.names, groups)
            meaning = f"{len(groups)} classes"
            if not kept.all():
                line += "\n  void: other"
                meaning += f", and {int(tally.pixels[~kept].sum()):,} stray pixels left out"
            if 2 <= len(groups) <= MOST_LISTED:
                options[line] = meaning
    return list(options.items())
