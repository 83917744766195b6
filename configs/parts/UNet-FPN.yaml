# Detectron2's FPN neck and FPN head over the UNet.
_BASE_: ../UNet-DS8-Semantic.yaml
MODEL:
  BACKBONE:
    NAME: build_unet_fpn_backbone
  FPN:
    IN_FEATURES: [p1, p2, p3]
    OUT_CHANNELS: 64
  SEM_SEG_HEAD:
    NAME: SemSegFPNHead
    IN_FEATURES: [p1, p2, p3]
    COMMON_STRIDE: 2
    CONVS_DIM: 64
