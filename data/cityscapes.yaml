# Cityscapes (Cordts et al.), the 19 scored classes: the folder of leftImg8bit/ and gtFine/.
# Non-commercial.
format: masks
images: leftImg8bit
masks: gtFine
image_suffix: _leftImg8bit
mask_suffix: _gtFine_labelIds
void: [0, 1, 2, 3, 4, 5, 6, 9, 10, 14, 15, 16, 18, 29, 30]
classes:
  road: 7
  sidewalk: 8
  building: 11
  wall: 12
  fence: 13
  pole: 17
  traffic light: 19
  traffic sign: 20
  vegetation: 21
  terrain: 22
  sky: 23
  person: 24
  rider: 25
  car: 26
  truck: 27
  bus: 28
  train: 31
  motorcycle: 32
  bicycle: 33
colors:
  road: [128, 64, 128]
  sidewalk: [244, 35, 232]
  building: [70, 70, 70]
  wall: [102, 102, 156]
  fence: [190, 153, 153]
  pole: [153, 153, 153]
  traffic light: [250, 170, 30]
  traffic sign: [220, 220, 0]
  vegetation: [107, 142, 35]
  terrain: [152, 251, 152]
  sky: [70, 130, 180]
  person: [220, 20, 60]
  rider: [255, 0, 0]
  car: [0, 0, 142]
  truck: [0, 0, 70]
  bus: [0, 60, 100]
  train: [0, 80, 100]
  motorcycle: [0, 0, 230]
  bicycle: [119, 11, 32]
