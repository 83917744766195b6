# CamVid on a pretrained encoder, for a GPU. With an encoder, the count of widths sets the depth.
_BASE_: CamVid-GPU.yaml
MODEL:
  BACKBONE:
    ENCODER: resnet18.a1_in1k
    UNET_CHANNELS: [16, 32, 64, 128, 256, 512]
