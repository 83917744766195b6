"""From images to masks, over any network."""

from ..exports import on_first_use

_MODULES = {
    "Predictor": ".predictor",
    "predict_files": ".files",
    "BlendingTiler": ".tiling",
    "ExactTiler": ".tiling",
    "Segmenter": ".runtimes.pytorch.segmenter",
    "test_size": "..metadata.settings",
}
__all__, __getattr__ = list(_MODULES), on_first_use(__name__, _MODULES)
