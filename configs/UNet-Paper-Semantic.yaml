# The widths of Ronneberger, Fischer and Brox (2015): 31.0 M parameters.
_BASE_: UNet-DS8-Semantic.yaml
MODEL:
  BACKBONE:
    UNET_CHANNELS: [64, 128, 256, 512, 1024]
