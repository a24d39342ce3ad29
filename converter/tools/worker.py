"""The child process that runs models. A kernel that aborts ends only this."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflconv.tools.channel import receive, send

Arrays = list[NDArray[Any]]
Runner = Callable[[dict[str, NDArray[Any]]], Arrays]


def litert(path: str, xnnpack: bool) -> Runner:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.AUTO if xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_path=path, experimental_op_resolver_type=kernels)

    def read(slot: dict[str, Any]) -> NDArray[Any]:
        if 0 in slot["shape"]:  # an empty tensor has no memory to read
            return np.zeros(slot["shape"], slot["dtype"])
        return np.asarray(interpreter.get_tensor(slot["index"]))

    def run(feeds: dict[str, NDArray[Any]]) -> Arrays:
        slots = [(slot, feeds[slot["name"]]) for slot in interpreter.get_input_details()]
        for slot, array in slots:
            if tuple(slot["shape"]) != array.shape:
                interpreter.resize_tensor_input(slot["index"], array.shape, strict=True)
        interpreter.allocate_tensors()
        for slot, array in slots:
            if array.size:
                interpreter.set_tensor(slot["index"], array)
        interpreter.invoke()
        return [read(slot) for slot in interpreter.get_output_details()]

    return run


def onnx_runtime(path: str | None, data: NDArray[Any] | None = None) -> Runner:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    # The reference is the model as it is written.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = path if data is None else data.tobytes()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: [np.asarray(output) for output in session.run(None, feeds)]


def serve() -> None:
    # Runtimes print as they please, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    runner: Runner | None = None
    outputs: Arrays
    while True:
        try:
            request, arrays = receive(sys.stdin.buffer)
        except EOFError:
            return
        try:
            match request:
                case {"load": "litert", "path": path, "xnnpack": xnnpack}:
                    runner, outputs = litert(path, xnnpack), []
                case {"load": "onnx", "path": path}:
                    runner, outputs = onnx_runtime(path, *arrays), []
                case _:
                    assert runner is not None
                    outputs = runner(dict(zip(request["names"], arrays, strict=True)))
        except Exception as error:
            send(replies, {"error": str(error).strip() or type(error).__name__})
        else:
            send(replies, {}, outputs)


if __name__ == "__main__":
    serve()
