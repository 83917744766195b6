from .dataset import Dataset
from .images import IMAGE_SUFFIXES, ImageSpec, conform_image, list_images, read_image
from .info import DataInfo
from .inspection import Data, Inspection
from .opening import open_data, opened_dataset, prepare_data, test_dataset, train_dataset

__all__ = [
    "IMAGE_SUFFIXES",
    "Data",
    "DataInfo",
    "Dataset",
    "ImageSpec",
    "Inspection",
    "conform_image",
    "list_images",
    "open_data",
    "opened_dataset",
    "prepare_data",
    "read_image",
    "test_dataset",
    "train_dataset",
]
