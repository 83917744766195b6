import copy

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class WeightAverage:
    """An exponential moving average of a model's parameters and BatchNorm statistics."""

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model = copy.deepcopy(model).requires_grad_(False)
        self._decay = decay
        self._current, self._average = _float_state(model), _float_state(self.model)

    def update(self, iteration: int) -> None:
        # The horizon grows with the run, so that the first, poor weights soon count for nothing.
        decay = min(self._decay, iteration / (iteration + 10))
        get_ema_multi_avg_fn(decay)(self._average, self._current, None)


def _float_state(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
