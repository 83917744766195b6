"""Edits of ONNX graphs: putting the network into its wrapper, and fixing the size."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

from ..inference.runtimes.onnx.sessions import Runtime

PLACEHOLDER = "unet::Network"
PREFIX = "network/"  # Of the nodes and weights of the network's first use
PIXELS, LOGITS = "pixels", "logits"


def with_network(wrapper: ModelProto, network: ModelProto) -> ModelProto:
    """The wrapper, with the network's nodes for each placeholder. They share its weights."""
    model, nodes, uses = copy.deepcopy(wrapper), [], 0
    for node in wrapper.graph.node:
        if f"{node.domain}::{node.op_type}" != PLACEHOLDER:
            nodes.append(node)
            continue
        prefix, uses = f"network{uses + 1}/" if uses else PREFIX, uses + 1
        own = compose.add_prefix_graph(network.graph, prefix, rename_initializers=True)
        shared = {prefix + w.name: PREFIX + w.name for w in network.graph.initializer}
        for index, inner in enumerate(own.node):
            inner.name, inner.input[:] = f"{prefix}{index}", [shared.get(x, x) for x in inner.input]
        if prefix == PREFIX:
            model.graph.initializer.extend(own.initializer)
        nodes.append(helper.make_node("Identity", node.input, [prefix + PIXELS]))
        nodes += [*own.node, helper.make_node("Identity", [prefix + LOGITS], node.output)]
    replace_all(model.graph.node, nodes)
    replace_all(model.opset_import, network.opset_import)
    return model


def network_parts(
    model: ModelProto, centre: list[float]
) -> tuple[dict[str, bytes], list[bytes | memoryview]]:
    """The `heads` and `body` of a `ModelFile`. Each part of the body lies in the model's bytes."""
    nodes, weights = (
        [part for part in parts if part.name.startswith(PREFIX)]
        for parts in (model.graph.node, model.graph.initializer)
    )
    body = [GraphProto(node=nodes), GraphProto(initializer=weights)]
    graph = ModelProto(graph=GraphProto(node=nodes, initializer=weights)).SerializeToString()
    opening = graph[: -sum(part.ByteSize() for part in body)]  # The graph's tag and length

    def head(dtype: str) -> bytes:
        if dtype == "uint8":  # Bytes are quick to reorder, and bf16 holds them exactly.
            offsets = np.reshape(centre, (-1, 1, 1))
            steps = [
                helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]),
                helper.make_node("Cast", ["planes"], ["floats"], to=TensorProto.FLOAT),
                helper.make_node("Sub", ["floats", "centre"], [PREFIX + PIXELS]),
            ]
        else:
            offsets = np.array(centre)
            steps = [
                helper.make_node("Sub", ["image", "centre"], ["centred"]),
                helper.make_node("Transpose", ["centred"], [PREFIX + PIXELS], perm=[0, 3, 1, 2]),
            ]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        image = helper.make_tensor_value_info("image", kind, [None, None, None, len(centre)])
        logits = helper.make_tensor_value_info(PREFIX + LOGITS, TensorProto.FLOAT, None)
        stored = numpy_helper.from_array(offsets.astype(np.float32), "centre")
        ends = helper.make_graph(steps, "network", [image], [logits], [stored])
        own = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=ends)
        return own.SerializeToString() + opening

    heads = {dtype: head(dtype) for dtype in ("uint8", "float32")}
    return heads, [part.SerializeToString() for part in body]


def fix_size(model: ModelProto, example: np.ndarray) -> None:
    """Take only the shape of the N,H,W,C `example`, and store all that follows from that."""
    graph = model.graph
    varying, kept, constant = {graph.input[0].name}, [], []
    for node in graph.node:
        reads_pixels = node.op_type != "Shape" and varying.intersection(node.input)
        if reads_pixels or node.op_type == "DequantizeLinear":
            varying.update(node.output)
            kept.append(node)
        else:
            constant += node.output
    outputs = [value.name for value in graph.output]
    needed = sorted({name for node in kept for name in node.input}.intersection(constant))
    values = next(tensors_of(model, outputs + needed, [example]))
    for value in (*graph.input, *graph.output):
        shape = values.get(value.name, example).shape
        for axis, length in zip(value.type.tensor_type.shape.dim, shape, strict=True):
            axis.dim_value = length
    weights = [*graph.initializer, *(numpy_helper.from_array(values[x], x) for x in needed)]
    weights += _own_scalars(kept, {w.name: w for w in weights if math.prod(w.dims) == 1})
    replace_all(graph.initializer, sorted(weights, key=lambda w: w.name.startswith(PREFIX)))
    replace_all(graph.node, kept)
    prune(graph)


def _own_scalars(nodes: list[NodeProto], scalars: dict[str, TensorProto]) -> Iterator[TensorProto]:
    """Give each node copies. OpenCV mistakes a constant that two kinds of node share."""
    for node in nodes:
        for place, name in enumerate(node.input):
            if name in scalars:
                own = copy.deepcopy(scalars[name])
                own.name = node.input[place] = f"{node.output[0]}.operand{place}"
                yield own


def tensors_of(
    model: ModelProto, names: Sequence[str], inputs: Iterable[np.ndarray]
) -> Iterator[dict[str, np.ndarray]]:
    """For each input, the values of these tensors anywhere in the graph."""
    tapped = copy.deepcopy(model)
    replace_all(tapped.graph.output, map(helper.make_empty_tensor_value_info, names))
    session = Runtime("onnxruntime").open(tapped.SerializeToString())
    return (dict(zip(names, session(values), strict=True)) for values in inputs)


def prune(graph: GraphProto) -> None:
    """Remove the nodes and weights that no output depends on."""
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    replace_all(graph.node, reversed(nodes))
    replace_all(graph.initializer, (w for w in graph.initializer if w.name in needed))


def replace_all(field: Any, messages: Iterable) -> None:
    copies = [copy.deepcopy(message) for message in messages]
    del field[:]
    field.extend(copies)
