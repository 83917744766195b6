"""UNet semantic segmentation for Detectron2. Each name loads PyTorch only if it needs it."""

from .exports import on_first_use

_MODULES = {
    "add_unet_config": ".config",
    "load_config": ".config",
    "UnetBackbone": ".modeling",
    "build_unet_backbone": ".modeling",
    "UnetSemSegHead": ".modeling",
    "UnetDatasetMapper": ".loading",
    "UnetTrainer": ".engine",
    "Options": ".config.options",
    "setup": ".api",
    "train": ".api",
    "Predictor": ".inference",
    "export_onnx": ".export.export",
    "keep_freed_memory": ".hardware",
}
__all__, __getattr__ = list(_MODULES), on_first_use(__name__, _MODULES)
