import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse

from ...errors import UserError
from ..blocks import SyncBatchNorm, SyncBatchNormAct
from .any_size import find_sizing
from .download import create_model


class TimmEncoder(nn.Module):
    """The stages of a timm model, down to a stride of 2 ** (depth - 1).

    `multiple` must divide the sides of its input.
    """

    def __init__(self, name: str, in_channels: int, depth: int, pretrained: bool) -> None:
        super().__init__()
        self.name, self.in_channels, self.pretrained = name, in_channels, pretrained
        whole = self._create()
        strides, published = whole.feature_info.reduction(), whole.pretrained_cfg
        kept = [stride for stride in strides if stride < 2**depth]
        self.first_level = depth - len(kept)
        if not kept or kept != [2**level for level in range(self.first_level, depth)]:
            raise UserError(
                f"The encoder {name} has strides {strides}. They must double at each stage and "
                f"reach {2 ** (depth - 1)}, as MODEL.BACKBONE.UNET_CHANNELS has {depth} entries."
            )
        self._options: dict[str, Any] = {"out_indices": tuple(range(len(kept)))}
        self._is_swin = published.get("architecture", name).startswith("swin")
        if self._is_swin:
            self._options["strict_img_size"] = False
        self.net = self._create(**self._options).eval()
        self.widths: list[int] = self.net.feature_info.channels()
        self._gives_nhwc = getattr(self.net, "output_fmt", None) == "NHWC"
        self._needs_nchw = any(map(_is_thin_shortcut, self.net.modules()))
        native = published.get("input_size", [224])[-1]
        sizing = find_sizing(self._stages, in_channels, kept, strides[-1], native)
        if sizing is None:
            raise UserError(
                f"MODEL.BACKBONE.ENCODER {name!r} gives no features at its strides {kept}. "
                "Choose another, such as resnet18.a1_in1k."
            )
        self._sizing, self.multiple = sizing, sizing.multiple
        self.train()

    def _create(self, pretrained: bool = False, **options: Any) -> Any:
        options |= {"features_only": True, "in_chans": self.in_channels}
        return create_model("ENCODER", self.name, pretrained, **options)

    def load_published_weights(self) -> None:
        self.net.load_state_dict(self._create(pretrained=True, **self._options).state_dict())

    def synchronize_batch_norm(self) -> None:
        """Only each layer's class changes, so its weights' names and its hooks stay."""
        from timm.layers import BatchNormAct2d

        synchronized = {nn.BatchNorm2d: SyncBatchNorm, BatchNormAct2d: SyncBatchNormAct}
        for layer in self.net.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                if type(layer) not in synchronized or not layer.affine:
                    raise UserError(
                        f"SyncBN cannot replace the {type(layer).__name__} of {self.name}. "
                        "Set MODEL.BACKBONE.NORM BN."
                    )
                layer.__class__ = synchronized[type(layer)]

    def fold_batch_norm(self) -> None:
        """For inference only. A model that cannot be traced keeps its BatchNorm layers.

        Export needs this too: onnxscript's own folding mixes up convolutions that share an input.
        """
        from timm.layers import BatchNormAct2d

        plain = {SyncBatchNorm: nn.BatchNorm2d, SyncBatchNormAct: BatchNormAct2d}
        for layer in self.net.modules():
            layer.__class__ = plain.get(type(layer), type(layer))
        # A trace would lose the features that hooks collect.
        hooked = any(m._forward_hooks or m._forward_pre_hooks for m in self.net.modules())
        if not hooked and any(type(m) is nn.BatchNorm2d for m in self.net.modules()):
            with contextlib.suppress(Exception):  # Tracing runs the model's own code.
                self.net = fuse(self.net, inplace=True)

    def has_idle_parameters(self) -> bool:
        """Whether some parameters get no gradient, as in stages that run but are cut off."""
        trial = copy.deepcopy(self).eval().requires_grad_()
        trial.zero_grad()
        images = next(trial.parameters()).new_zeros(1, self.in_channels, *[self.multiple] * 2)
        torch.autograd.backward([feature.sum() for feature in trial(images)])
        return any(parameter.grad is None for parameter in trial.parameters())

    def modules_below(self, level: int) -> list[nn.Module]:
        """The modules that compute the features of all levels finer than `level`."""
        stages = self.net.feature_info.module_name()[: max(level - self.first_level, 0)]
        if not stages:
            return []
        modules: list[nn.Module] = []
        for name, module in self.net.named_modules():
            if name == stages[-1] or name == stages[-1].replace(".", "_"):
                return [*modules, module]
            if not any(module.children()):
                modules.append(module)
        raise UserError(f"MODEL.BACKBONE.FREEZE_AT cannot find the stages of {self.name}.")

    def forward(self, x: Tensor) -> list[Tensor]:
        """Images N,C,H,W to a feature N,width,H / stride,W / stride for each stage."""
        # Left to try, the tracer spends many minutes on Swin's masks.
        if torch.compiler.is_exporting() and (self._is_swin or self._sizing.windows):
            raise UserError(f"{self.name} cuts its input into windows. Choose another encoder.")
        return self._sizing.run(self._stages, x)

    def _stages(self, x: Tensor) -> list[Tensor]:
        features = self.net(x.contiguous() if self._needs_nchw and x.is_cpu else x)
        return [f.permute(0, 3, 1, 2) for f in features] if self._gives_nhwc else features


def _is_thin_shortcut(layer: Any) -> bool:
    """In channels_last, oneDNN writes out of bounds for this layer's gradient. FastViT has one."""
    strided = isinstance(layer, nn.Conv2d) and layer.stride != (1, 1)
    return strided and layer.kernel_size == (1, 1) and 1 < layer.in_channels // layer.groups < 16
