import contextlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.fx.proxy import TraceError

from ..errors import UserError


class TimmEncoder(nn.Module):
    """The stages of a timm model, down to a stride of 2 ** (depth - 1).

    `multiple` must divide the sides of its input.
    """

    def __init__(self, name: str, in_channels: int, depth: int, pretrained: bool) -> None:
        super().__init__()
        self.name, self.in_channels, self.pretrained = name, in_channels, pretrained
        try:
            strides = self._create(pretrained=False).feature_info.reduction()
        except RuntimeError as error:
            raise UserError(f"MODEL.BACKBONE.ENCODER {name!r} cannot be built: {error}") from error
        kept = [stride for stride in strides if stride < 2**depth]
        self.first_level = depth - len(kept)
        if not kept or kept != [2**level for level in range(self.first_level, depth)]:
            raise UserError(
                f"The encoder {name} has strides {strides}. They must double at each stage and "
                f"reach {2 ** (depth - 1)}, as MODEL.BACKBONE.UNET_CHANNELS has {depth} entries."
            )
        self._stages = tuple(range(len(kept)))
        self.net = self._create(pretrained=False, out_indices=self._stages)
        self.widths: list[int] = self.net.feature_info.channels()
        # Some, such as HRNet, run their coarser stages even when those are not asked for.
        self.multiple = kept[-1] if kept == strides or self._takes(3 * kept[-1]) else strides[-1]

    @torch.no_grad()
    def _takes(self, side: int) -> bool:
        try:
            self.net.eval()(torch.zeros(1, self.in_channels, side, side))
        except (RuntimeError, AssertionError):
            return False
        return True

    def _create(self, **options: Any) -> Any:
        import timm

        return timm.create_model(
            self.name, features_only=True, in_chans=self.in_channels, **options
        )

    def load_published_weights(self) -> None:
        try:
            published = self._create(pretrained=True, out_indices=self._stages)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"The weights of {self.name} could not be downloaded ({error}). "
                "Set MODEL.BACKBONE.PRETRAINED False to train it from scratch."
            ) from error
        self.net.load_state_dict(published.state_dict())

    def fold_batch_norm(self) -> None:
        """For inference only. A model that cannot be traced keeps its BatchNorm layers.

        Export needs this too: onnxscript's own folding mixes up convolutions that share an input.
        """
        with contextlib.suppress(TraceError):
            self.net = fuse(self.net, inplace=True)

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
        return self.net(x)
