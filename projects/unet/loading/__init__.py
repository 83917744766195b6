"""From a data set to batches: sampling, cutting windows, prefetching."""

from .loader import TrainLoader, build_train_loader
from .mapper import UnetDatasetMapper
from .preview import preview_crops
