"""Loops over frames. ONNX's own LSTM has no projection and cannot clip its cells, so these use Scan."""

from collections.abc import Callable, Sequence

import numpy as np

from kaldi_dbn.export.graph import Graph, Value
from kaldi_dbn.nnet.components.lstm import ProjectedCells
from kaldi_dbn.nnet.components.recurrent import RecurrentComponent
from kaldi_dbn.nnet.fields import Floats

type Step = Callable[..., list[Value]]  # from a graph, the states and a frame to the next states


def rnn(component: RecurrentComponent, graph: Graph, x: Value) -> Value:
    def step(body: Graph, output: Value, frame: Value) -> list[Value]:
        return [body.add("Tanh", body.add("Gemm", output, component.w_recurrent, frame, transB=1))]

    sums = graph.add("Gemm", x, component.w_input, component.bias, transB=1)
    return _scan(graph, step, [component.output_dim], sums, component.output_dim)


def lstm(component: ProjectedCells, direction: str, graph: Graph, x: Value) -> Value:
    def parameter(name: str) -> Floats:
        return component.parameters()[direction + name]

    def step(body: Graph, output: Value, cell: Value, frame: Value) -> list[Value]:
        def gate(sums: Value, peephole: str, cell: Value) -> Value:
            return body.add("Sigmoid", body.add("Add", sums, body.add("Mul", cell, parameter(peephole))))

        sums = body.add("Gemm", output, parameter("w_recurrent"), frame, transB=1)
        g, i, f, o = body.split(sums, [component.cell_dim] * 4)
        added = body.add("Mul", body.add("Tanh", g), gate(i, "peephole_i", cell))
        cell = body.add("Add", added, body.add("Mul", cell, gate(f, "peephole_f", cell)))
        if component.cell_clip > 0:
            cell = body.add("Clip", cell, -component.cell_clip, component.cell_clip)
        hidden = body.add("Mul", body.add("Tanh", cell), gate(o, "peephole_o", cell))
        return [body.add("Gemm", hidden, parameter("w_projection"), transB=1), cell]

    sums = graph.add("Gemm", x, parameter("w_input"), parameter("bias"), transB=1)
    widths = [component.projection_dim, component.cell_dim]
    return _scan(graph, step, widths, sums, component.gates_dim, is_reversed=bool(direction))


def _scan(
    graph: Graph,
    step: Step,
    widths: Sequence[int],
    frames: Value,
    frame_width: int,
    is_reversed: bool = False,
) -> Value:
    """Run `step` over the frames, from states of zeros. Return the first state after each frame."""
    body = graph.inner()
    inputs = {body.new_value("input"): [1, width] for width in [*widths, frame_width]}
    states = step(body, *inputs)
    outputs = {state: [1, width] for state, width in zip(states, widths, strict=True)}
    outputs[body.add("Identity", states[0])] = [1, widths[0]]
    *_, history = graph.add_with_outputs(
        len(outputs),
        "Scan",
        *(np.zeros((1, width)) for width in widths),
        graph.add("Unsqueeze", frames, [1]),
        body=body.finish(inputs, outputs),
        num_scan_inputs=1,
        scan_input_directions=[int(is_reversed)],
        scan_output_directions=[int(is_reversed)],
    )
    return graph.add("Flatten", history)
