"""Building small models, and judging what they convert to in the real runtimes."""

import itertools
import os
import tempfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper, parser

import tflconv
from tflconv.export.tables import export_model
from tflconv.ir.constants import const, evaluate
from tflconv.ir.dims import fresh
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.node import Param, Value
from tflconv.ir.types import Type, dtype_of
from tflconv.lowering import finish, to_kernels
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.onnx_runner import OnnxRuntime
from tflconv.runtime.process import Runtime
from tflconv.schema.reader import read_model
from tflconv.schema.writer import write_model

ROOT = Path(__file__).parent.parent
EXAMPLE = ROOT / "models" / "digits.onnx"


def require_tool(found, what):
    """Without its tool a test skips, but for CI, where a skip would pass unseen."""
    if found:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}", pytrace=False)
    pytest.skip(f"needs {what}")


def normal(*shape, seed=0):
    """Seeded float32 numbers, which differ from shape to shape."""
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.standard_normal(shape), np.float32)


def onnx_model(graph, *, opset=18, **weights):
    """A model from a graph in ONNX's text syntax, without its name."""
    parsed = parser.parse_graph(f"test {graph}")
    parsed.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    domains = sorted({node.domain for node in parsed.node} - {""})
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(name, 1) for name in domains)]
    ir_version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4)
    return helper.make_model(parsed, opset_imports=opsets, ir_version=ir_version)


_runtimes = {}


def _runtime(role):
    """A child process that all tests share, until a kernel aborts it."""
    if role not in _runtimes or not _runtimes[role].is_alive:
        _runtimes[role] = Runtime()
    return _runtimes[role]


@cache
def _scratch():
    return tempfile.TemporaryDirectory(ignore_cleanup_errors=True), itertools.count()


def assert_close(got, want, atol=0.0):
    """Floats agree to 1e-4 of the value plus 1e-4 of the tensor's scale; the rest, exactly."""
    want = np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f" and not atol:
        np.testing.assert_array_equal(got, want)
        return
    rtol = 1e-2 if want.dtype == np.float16 else 1e-4
    got, want = got.astype(np.float64), want.astype(np.float64)
    ordinary = np.abs(want[np.abs(want) < 1e30])
    scale = ordinary.mean() if ordinary.size else 0
    np.testing.assert_allclose(got, want, rtol, max(atol, rtol * scale + 1e-6))


def snr(got, want):
    return 10 * np.log10(np.square(want, dtype=float).sum() / (np.square(got - want).sum() + 1e-30))


def keeping(least_db):
    """A judge for quantized files, of the ratio of signal to noise."""

    def judge(got, want, atol=0.0):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert snr(got, want) >= least_db

    return judge


def assert_file_gives(data, cases, atol=0.0, judge=assert_close):
    """For each pair of feeds and outputs, in one interpreter; with XNNPACK and without."""
    folder, numbers = _scratch()
    path = Path(folder.name, f"{next(numbers)}.tflite")
    path.write_bytes(data)
    for xnnpack in (True, False):
        _runtime("litert").load(LiteRT, path, xnnpack)
        for feeds, wanted in cases:
            for got, want in zip(_runtime("litert").run(feeds), wanted, strict=True):
                judge(got, want, atol)


def run_onnx(model, feeds):
    _runtime("onnx").load(OnnxRuntime, None, model.SerializeToString())
    return _runtime("onnx").run(feeds)


def assert_matches(converted, source, samples, judge=assert_close):
    """Require ONNX Runtime's results for each of the feeds in `samples`."""
    cases = [(feeds, run_onnx(source, feeds)) for feeds in samples]
    assert_file_gives(bytes(converted), cases, judge=judge)


class File:
    """A converted file, for claims about its structure."""

    def __init__(self, data, warnings=()):
        self.data, self.tables, self.warnings = data, read_model(data), warnings
        self.tensors = self.tables["subgraphs"][0]["tensors"]
        self.operators = [op for g in self.tables["subgraphs"] for op in g["operators"] or ()]
        codes = self.tables["operator_codes"]
        self.opcodes = [codes[op["opcode_index"]]["builtin_code"] for op in self.operators]


def drawn_inputs(model, sizes, given):
    """Normal floats, small positive integers and coin flips, at the declared or named sizes."""
    feeds = {}
    stored = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        if value.name in given:
            feeds[value.name] = np.asarray(given[value.name], dtype)
        elif value.name not in stored:
            shape = [sizes[d.dim_param] if d.dim_param else d.dim_value for d in tensor.shape.dim]
            x = normal(*shape, seed=zlib.crc32(value.name.encode()))
            x = x if dtype.kind == "f" else x > 0 if dtype.kind == "b" else abs(x * 4) + 1
            feeds[value.name] = np.asarray(x, dtype)
    return feeds


def convert_and_compare(
    graph, *, opset=18, sizes=None, inputs=({},), atol=0.0, options=None, **weights
):
    """Convert a model or its text, and require ONNX Runtime's results from LiteRT.

    `sizes` has each named dimension's values, one for each run. `inputs` has the arrays that
    should not be drawn at random, as a dict or a list of dicts, again one for each run.
    """
    is_model = isinstance(graph, onnx.ModelProto)
    model = graph if is_model else onnx_model(graph, opset=opset, **weights)
    sizes, inputs = sizes or {}, [inputs] if isinstance(inputs, dict) else inputs
    cases = []
    for run in range(max(map(len, [inputs, *sizes.values()]))):
        named = {name: values[run % len(values)] for name, values in sizes.items()}
        feeds = drawn_inputs(model, named, inputs[run % len(inputs)])
        cases.append((feeds, run_onnx(model, feeds)))
    converted = tflconv.convert(model, **options or {})
    assert_file_gives(bytes(converted), cases, atol)
    return File(bytes(converted), converted.summary["warnings"])


def _listed(results):
    return [results] if isinstance(results, Value) else list(results)


def compile_and_compare(formula, *runs, expected=None, atol=0.0, judge=assert_close):
    """Lower a formula in core ops, and require its NumPy meaning (or `expected`'s) from LiteRT.

    Each run is a list of arrays. Sizes that differ between runs are left open.
    """
    params = []
    for index, arrays in enumerate(zip(*runs, strict=True)):
        axes = zip(*(array.shape for array in arrays), strict=True)
        shape = tuple(sizes[0] if len(set(sizes)) == 1 else fresh() for sizes in axes)
        params.append(Param(Type(dtype_of(arrays[0]), shape), f"x{index}"))
    results = _listed(formula(*params))
    signature = Signature(Function(params, results), tuple(f"y{i}" for i in range(len(results))))
    module = finish(to_kernels(Module({DEFAULT_SIGNATURE: signature})))
    with tempfile.TemporaryFile() as file:
        write_model(export_model(module, {}), file)
        file.seek(0)
        data = file.read()
    cases = []
    for arrays in runs:
        feeds = {param.name: array for param, array in zip(params, arrays, strict=True)}
        if expected:
            cases.append((feeds, expected(*arrays)))
        else:
            cases.append((feeds, [evaluate(y) for y in _listed(formula(*map(const, arrays)))]))
    assert_file_gives(data, cases, atol, judge)
    return File(data)
