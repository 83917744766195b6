# Planned for 0.1 minutes on one cpu device of the planning machine.
DATASETS:
  TRAIN: ["data:train"]  # 16 images
  TEST: ["data:val"]
INPUT:
  MIN_SIZE_TRAIN: [0]  # Native scale: shrinking would lose detail
  ENABLE_RANDOM_BRIGHTNESS: [0.8, 1.2]
  ENABLE_RANDOM_CONTRAST: [0.8, 1.2]
  AUG:
    SCALE: [0.8, 1.25]  # Light: each pixel is seen up to 25 times
  CROP:
    ENABLED: true
    TYPE: "absolute"
    SIZE: [64, 64]  # The most context that leaves enough steps
    RARE_CLASS_SHARE: 0.0  # The rarest class, red, has 28.73% of the pixels
MODEL:
  BACKBONE:
    ENCODER: "resnet18.a1_in1k"  # Pretrained weights learn fastest
    UNET_CHANNELS: [16, 32, 64, 128, 256]  # A light network gets more steps; 5 levels
  SEM_SEG_HEAD:
    IN_FEATURES: ["p2"]  # Stride 4 resolves red, about 6.3 pixels thick
    AUX_FEATURES: ["p3", "p4"]  # Speeds up learning
    DICE_WEIGHT: 1.0  # Beside cross-entropy; it weighs all classes alike
SOLVER:
  OPTIMIZER: "AdamW"  # Needs no tuning for a short run
  BASE_LR: 0.003
  WEIGHT_DECAY: 0.01
  IMS_PER_BATCH: 8  # Larger batches pay only in long runs
  MAX_ITER: 20  # A step took 292 ms here
