"""The few things that symbolic arrays lack: tracing a torch module, calling it, loops, and indexing by a matrix."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ndonnx as xp
import numpy as np
import onnx
import spox
import torch
from spox.opset.ai.onnx import v21 as op
from torch import Tensor, nn

from speaker_trainers.errors import NotExportable, first_line

OPSET = 21
_LEAST_WEIGHT_BYTES = 4096
# An array of ndonnx, which stands where the shared functions take one of NumPy's.
Symbolic = Any


def trace(name: str, module: nn.Module, examples: Sequence[Tensor], free_axis: int | None = None) -> onnx.ModelProto:
    """The module as a graph, for inputs shaped like the examples but for `free_axis`. Errors call it `name`."""
    shapes = None if free_axis is None else [{free_axis: torch.export.Dim.DYNAMIC} for _ in examples]
    try:
        with quietly(), torch.no_grad():
            program = torch.onnx.export(
                module.eval(), tuple(examples), dynamic_shapes=shapes, opset_version=OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise NotExportable(f"{name} cannot be traced: {reason}") from error
    assert program is not None
    model = program.model_proto
    # The exporter notes each node's line of Python, with the path of its file on this machine.
    for part in (model.graph, *model.graph.node, *model.graph.initializer):
        del part.metadata_props[:]
    # Those of two graphs would clash, and ONNX Runtime infers them again.
    del model.graph.value_info[:]
    return model


def call(model: onnx.ModelProto, *inputs: Symbolic) -> list[Symbolic]:
    """Copies a graph into the one being built, and returns its outputs."""
    outputs = spox.inline(model)(*(each.unwrap_spox() for each in inputs))
    return [xp.asarray(each) for each in outputs.values()]


def for_each(count: Symbolic, body: Callable[[Symbolic], Sequence[Symbolic]], results: int) -> list[Symbolic]:
    """Runs `body` for each number below `count`. Each of its float32 results is flattened and joined to the last.

    One window at a time needs less memory than a batch, and lets windows differ in length.
    """

    def step(number: spox.Var, _: spox.Var, *so_far: spox.Var) -> list[spox.Var]:
        new = body(xp.reshape(xp.asarray(number), ()))
        joined = [xp.concat([xp.asarray(old), xp.reshape(each, (-1,))]) for old, each in zip(so_far, new, strict=True)]
        return [op.const(True), *(each.unwrap_spox() for each in joined)]

    # Made from `count`, so that its length is not taken for that of the results.
    empty = xp.astype(xp.arange(count * 0), xp.float32).unwrap_spox()
    return [xp.asarray(each) for each in op.loop(count.unwrap_spox(), v_initial=[empty] * results, body=step)]


def store_weights_as_initializers(main: onnx.GraphProto, graph: onnx.GraphProto | None = None) -> None:
    """Moves large constants out of the nodes and loops. ONNX Runtime keeps two more copies of those within a loop."""
    graph = main if graph is None else graph
    for number in reversed(range(len(graph.node))):
        node = graph.node[number]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                store_weights_as_initializers(main, attribute.g)
        if node.op_type == "Constant" and node.attribute[0].t.ByteSize() >= _LEAST_WEIGHT_BYTES:
            main.initializer.append(node.attribute[0].t)
            main.initializer[-1].name = node.output[0]
            del graph.node[number]


def gather(values: Symbolic, places: Symbolic) -> Symbolic:
    """`values[places]`."""
    return xp.asarray(op.gather(xp.asarray(values).unwrap_spox(), places.unwrap_spox()))


def padded(samples: Symbolic, before: int, after: int | Symbolic) -> Symbolic:
    """With zeros at each end."""
    amounts = xp.stack([xp.asarray(before), xp.asarray(after)])
    return xp.asarray(op.pad(samples.unwrap_spox(), amounts.unwrap_spox()))


def convolve(samples: Symbolic, kernels: np.ndarray, stride: int = 1) -> Symbolic:
    """[steps, kernels]: the product of each of the [kernels, width] with the samples, at every `stride` of them."""
    weights = op.const(kernels[:, None].astype(np.float32))
    return xp.asarray(op.conv(samples[None, None, :].unwrap_spox(), weights, strides=[stride]))[0, ...].mT


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter remarks on its own workings, about which a user can do nothing."""
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
