"""From a data set's name to checked, cached samples. check.py has the stages."""

from .dataset import Data, Dataset
from .opening import open_data, prepare_data
