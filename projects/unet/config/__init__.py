"""The keys, and reading, merging and checking configs. Importing it registers the model's parts."""

from .files import load_config
from .keys import add_unet_config
from .lazy_model import build_lazy_model
