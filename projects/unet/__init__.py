from .config import add_unet_config

__all__ = ["add_unet_config"]
