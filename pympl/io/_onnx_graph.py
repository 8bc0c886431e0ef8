"""An ONNX graph under construction."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pympl._types import Array

# The first set with LayerNormalization, and the file format of its day.
_OPSET = 17
_IR_VERSION = 8

Operand: TypeAlias = str | float | Array
"""The name of a value, or a constant."""


class Graph:
    """Nodes and constants in one floating-point type. Values are known by their names."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self.element_type = helper.np_dtype_to_tensor_dtype(dtype)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def constant(self, values: float | Array, name: str | None = None) -> str:
        """Integer arrays stay integers. A name that is already taken stands for the same values."""
        name = name or f"constant_{len(self._constants)}"
        if name not in self._constants:
            whole = isinstance(values, np.ndarray) and values.dtype.kind == "i"
            array = np.asarray(values, np.int64 if whole else self.dtype)
            self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node, and return the name of its result."""
        names = [item if isinstance(item, str) else self.constant(item) for item in operands]
        result = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [result], result, **attributes))
        return result

    def columns(self, matrix: str, start: int, stop: int) -> str:
        """matrix[:, start:stop]."""
        return self.op("Slice", matrix, np.array([start]), np.array([stop]), np.array([1]))

    def rows_of(self, value: str, width: int) -> str:
        """value.reshape(-1, width)."""
        return self.op("Reshape", value, np.array([-1, width]))

    def finish(
        self, source: tuple[str, int], outputs: Sequence[tuple[str, str, int]]
    ) -> onnx.ModelProto:
        """The model with this (name, width) as its input and these (name, value, width) outputs."""

        def batch_of(name: str, width: int) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, self.element_type, ["batch", width])

        naming = [helper.make_node("Identity", [value], [name]) for name, value, _ in outputs]
        graph = helper.make_graph(
            self._nodes + naming,
            "pympl",
            [batch_of(*source)],
            [batch_of(name, width) for name, _, width in outputs],
            list(self._constants.values()),
        )
        return helper.make_model(
            graph,
            producer_name="pympl",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
