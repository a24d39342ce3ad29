"""Measure how a conversion scales, on generated models. Needs `tflconv[check]` and a POSIX system.

python benchmarks/scale.py nodes [FAMILY ...]    CPU time at 10,000 and 100,000 nodes
python benchmarks/scale.py memory [FORMAT ...]   peak memory for gigabytes of weights
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

node = helper.make_node
SIDE = 16384  # a square float32 matrix of 1 GiB


def save_onnx(folder, nodes, shape, weights=()):
    """A model from `x0` to the last node's result."""
    inputs = [helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape)]
    outputs = [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)]
    graph = helper.make_graph(nodes, "generated", inputs, outputs, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m")


def save_stablehlo(folder, lines, tensor, result):
    with (folder / "m").open("w") as file:
        file.write(f"module {{\nfunc.func @main(%x0: {tensor}) -> {tensor} {{\n")
        file.writelines(lines)
        file.write(f"return {result} : {tensor}\n}}\n}}\n")


def convert(folder):
    """The CPU seconds and the peak megabytes of the whole process."""
    command = [sys.executable, "-m", "tflconv", "convert", folder / "m"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the conversion failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (
        1e6 if sys.platform == "darwin" else 1e6 / 1024
    )


def apart(function, *arguments):
    """A child starts with its parent's peak memory, so ours has to stay low."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


# ---- Many nodes ----------------------------------------------------------------------------


def chain(folder, count):
    ops = ("Tanh", "Sin", "Abs", "Sigmoid")
    save_onnx(folder, [node(ops[i % 4], [f"x{i}"], [f"x{i + 1}"]) for i in range(count)], [1, 8])


def wide(folder, count):
    nodes, weights = [], []
    for i in range(count // 2):
        weights.append(numpy_helper.from_array(np.float32(i + 2), f"c{i}"))
        nodes += [node("Add", ["x0", f"c{i}"], [f"a{i}"]), node("Sin", [f"a{i}"], [f"s{i}"])]
    nodes.append(node("Concat", [f"s{i}" for i in range(count // 2)], ["y"], axis=1))
    save_onnx(folder, nodes, [1, 8], weights)


def residual(folder, count):
    nodes, weights, rng = [], [], np.random.default_rng(0)
    for i in range(count // 4):
        weights.append(numpy_helper.from_array(rng.random((4, 4, 3, 3), np.float32), f"w{i}"))
        nodes += [
            node("Conv", [f"x{i}", f"w{i}"], [f"c{i}"], pads=[1] * 4),
            node("Relu", [f"c{i}"], [f"r{i}"]),
            node("Add", [f"r{i}", f"x{i}"], [f"a{i}"]),
            node("Tanh", [f"a{i}"], [f"x{i + 1}"]),
        ]
    save_onnx(folder, nodes, [1, 4, 8, 8], weights)


def dynamic(folder, count):
    nodes = []
    for i in range(count // 5):
        nodes += [
            node("Shape", [f"x{i}"], [f"s{i}"]),
            node("Flatten", [f"x{i}"], [f"f{i}"], axis=2),
            node("Softmax", [f"f{i}"], [f"p{i}"]),
            node("Reshape", [f"p{i}", f"s{i}"], [f"r{i}"]),
            node("Add", [f"r{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    save_onnx(folder, nodes, ["batch", "length", 8])


def attention(folder, count):
    nodes = []
    for i in range(count // 5):
        nodes += [
            node("Transpose", [f"x{i}"], [f"t{i}"], perm=[0, 1, 3, 2]),
            node("MatMul", [f"x{i}", f"t{i}"], [f"s{i}"]),
            node("Softmax", [f"s{i}"], [f"p{i}"]),
            node("Transpose", [f"p{i}"], [f"u{i}"], perm=[0, 2, 1, 3]),
            node("Add", [f"u{i}", f"x{i}"], [f"x{i + 1}"]),
        ]
    save_onnx(folder, nodes, [2, 4, 4, 4])


def stablehlo(folder, count):
    ops, tensor = ("tanh %x{}", "add %x{}, %x0", "sine %x{}"), "tensor<2x8xf32>"
    lines = (f"%x{i + 1} = stablehlo.{ops[i % 3].format(i)} : {tensor}\n" for i in range(count))
    save_stablehlo(folder, lines, tensor, f"%x{count}")


FAMILIES = {f.__name__: f for f in (chain, wide, residual, dynamic, attention, stablehlo)}


def measure_nodes(folder, name, options):
    seconds = []
    for count in (options.nodes // 10, options.nodes):
        apart(FAMILIES[name], folder, count)
        seconds.append(convert(folder)[0])
    small, large = seconds
    print(f"{name:10} {small:6.2f} s {large:6.2f} s   {large / small:4.1f} times", flush=True)


# ---- Large weights -------------------------------------------------------------------------


def weight_rows(layer):
    rng = np.random.default_rng(layer)
    for _ in range(SIDE // 256):
        yield (rng.random((256, SIDE), np.float32) - 0.5) * (4 / math.isqrt(SIDE))


def scale_of(layer):
    return np.linspace(0.5, 1 + layer / 8, SIDE, dtype=np.float32)


def large_onnx(folder, layers):
    """Each matrix is stored transposed in the file, with the scale folded into it."""
    nodes, weights = [], []
    with (folder / "m.data").open("wb") as file:
        for i in range(layers):
            matrix = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[SIDE, SIDE])
            matrix.data_location = TensorProto.EXTERNAL
            matrix.external_data.add(key="location", value="m.data")
            matrix.external_data.add(key="offset", value=str(file.tell()))
            file.writelines(weight_rows(i))
            weights += [matrix, numpy_helper.from_array(scale_of(i), f"s{i}")]
            nodes += [
                node("MatMul", [f"x{i}", f"w{i}"], [f"p{i}"]),
                node("Mul", [f"p{i}", f"s{i}"], [f"q{i}"]),
                node("Tanh", [f"q{i}"], [f"x{i + 1}"]),
            ]
    save_onnx(folder, nodes, [1, SIDE], weights)


def large_stablehlo(folder, layers):
    row, matrix = f"tensor<1x{SIDE}xf32>", f"tensor<{SIDE}x{SIDE}xf32>"

    def constant(name, pieces, tensor):
        yield f'%{name} = stablehlo.constant dense<"0x'
        yield from (piece.tobytes().hex() for piece in pieces)
        yield f'"> : {tensor}\n'

    def lines():
        for i in range(layers):
            yield from constant(f"w{i}", weight_rows(i), matrix)
            yield from constant(f"s{i}", [scale_of(i)], row)
            yield f"%p{i} = stablehlo.dot_general %x{i}, %w{i}, contracting_dims = [1] x [0]"
            yield f" : ({row}, {matrix}) -> {row}\n"
            yield f"%q{i} = stablehlo.multiply %p{i}, %s{i} : {row}\n"
            yield f"%x{i + 1} = stablehlo.tanh %q{i} : {row}\n"

    save_stablehlo(folder, lines(), row, f"%x{layers}")


def error_in_litert(folder, layers):
    from ai_edge_litert.interpreter import Interpreter

    x = np.random.default_rng(99).standard_normal((1, SIDE), np.float32)
    run = Interpreter(str(folder / "m.tflite")).get_signature_runner()
    [actual] = run(**dict.fromkeys(run.get_input_details(), x)).values()
    for layer in range(layers):
        parts = zip(np.split(x, SIDE // 256, 1), weight_rows(layer), strict=True)
        x = np.tanh(sum(part @ rows for part, rows in parts) * scale_of(layer))
    return np.abs(actual - x).max() / np.abs(x).max()


FORMATS = {"onnx": large_onnx, "stablehlo": large_stablehlo}


def measure_memory(folder, name, options):
    apart(FORMATS[name], folder, options.gib)
    seconds, peak = convert(folder)
    size = (folder / "m.tflite").stat().st_size / 1e9
    error = apart(error_in_litert, folder, options.gib)
    print(f"{name:10} {size:.2f} GB in {seconds:.1f} s and {peak:.0f} MB; error {error:.1e}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["nodes", "memory"])
    parser.add_argument("names", nargs="*", help=", ".join(FAMILIES | FORMATS))
    parser.add_argument("--nodes", type=int, default=100_000)
    parser.add_argument("--gib", type=int, default=5, help="weights; the disk needs thrice that")
    options = parser.parse_args()
    measure, known = (
        (measure_nodes, FAMILIES) if options.what == "nodes" else (measure_memory, FORMATS)
    )
    if unknown := set(options.names) - set(known):
        parser.error(f"{min(unknown)} is not one of {', '.join(known)}")
    for name in options.names or known:
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), name, options)


if __name__ == "__main__":
    main()
