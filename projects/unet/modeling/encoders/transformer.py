from typing import Any

import torch
from torch import Tensor, nn

from ...errors import UserError
from .download import create_model
from .windows import WINDOW, Windows


class Transformer(nn.Module):
    """A plain vision transformer from timm, with one token for each square of `stride` pixels.

    Attention spans a window of tokens, so the time is linear in the pixels.

    Args:
        blocks: keep only the first so many; 0 keeps all.
    """

    def __init__(
        self, name: str, in_channels: int, stride: int, blocks: int, pretrained: bool
    ) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        self.name, self.stride, self.pretrained = name, stride, pretrained
        # timm resamples the published patches to this size, which saves resizing every image.
        self._options: dict[str, Any] = {"in_chans": in_channels, "patch_size": stride}
        self._options |= {"num_classes": 0, "dynamic_img_size": True}
        net = self._create(pretrained=False)
        self.net: Any = net
        if type(net) is not VisionTransformer:
            raise UserError(
                f"MODEL.BACKBONE.TRANSFORMER {name!r} is no plain ViT, as "
                "vit_small_patch14_dinov2.lvd142m is. A model with stages goes in ENCODER."
            )
        if not 0 <= blocks <= len(self.net.blocks):
            raise UserError(
                f"MODEL.BACKBONE.TRANSFORMER_BLOCKS is {blocks}; {name} has {len(self.net.blocks)}."
            )
        self.net.blocks = self.net.blocks[: blocks or None]
        self.net.fc_norm, self.net.attn_pool = nn.Identity(), None  # The classifier's
        depth = len(self.net.blocks)
        self._read_blocks = sorted({depth - 1 - depth // 4, depth - 1})
        self.width: int = self.net.embed_dim * len(self._read_blocks)

    def _create(self, pretrained: bool) -> Any:
        return create_model("TRANSFORMER", self.name, pretrained, **self._options)

    def load_published_weights(self) -> None:
        published = self._create(pretrained=True).state_dict()
        self.net.load_state_dict({name: published[name] for name in self.net.state_dict()})

    @property
    def is_frozen(self) -> bool:
        return not any(parameter.requires_grad for parameter in self.parameters())

    def prepare_inference(self, dtype: torch.dtype) -> None:
        """Convert the weights, which autocast would do at each call, and choose the attention."""
        # On a CPU with bf16 but no AMX, PyTorch's fused attention takes 2.4 times as long.
        on_cpu = self.net.patch_embed.proj.weight.is_cpu
        unfused = on_cpu and dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
        for layer in self.net.modules():
            if isinstance(layer, nn.Linear):
                layer.to(dtype)
            if unfused and hasattr(layer, "fused_attn"):
                vars(layer)["fused_attn"] = False

    def forward(self, x: Tensor) -> Tensor:
        """Images N,C,H,W to features N,width,H / stride,W / stride."""
        stride = self.stride
        if not torch.compiler.is_exporting() and max(x.shape[2:]) <= WINDOW * stride:
            return self._attend(x).permute(0, 3, 1, 2)
        rows, columns = (Windows(side // stride, x.device) for side in x.shape[2:])
        for dim, windows in ((2, rows), (3, columns)):
            pixels = windows.tokens()[:, None] * stride + torch.arange(stride, device=x.device)
            x = x.index_select(dim, pixels.flatten())
        x = x.unflatten(3, (columns.count, -1)).unflatten(2, (rows.count, -1))
        tokens = self._attend(x.permute(0, 2, 4, 1, 3, 5).flatten(0, 2))
        tokens = tokens.unflatten(0, (-1, rows.count, columns.count)).transpose(2, 3)
        grid = tokens.flatten(3, 4).flatten(1, 2)
        return columns.blend(rows.blend(grid, 1), 2).permute(0, 3, 1, 2)

    def _attend(self, x: Tensor) -> Tensor:
        """Windows N,C,H,W to tokens N,H / stride,W / stride,width."""
        if not torch.compiler.is_exporting() and x.is_cpu:
            fitting = max((WINDOW * self.stride) ** 2 // x[0, 0].numel(), 1)
            if len(x) > fitting:  # So that attention stays in the cache
                return torch.cat([self._attend(part) for part in x.split(fitting)])
        outputs = self.net.forward_intermediates(
            x, self._read_blocks, norm=True, output_fmt="NLC", intermediates_only=True
        )
        return torch.cat(outputs, 2).unflatten(1, (x.shape[2] // self.stride, -1))
