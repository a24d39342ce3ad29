"""What a user does: convert a model with some options, and call the file a few times."""

import re
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper


class Case(NamedTuple):
    model: onnx.ModelProto
    #: The source's inputs for each call. All calls go to one interpreter.
    runs: list
    #: `calibration=True` stands for the runs.
    options: dict
    #: An older runtime to run the file on too, as pip names it.
    runtime: str | None = None

    def __str__(self):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        large = [w for w in model.graph.initializer if np.prod(w.dims) > 16]
        lines = [
            f"{w.name}: {w.dims} of {helper.tensor_dtype_to_np_dtype(w.data_type)}" for w in large
        ]
        small = [w for w in model.graph.initializer if w not in large]
        lines += [f"{w.name} = {_shown(onnx.numpy_helper.to_array(w))}" for w in small]
        del model.graph.initializer[:]
        lines += [f"run: { ({k: _shown(x) for k, x in feeds.items()}) }" for feeds in self.runs]
        lines.append(f"options: {self.options}, runtime: {self.runtime}")
        return "\n".join([f"{opsets_of(model)} {onnx.printer.to_text(model.graph):.3000}", *lines])


class Example(NamedTuple):
    """A case that comes with its results, which are not simply ONNX Runtime's."""

    source: onnx.ModelProto | bytes
    #: For each call, the file's inputs and outputs in order.
    calls: list
    options: dict
    runtime: str | None = None

    def __str__(self):
        is_text = isinstance(self.source, bytes)
        text = self.source.decode() if is_text else onnx.printer.to_text(self.source.graph)
        lines = [re.sub(r" loc\(.*", "", x) for x in text.splitlines() if not x.startswith("#loc")]
        lines = [line[:200] for line in lines[:40]]
        lines += [f"run: {list(map(_shown, inputs))}" for inputs, _ in self.calls]
        return "\n".join([*lines, f"options: {self.options}, runtime: {self.runtime}"])


def words(text):
    return text.split()


def _shown(x):
    return f"{list(x.shape)} {' '.join(map(str, x.ravel()[:8]))}"


def declared(name, arrays, with_shape=True):
    """Sizes that differ between the arrays are open, and have one name where they are alike."""
    dims = [
        sizes[0] if len(set(sizes)) == 1 else "n" + "_".join(map(str, sizes))
        for sizes in zip(*(x.shape for x in arrays), strict=False)
    ]
    dtype = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
    return helper.make_tensor_value_info(name, dtype, dims if with_shape else None)


def model_of(nodes, inputs, outputs, weights, opsets):
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def opsets_of(model):
    return {each.domain: each.version for each in model.opset_import}


def subgraphs(node):
    return [each.g for each in node.attribute if each.HasField("g")]


def all_nodes(nodes):
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def names_read(nodes):
    """Also by their subgraphs, whose own names are among these."""
    return list(dict.fromkeys(name for node in all_nodes(nodes) for name in node.input if name))


def attribute(node, name, default):
    return next((each.i for each in node.attribute if each.name == name), default)
