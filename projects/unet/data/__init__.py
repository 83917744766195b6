from .images import IMAGE_SUFFIXES, ImageSpec, conform_image, list_images, read_image
from .info import DataInfo

__all__ = ["IMAGE_SUFFIXES", "DataInfo", "ImageSpec", "conform_image", "list_images", "read_image"]
