# `make demo`: the small network, briefly, on the data that tools/surface_data.py generates.
MODEL:
  BACKBONE:
    UNET_CHANNELS: [16, 32, 32, 64]
  SEM_SEG_HEAD:
    DICE_WEIGHT: 1.0  # Scratches cover about 1% of the pixels
DATASETS:
  TRAIN: ("output/demo/data:train",)
  TEST: ("output/demo/data:val",)
INPUT:
  CROP:
    ENABLED: True
    TYPE: absolute
    SIZE: (96, 96)
  RANDOM_FLIP: both
  ENABLE_RANDOM_BRIGHTNESS: (0.9, 1.1)
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.005
  IMS_PER_BATCH: 8
  MAX_ITER: 300
TEST:
  EVAL_PERIOD: 75
SEED: 0
OUTPUT_DIR: output/demo/run
