from .files import FORMAT_VERSION, Checkpoint, read_checkpoint, write_atomically, write_checkpoint
from .folder import RunFolder
from .settings import apply_overrides, default_config, flatten, merge_values, saved_config, to_plain
from .trained import Trained, load_trained, require_device
from .weights import load_all_weights, load_matching_weights

__all__ = [
    "FORMAT_VERSION",
    "Checkpoint",
    "RunFolder",
    "Trained",
    "apply_overrides",
    "default_config",
    "flatten",
    "load_all_weights",
    "load_matching_weights",
    "load_trained",
    "merge_values",
    "read_checkpoint",
    "require_device",
    "saved_config",
    "to_plain",
    "write_atomically",
    "write_checkpoint",
]
