# CamVid in a few minutes on a CPU, from scratch. `tools/download_data.py camvid` fetches the data.
MODEL:
  BACKBONE:
    UNET_CHANNELS: [16, 32, 48, 64, 70]
  SEM_SEG_HEAD:
    IN_FEATURES: [p1]
    AUX_FEATURES: [p2, p3]
    DICE_WEIGHT: 1.0
DATASETS:
  TRAIN: ("camvid:train",)
  TEST: ("camvid:val",)
INPUT:
  CROP:
    ENABLED: True
    TYPE: absolute
    SIZE: (256, 256)
  ENABLE_RANDOM_BRIGHTNESS: (0.8, 1.2)
  ENABLE_RANDOM_CONTRAST: (0.8, 1.2)
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.005
  WEIGHT_DECAY: 0.01
  IMS_PER_BATCH: 4
  MAX_ITER: 1500
OUTPUT_DIR: output/camvid
