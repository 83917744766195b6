from .files import (
    FORMAT_VERSION,
    Checkpoint,
    history_to_save,
    local_path,
    read_checkpoint,
    saved_history,
    write_atomically,
    write_checkpoint,
)
from .folder import RunFolder
from .lazy_model import build_entry, describe_model
from .settings import apply_overrides, default_config, flatten, merge_values, saved_config, to_plain
from .trained import Trained, load_trained, require_buildable
from .weights import load_all_weights, load_matching_weights

__all__ = [
    "FORMAT_VERSION",
    "Checkpoint",
    "RunFolder",
    "Trained",
    "apply_overrides",
    "build_entry",
    "default_config",
    "describe_model",
    "flatten",
    "history_to_save",
    "local_path",
    "load_all_weights",
    "load_matching_weights",
    "load_trained",
    "merge_values",
    "read_checkpoint",
    "require_buildable",
    "saved_config",
    "saved_history",
    "to_plain",
    "write_atomically",
    "write_checkpoint",
]
