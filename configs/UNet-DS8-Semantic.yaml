# The small network: four levels (8x down), trained at the native scale.
_BASE_: Base-UNet-DS16-Semantic.yaml
MODEL:
  BACKBONE:
    UNET_CHANNELS: [16, 32, 32, 64]
INPUT:
  MIN_SIZE_TRAIN: (0,)
  CROP:
    SIZE: (384, 384)
  ENABLE_RANDOM_BRIGHTNESS: (0.6, 1.4)
  ENABLE_RANDOM_CONTRAST: (0.7, 1.3)
OUTPUT_DIR: ./output/
