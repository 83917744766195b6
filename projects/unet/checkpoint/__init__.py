"""The checkpoint's format, and the checkpoints of a run's folder."""

from .files import Checkpoint, read_checkpoint, write_checkpoint
from .folder import RunFolder
from .trained import load_trained
