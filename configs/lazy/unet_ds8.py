"""The twin of UNet-DS8-Semantic.yaml."""

from .base_unet_ds16 import dataloader, lr_multiplier, model, optimizer, train  # noqa: F401

model.backbone.channels = [16, 32, 32, 64]

_recipe = dataloader.train.mapper.recipe
_recipe.min_size = [0]
_recipe.crop_size = [384, 384]
_recipe.brightness = [0.6, 1.4]
_recipe.contrast = [0.7, 1.3]

train.output_dir = "./output/"
