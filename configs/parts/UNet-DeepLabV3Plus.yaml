# The DeepLabV3+ head over the UNet.
_BASE_: ../UNet-DS8-Semantic.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: AnySizeDeepLabV3PlusHead  # DeepLabV3PlusHead takes only multiples of the crop
    IN_FEATURES: [p1, p3]
    COMMON_STRIDE: 2
    PROJECT_CHANNELS: [24]
    ASPP_CHANNELS: 64
    CONVS_DIM: 64
    NORM: BN
    LOSS_TYPE: cross_entropy
