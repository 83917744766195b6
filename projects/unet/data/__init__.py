from .dataset import Dataset
from .fingerprints import History
from .images import IMAGE_SUFFIXES, ImageSpec, conform_image, list_images, read_image
from .info import DataInfo
from .inspection import Data, Inspection
from .opening import (
    enter_in_catalogs,
    open_data,
    opened_dataset,
    prepare_data,
    test_dataset,
    train_dataset,
)

__all__ = [
    "IMAGE_SUFFIXES",
    "Data",
    "DataInfo",
    "Dataset",
    "History",
    "ImageSpec",
    "Inspection",
    "conform_image",
    "enter_in_catalogs",
    "list_images",
    "open_data",
    "opened_dataset",
    "prepare_data",
    "read_image",
    "test_dataset",
    "train_dataset",
]
