from setuptools import find_packages, setup

# These top-level folders travel inside the package; unet/shipped.py finds them in either place.
SHIPPED = {"unet.shipped_configs": "configs", "unet.shipped_data": "data"}

setup(
    name="detectron2-unet",
    version="0.1.0",
    description="UNet semantic segmentation for Detectron2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages("projects"), *SHIPPED],
    package_dir={"": "projects", **SHIPPED},
    py_modules=["unet_command"],
    package_data={
        "unet.evaluation": ["*.html", "*.css"],
        "unet.shipped_configs": ["**/*.yaml", "**/*.py"],
        # Not recursive, since users keep their own data sets below data/.
        "unet.shipped_data": ["*.yaml"],
    },
    include_package_data=False,
    entry_points={"console_scripts": ["unet = unet_command:main"]},
    # Detectron2 is not on PyPI, and is built against one torch and torchvision. OpenCV comes in
    # four distributions that overwrite each other. All of those are left as the user has them.
    install_requires=[
        "filelock",
        "huggingface_hub>=1",
        "imagecodecs",
        "jinja2",
        "numba",
        "numpy",
        "onnx",
        "onnxruntime",
        "onnxscript",
        "pillow",
        "psutil",
        "pycocotools",
        "pyyaml",
        "scipy",
        "tensorboard",
        "tifffile",
        "timm",
        "tqdm",
    ],
    extras_require={"peers": ["segmentation-models-pytorch", "monai", "nnunetv2"]},
)
