"""Building an ONNX graph, one operator at a time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

Value = str  # a tensor's name
type Shape = Sequence[int | str]


class Graph:
    """`graph.add("Mul", x, 2.0)` appends a node, and returns its output. Numbers become constants."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def inner(self) -> "Graph":
        """Return a graph for the body of a loop, which may use the values of this one."""
        return Graph(self._numbers)

    def new_value(self, kind: str) -> Value:
        return f"{kind}_{next(self._numbers)}"

    def add(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> Value:
        (output,) = self.add_with_outputs(1, operator, *inputs, **attributes)
        return output

    def add_with_outputs(
        self, number: int, operator: str, *inputs: ArrayLike, **attributes: Any
    ) -> list[Value]:
        values = [each if isinstance(each, Value) else self._constant(each) for each in inputs]
        outputs = [self.new_value(operator.lower()) for _ in range(number)]
        self._nodes.append(helper.make_node(operator, values, outputs, **attributes))
        return outputs

    def split(self, x: Value, widths: Sequence[int]) -> list[Value]:
        """Return consecutive ranges of the last axis."""
        return self.add_with_outputs(len(widths), "Split", x, widths, axis=-1)

    def rename(self, value: Value, name: str) -> Value:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        return name

    def finish(self, inputs: Mapping[Value, Shape], outputs: Mapping[Value, Shape]) -> onnx.GraphProto:
        ends = (
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
                for name, shape in end.items()
            ]
            for end in (inputs, outputs)
        )
        return helper.make_graph(
            self._nodes, self.new_value("graph"), next(ends), next(ends), self._constants
        )

    def _constant(self, values: ArrayLike) -> Value:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self._constants.append(numpy_helper.from_array(array, self.new_value("constant")))
        return str(self._constants[-1].name)
