"""A float graph with some layers in INT8, as standard QuantizeLinear and DequantizeLinear pairs.

All is symmetric, which TensorRT needs. Weights keep to 7 bits: without VNNI, x86 adds two products
in 16 bits, which full weights overflow.
"""

import copy
import math
from collections.abc import Collection, Iterable

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper

from .graphs import prune, replace_all, tensors_of

_OUTPUT_AXES = {"Conv": 0, "ConvTranspose": 1, "MatMul": 1}  # Of each kind's weight
_KEEP_VALUES = ("MaxPool", "Pad", "Slice", "Concat")  # Integers pass through these as they are.
_WEIGHT_STEPS, _STEPS = 63, 127
_DROPPED_BITS = 19  # Of a float32, for its bin in a histogram: 16 bins to a doubling


class Quantizer:
    """Measures the tensors of `model` on `inputs`. A layer goes by its output's name."""

    def __init__(self, model: ModelProto, inputs: Iterable[np.ndarray]) -> None:
        self._model, self._weights = model, {w.name: w for w in model.graph.initializer}
        self._makers = {name: node for node in model.graph.node for name in node.output}
        self.layers = [node.output[0] for node in model.graph.node if self._is_layer(node)]
        counts = dict.fromkeys(self._sources(self.layers), np.zeros(1 << 31 - _DROPPED_BITS))
        for tensors in tensors_of(model, list(counts), inputs):
            counts = {name: total + _histogram(tensors[name]) for name, total in counts.items()}
        self._limits = {name: _best_limit(total) for name, total in counts.items()}

    def quantized(self, layers: Collection[str]) -> ModelProto:
        model, nodes = copy.deepcopy(self._model), []
        graph, scales = model.graph, self._scales(layers)

        def stored(name: str, scale: np.ndarray) -> list[str]:
            parts = {f"{name}.scale": scale, f"{name}.zero": np.zeros_like(scale, np.int8)}
            graph.initializer.extend(numpy_helper.from_array(v, key) for key, v in parts.items())
            return list(parts)

        for node in graph.node:
            name = node.output[0]
            if name in layers:
                axis, weight = _OUTPUT_AXES[node.op_type], f"{name}.weight"
                whole, scale = _rounded(numpy_helper.to_array(self._weights[node.input[1]]), axis)
                graph.initializer.append(numpy_helper.from_array(whole, f"{weight}.int8"))
                operands = [f"{weight}.int8", *stored(weight, scale)]
                nodes.append(helper.make_node("DequantizeLinear", operands, [weight], axis=axis))
                node.input[1] = weight
            if name in layers or not self._is_layer(node) and node.op_type != "Shape":
                node.input[:] = [f"{x}.rounded" if x in scales else x for x in node.input]
            nodes.append(node)
            for output in filter(scales.__contains__, node.output):
                grid, whole_name = stored(output, scales[output]), f"{output}.int8"
                nodes += [
                    helper.make_node("QuantizeLinear", [output, *grid], [whole_name]),
                    helper.make_node(
                        "DequantizeLinear", [whole_name, *grid], [f"{output}.rounded"]
                    ),
                ]
        replace_all(graph.node, nodes)
        prune(graph)
        return model

    def _is_layer(self, node: NodeProto) -> bool:
        return node.op_type in _OUTPUT_AXES and node.input[1] in self._weights

    def _sources(self, layers: Collection[str]) -> dict[str, list[str]]:
        """Each tensor to round, with those before it whose values it only passes on."""
        wanted = [self._makers[layer].input[0] for layer in layers]
        for node in self._model.graph.node:  # A convolution adds an integer operand as it writes.
            if node.op_type == "Add" and all(name in layers for name in node.input):
                wanted.append(node.input[1])
        found: dict[str, list[str]] = {}
        while wanted:
            maker = self._makers[name := wanted.pop()]
            operands = maker.input[: None if maker.op_type == "Concat" else 1]
            passed = operands if maker.op_type in _KEEP_VALUES else []
            found[name] = [source for source in passed if source in self._makers]
            wanted += found[name]
        return found

    def _scales(self, layers: Collection[str]) -> dict[str, np.ndarray]:
        """Tensors whose values pass into each other share the widest of their ranges."""
        sources = self._sources(layers)
        groups = {name: {name} for name in sources}
        for name, before in sources.items():
            joined = groups[name].union(*(groups[source] for source in before))
            groups |= dict.fromkeys(joined, joined)
        return {name: _scale(max(self._limits[x] for x in group)) for name, group in groups.items()}


def _histogram(values: np.ndarray) -> np.ndarray:
    bins = abs(values[values != 0]).view(np.int32) >> _DROPPED_BITS
    return np.bincount(bins, minlength=1 << 31 - _DROPPED_BITS)


def _best_limit(counts: np.ndarray) -> float:
    """The size to cut values at, for the least squared error of cutting and rounding."""
    bins = np.flatnonzero(counts)
    if not len(bins):
        return 1.0
    sizes = (bins + 1 << _DROPPED_BITS).astype(np.int32).view(np.float32).astype(float)
    cutting = (sizes - sizes[:, None]).clip(min=0) ** 2 @ counts[bins]
    return sizes[np.argmin(cutting + counts.sum() * (sizes / _STEPS) ** 2 / 12)]


def _scale(limit: float) -> np.ndarray:
    """Puts 1 on the grid where that costs little, since channels of ones carry a merged bias."""
    steps = _STEPS / limit
    return np.array(1 / (math.floor(steps) if steps >= 4 else steps), np.float32)


def _rounded(weight: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and a scale for each output channel."""
    largest = abs(weight).max(tuple(set(range(weight.ndim)) - {axis}), keepdims=True)
    scale = np.where(largest > 0, largest, 1) / np.float32(_WEIGHT_STEPS)
    exact = weight / scale
    whole = np.rint(exact)
    if axis == 0:
        taps = weight[0, 0].size
        whole = _balanced(exact.reshape(-1, taps), whole.reshape(-1, taps))
        whole = _balanced(exact.reshape(len(weight), -1), whole.reshape(len(weight), -1))
    return whole.reshape(weight.shape).astype(np.int8), scale.ravel().astype(np.float32)


def _balanced(exact: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Round the most doubtful entries the other way, until each row keeps its sum.

    Neighbouring inputs are alike, so what a kernel's errors add up to matters the most.
    """
    lost = exact - whole
    missing = np.rint(lost.sum(1, keepdims=True))
    ranks = (-lost * np.sign(missing)).argsort(1).argsort(1)
    return whole + np.sign(missing) * (ranks < abs(missing))
