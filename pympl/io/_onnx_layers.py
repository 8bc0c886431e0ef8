"""Each of the engine's layers as ONNX operators.

ONNX's attributes are float32, and ONNX Runtime lacks several activations in float64, so float64
models spell those layers out in arithmetic.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from pympl._plan import Node
from pympl.io._onnx_graph import Graph
from pympl.model import Sequential

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805
# Beyond this, tanh(ln(1 + eᶻ)) is 1 in float64.
_MISH_SATURATION = 20.0

# (graph, input, node, the names of its tensors) -> output
_Writer = Callable[[Graph, str, Node, list[str]], str]


def add_model(graph: Graph, model: Sequential, x: str, prefix: str = "") -> str:
    """Add the model's layers, dropout off. Its tensors keep the names of `state_dict`."""
    plan, skipped = model._plan, []
    for node in plan.nodes:
        if node.kind == "residual_begin":
            skipped.append(x)
        elif node.kind == "residual_end":
            x = graph.op("Add", skipped.pop(), x)
        elif node.kind in WRITERS:
            # A tied tensor is stored once, as its first use sees it.
            firsts = [plan.slots[slot.number] for slot in node.slots]
            tensors = [
                graph.constant(
                    first.shaped(model._network.tensor(first.number)), prefix + first.key
                )
                for first in firsts
            ]
            if firsts and firsts[0].tensor.transposed != node.slots[0].tensor.transposed:
                tensors[0] = graph.op("Transpose", tensors[0])
            x = WRITERS[node.kind](graph, x, node, tensors)
        else:
            raise ValueError(f"layer {node.path}, {node.layer!r}, has no form in ONNX")
    return x


def _operator(kind: str, **attributes: int) -> _Writer:
    return lambda graph, x, node, tensors: graph.op(kind, x, *tensors, **attributes)


def _sloped(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    """PReLU, whose slopes are a tensor, and LeakyReLU, whose slope is a constant."""
    slope = tensors[0] if tensors else np.array(node.layer.constants())
    if graph.dtype == np.float32:
        return graph.op("PRelu", x, slope)
    return graph.op("Add", graph.op("Relu", x), graph.op("Mul", graph.op("Min", x, 0.0), slope))


def _exponential_linear(graph: Graph, x: str, alpha: float) -> str:
    if graph.dtype == np.float32:
        return graph.op("Elu", x, alpha=alpha)
    below = graph.op("Sub", graph.op("Exp", graph.op("Min", x, 0.0)), 1.0)
    return graph.op("Add", graph.op("Relu", x), graph.op("Mul", below, alpha))


def _elu(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    return _exponential_linear(graph, x, *node.layer.constants())


def _selu(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    return graph.op("Mul", _exponential_linear(graph, x, _SELU_ALPHA), _SELU_SCALE)


def _mish(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    # tanh(ln(1 + e)) = n / (n + 2), where n = e (e + 2).
    e = graph.op("Exp", graph.op("Min", x, _MISH_SATURATION))
    n = graph.op("Mul", e, graph.op("Add", e, 2.0))
    return graph.op("Mul", x, graph.op("Div", n, graph.op("Add", n, 2.0)))


def _layer_norm(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    (eps,), (gain, bias) = node.layer.constants(), tensors
    if graph.dtype == np.float32:
        return graph.op("LayerNormalization", x, gain, bias, epsilon=eps)
    centred = graph.op("Sub", x, graph.op("ReduceMean", x, axes=[1]))
    variance = graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=[1])
    normal = graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, eps)))
    return graph.op("Add", graph.op("Mul", normal, gain), bias)


def _standardize(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    mean, scale = tensors
    return graph.op("Div", graph.op("Sub", x, mean), scale)


def _unstandardize(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    mean, scale = tensors
    return graph.op("Add", graph.op("Mul", x, scale), mean)


def _embedding(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    levels = np.array(node.layer.constants()[1:])
    kept = node.n_in - len(levels)
    values = graph.columns(x, kept, node.n_in)
    # A value that clipping and rounding change names no level, and gets zeros.
    codes = graph.op("Floor", graph.op("Min", graph.op("Relu", values), levels - 1.0))
    known = graph.op("Cast", graph.op("Equal", codes, values), to=graph.element_type)
    rows = graph.op("Add", graph.op("Cast", codes, to=TensorProto.INT64), levels.cumsum() - levels)
    vectors = graph.op("Gather", tensors[0], rows)  # (m, columns, width)
    vectors = graph.op("Mul", vectors, graph.op("Unsqueeze", known, np.array([2])))
    embedded = graph.rows_of(vectors, node.n_out - kept)
    return graph.op("Concat", graph.columns(x, 0, kept), embedded, axis=1) if kept else embedded


def _periodic(graph: Graph, x: str, node: Node, tensors: list[str]) -> str:
    k, width, waves = map(int, node.layer.constants())
    frequency, phase, weight = tensors
    values = graph.op("Unsqueeze", graph.columns(x, 0, k), np.array([2]))
    turns = graph.op("Add", graph.op("Mul", values, frequency), phase)  # (m, k, waves)
    cosines = graph.op("Cos", graph.op("Mul", turns, math.tau))
    weight = graph.op("Reshape", weight, np.array([k, width, waves]))
    curves = graph.op("MatMul", weight, graph.op("Transpose", cosines, perm=[1, 2, 0]))
    curves = graph.op("Transpose", curves, perm=[2, 0, 1])  # (m, k, width)
    return graph.op("Concat", x, graph.rows_of(curves, k * width), axis=1)


WRITERS: dict[str, _Writer] = {
    "dense": _operator("Gemm", transB=1),
    "dense_transposed": _operator("Gemm", transB=1),
    "dropout": _operator("Identity"),
    "identity": _operator("Identity"),
    "relu": _operator("Relu"),
    "sigmoid": _operator("Sigmoid"),
    "tanh": _operator("Tanh"),
    "scale": _operator("Mul"),
    "leaky_relu": _sloped,
    "prelu": _sloped,
    "elu": _elu,
    "selu": _selu,
    "mish": _mish,
    "layer_norm": _layer_norm,
    "standardize": _standardize,
    "unstandardize": _unstandardize,
    "embedding": _embedding,
    "periodic": _periodic,
}
