"""The twin of Base-UNet-DS16-Semantic.yaml. The trainer fills in each "???"."""

import torch
from detectron2.config import LazyCall as L
from detectron2.modeling import SemanticSegmentor

from unet.augment.recipe import Recipe
from unet.engine.solver import Schedule, parameter_groups
from unet.evaluation.evaluator import UnetEvaluator
from unet.loading.loader import TrainLoader
from unet.loading.mapper import UnetDatasetMapper
from unet.modeling.backbone import UnetBackbone
from unet.modeling.head import UnetSemSegHead
from unet.modeling.losses import SegmentationLoss

model = L(SemanticSegmentor)(
    backbone=L(UnetBackbone)(channels=[16, 32, 48, 64, 70], in_channels="???"),
    sem_seg_head=L(UnetSemSegHead)(
        input_shape="???",
        num_classes="???",
        ignore_value="???",
        loss=L(SegmentationLoss)(ce_weight=1.0, dice_weight=0.0),
    ),
    pixel_mean="???",
    pixel_std="???",
)

dataloader = {
    "datasets": {"train": ["MyDataset_Train"], "test": []},
    "train": L(TrainLoader)(
        mapper=L(UnetDatasetMapper)(
            dataset="???",
            recipe=L(Recipe)(
                min_size=[512, 768, 1024, 1280, 1536, 1792], max_size=4096, crop_size=[512, 512]
            ),
        ),
        total_batch_size=16,
        num_workers=8,
        seed="???",
    ),
    "test": {"mode": "auto"},
    "evaluator": L(UnetEvaluator)(dataset_name="???"),
}

optimizer = L(torch.optim.SGD)(
    params=L(parameter_groups)(model="???", base_lr="${..lr}"),
    lr=0.01,
    momentum=0.9,
    weight_decay=1e-4,
    fused=True,
)

lr_multiplier = L(Schedule)(shape="cosine", max_iter="???")

train = {
    "output_dir": "./",
    "init_checkpoint": "",
    "max_iter": 90000,
    "seed": -1,
    "eval_period": -1,
    "checkpointer": {"period": 5000, "max_to_keep": 3},
}
