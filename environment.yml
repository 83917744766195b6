# Everything that the project, its tests and its checks need. `make` installs it into .conda/.
name: detectron2-unet
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2
  - pytorch>=2.10
  - torchvision
  - fvcore
  - py-opencv * headless*
  - numpy
  - numba
  - scipy
  - pillow
  - tifffile
  - imagecodecs
  - pycocotools
  - pyyaml
  - tqdm
  - filelock
  - psutil
  - tensorboard
  - timm
  - huggingface_hub>=1
  - onnx
  - onnxruntime
  - onnxscript
  - jinja2
  - pip
  - setuptools
  # Tests and checks
  - pytest
  - pytest-xdist
  - scikit-learn
  - ruff
  - mypy
  - pip:
      - import-linter
