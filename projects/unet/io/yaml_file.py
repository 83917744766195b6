"""The one YAML reader, for configs and descriptions."""

from pathlib import Path
from typing import Any

import yaml

from ..errors import UserError
from .files import reading

_MAX_BYTES = 2**20


def read_yaml(path: Path, typed: bool = False) -> dict[str, Any]:
    """Unless `typed`, scalars stay text, so that a class `no` or a folder `010` is what it is."""
    with reading(path):
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"{path}: is past the limit of {_MAX_BYTES:,} bytes")
        try:
            content = yaml.load(path.read_bytes(), _Typed if typed else _Text) or {}
        except yaml.constructor.ConstructorError as error:
            raise UserError(f"{path} must be plain YAML, with no Python tags: {error}") from None
        except yaml.YAMLError as error:
            raise UserError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines, with a space after each colon.")
    return content


class _NoRepeats(yaml.composer.Composer):
    """Refuses a repeated key, where PyYAML would drop the first for the second."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if str(key.value) in seen:
                problem = f"`{key.value}` is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


class _Typed(_NoRepeats, yaml.SafeLoader): ...


class _Text(_NoRepeats, yaml.BaseLoader): ...
