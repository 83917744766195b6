# The UNet's head and losses over a stock backbone, from scratch.
_BASE_: ../UNet-DS8-Semantic.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
    NORM: BN
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
    OUT_CHANNELS: 64
  SEM_SEG_HEAD:
    IN_FEATURES: [p2]
    KERNEL_SIZE: 3
