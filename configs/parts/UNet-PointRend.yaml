# A cascade: the UNet's head gives a coarse mask at stride 4, and PointRend refines it twice.
_BASE_: ../UNet-DS8-Semantic.yaml
MODEL:
  SEM_SEG_HEAD:
    NAME: PointRendSemSegHead
    IN_FEATURES: [p2]
  POINT_HEAD:
    COARSE_SEM_SEG_HEAD_NAME: UnetSemSegHead
    IN_FEATURES: [p0]
    FC_DIM: 64
    TRAIN_NUM_POINTS: 2048
    SUBDIVISION_STEPS: 2
    SUBDIVISION_NUM_POINTS: 8192
    COARSE_PRED_EACH_LAYER: False
