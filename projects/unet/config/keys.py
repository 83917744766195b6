from detectron2.config import CfgNode
from detectron2.projects.deeplab import add_deeplab_config
from detectron2.projects.point_rend import add_pointrend_config
from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from ..devices import best_device

# iopath's telemetry prints a traceback at the first file access, and 0.1.9 has no public switch.
PathManager._enable_logging = g_pathmgr._enable_logging = False


def add_unet_config(cfg: CfgNode) -> None:
    """Add the project's keys, and replace the stock defaults that do not suit segmentation."""
    add_deeplab_config(cfg)
    add_pointrend_config(cfg)
    _add_keys_of_git_main(cfg)
    _add_model(cfg.MODEL)
    _add_input(cfg.INPUT)
    _add_solver(cfg.SOLVER)
    _add_test(cfg.TEST)
    cfg.DATASETS.UNLABELLED = ""  # A folder of images with no masks, for MODEL.TEACHER to label
    cfg.DATALOADER.CACHE_DIR = ""  # Decoded images; "" is $XDG_CACHE_HOME/detectron2-unet
    cfg.DATALOADER.CACHE_GB = 50.0  # Disk budget of that folder; the rest is decoded when needed
    cfg.DATALOADER.CACHED_MEGAPIXELS = 0.0  # Of views, for a frozen transformer or a teacher


def _add_keys_of_git_main(cfg: CfgNode) -> None:
    """Keys that the 2021 release lacks, so that a config saved on either build loads on both."""
    cfg.FLOAT32_PRECISION = ""
    cfg.DATALOADER.REPEAT_SQRT = True
    cfg.SOLVER.update(BASE_LR_END=0.0, NUM_DECAYS=3, RESCALE_INTERVAL=False)
    cfg.MODEL.ROI_BOX_HEAD.update(
        USE_FED_LOSS=False,
        USE_SIGMOID_CE=False,
        FED_LOSS_FREQ_WEIGHT_POWER=0.5,
        FED_LOSS_NUM_CLASSES=50,
    )


def _add_model(model: CfgNode) -> None:
    model.DEVICE = best_device()  # The best device present
    model.META_ARCHITECTURE = "SemanticSegmentor"  # Detectron2's own
    model.LAZY_MODEL = ""  # Written by a LazyConfig run: its `model` entry, as JSON
    model.PIXEL_MEAN = [0.0, 0.0, 0.0]  # One entry a channel; zeros and ones: measure from the data
    model.PIXEL_STD = [1.0, 1.0, 1.0]  # See PIXEL_MEAN

    backbone = model.BACKBONE
    backbone.NAME = "build_unet_backbone"  # Or build_unet_fpn_backbone, with an FPN neck
    backbone.FREEZE_AT = 0  # Freeze this many encoder levels, from the input on
    backbone.UNET_CHANNELS = [16, 32, 48, 64, 70]  # Width of each level; 5 levels go 16x down
    backbone.ACTIVATION = "ReLU"  # ReLU, LeakyReLU, GELU, SiLU, ELU, Mish, ...: a torch.nn name
    backbone.NORM = "BN"  # BN, SyncBN, GN, IN or ""
    backbone.RESIDUAL = False  # Add a shortcut around each block
    backbone.UPSAMPLE = "transposed"  # transposed or bilinear
    backbone.ENCODER = ""  # A timm model to use as the encoder, such as resnet18.a1_in1k
    backbone.TRANSFORMER = ""  # A timm ViT to use as the coarsest level
    backbone.TRANSFORMER_BLOCKS = 0  # Keep only its first so many blocks; 0: all
    backbone.PRETRAINED = True  # Start a new run's ENCODER and TRANSFORMER from published weights

    teacher = model.TEACHER = CfgNode()
    teacher.TRANSFORMER = ""  # First train the same UNet with this timm ViT, and learn from it
    teacher.MAX_ITER = 0  # The steps of that run
    teacher.CACHED_MEGAPIXELS = 0.0  # Its DATALOADER.CACHED_MEGAPIXELS
    teacher.ZOOM = 1.0  # It sees the images this much larger

    head = model.SEM_SEG_HEAD
    head.NAME = "UnetSemSegHead"  # Or a stock head
    head.IN_FEATURES = ["p0"]  # Feature pK has stride 2^K; UnetSemSegHead reads the finest listed
    head.NUM_CLASSES = 0  # 0: from the data
    head.KERNEL_SIZE = 1  # Of the head's convolution: 1 or 3
    head.AUX_FEATURES = []  # Coarser features that get a head of their own in training
    head.AUX_WEIGHT = 0.4  # Weight of each auxiliary loss
    head.CE_WEIGHT = 1.0  # Weight of cross-entropy
    head.DICE_WEIGHT = 0.0  # Weight of the Dice loss
    head.FOCAL_WEIGHT = 0.0  # Weight of the focal loss
    head.FOCAL_GAMMA = 2.0  # Its exponent
    head.CLASS_WEIGHTS = []  # One weight a class, for cross-entropy and the focal loss


def _add_input(inputs: CfgNode) -> None:
    inputs.FORMAT = "RGB"  # The file's own channel order
    inputs.SCALE_FACTOR = 1.0  # Resize every image by this, in training and prediction
    inputs.MIN_SIZE_TRAIN = (0,)  # Shorter side; 0 keeps the native scale
    inputs.MAX_SIZE_TRAIN = 100_000  # Longer side, when MIN_SIZE_TRAIN resizes
    inputs.MIN_SIZE_TEST = 0  # 0: the training scale
    inputs.MAX_SIZE_TEST = 100_000  # Longer side, when MIN_SIZE_TEST resizes
    inputs.RANDOM_FLIP = "horizontal"  # horizontal, vertical, both or none
    inputs.ENABLE_RANDOM_BRIGHTNESS = None  # Range of the factor, such as (0.6, 1.4)
    inputs.ENABLE_RANDOM_CONTRAST = None  # Range of the factor, such as (0.7, 1.3)
    inputs.LETTERBOX = ()  # (height, width): fit each image into this, in training and prediction
    inputs.CROP.RARE_CLASS_SHARE = 0.33  # Share of crops placed on a class, rare ones favoured

    aug = inputs.AUG = CfgNode()
    aug.SCALE = (1.0, 1.0)  # Range of the zoom, drawn log-uniformly
    aug.ASPECT = 1.0  # Largest stretch of one side against the other
    aug.TRANSLATE = 0.0  # Largest shift, as a share of the crop
    aug.ROTATE = 0.0  # Largest rotation either way, in degrees
    aug.QUARTER_TURNS = False  # Turn by a random multiple of 90 degrees
    aug.HUE = 0.0  # Largest hue shift, as a share of the colour circle
    aug.SATURATION = 0.0  # Saturation is scaled within 1 +- this
    aug.VALUE = 0.0  # Value is scaled within 1 +- this
    aug.GAMMA = 1.0  # Gamma is drawn between this and its inverse
    aug.NOISE = 0.0  # Largest Gaussian noise, in standard deviations of the data
    aug.BLUR = 0.0  # Largest Gaussian blur, in pixels
    aug.CUTOUT = 0.0  # Share of samples with a blanked, ignored rectangle
    aug.CUTMIX = 0.0  # Share of samples with a rectangle from another sample
    aug.MIXUP = 0.0  # Share of samples blended with another sample


def _add_solver(solver: CfgNode) -> None:
    solver.OPTIMIZER = "SGD"  # SGD, AdamW or Muon
    solver.BASE_LR = 0.01  # Suits SGD; AdamW and Muon want about 0.002
    solver.ENCODER_LR_FACTOR = 0.3  # Rate of a pretrained encoder, against BASE_LR
    solver.TRANSFORMER_LR_FACTOR = 0.0  # Rate of the transformer, against BASE_LR; 0 freezes it
    solver.LR_SCHEDULER_NAME = "WarmupCosineLR"  # Or WarmupPolyLR, WarmupMultiStepLR
    solver.WARMUP_ITERS = -1  # -1: 5% of the run, at most 1,000 steps
    solver.STEPS = ()  # Of WarmupMultiStepLR; empty: at 70% and 90% of the run
    solver.EMA_DECAY = 0.0  # Above 0: average the weights, and score and ship the average
    solver.CHECKPOINTS_KEPT = 3  # Periodic checkpoints kept, beside the best and the final one
    solver.RESTORE_OPTIMIZER = False  # Start from MODEL.WEIGHTS with its optimizer state, at step 0
    solver.EAGER = False  # Plain eager fp32 in training and evaluation, with no tuning
    solver.DETERMINISTIC = False  # Deterministic GPU kernels, for bit-identical runs


def _add_test(test: CfgNode) -> None:
    test.EVAL_PERIOD = -1  # -1: up to ten times a run, within 5% of its time; 0: at the end only
    test.MODE = "auto"  # auto (tiles that fit the memory), whole or slide
    test.CROP_SIZE = (512, 512)  # Window of slide
    test.STRIDE = (384, 384)  # Step of slide
    test.AUG.MIN_SIZES = ()  # Shorter sides to average over when TEST.AUG.ENABLED
    test.AUG.MAX_SIZE = 100_000  # Longer side for those
    test.AUG.SCALES = (1.0,)  # Or factors of the test scale, when MIN_SIZES is empty
