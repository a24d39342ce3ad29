"""The targets `micro` and `ethos-u55`, against TensorFlow Lite Micro and Vela."""

import functools
import itertools
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

import tflconv
from tests.keyword_spotter import STATE, frames, keyword_spotter
from tests.micro_samples import KINDS, file_of, near_limits, samples
from tests.quantized_support import real
from tests.support import (
    EXAMPLE,
    ROOT,
    File,
    assert_close,
    normal,
    onnx_model,
    require_tool,
    run_onnx,
    snr,
)
from tests.test_detectors import best_rows, suppression
from tflconv.export.arena import predict_arena
from tflconv.frontends.tflite.tables import read_tables
from tflconv.ir.constants import const
from tflconv.ir.function import DEFAULT_SIGNATURE, Function, Module, Signature
from tflconv.ir.node import Param
from tflconv.ir.ops.custom import Custom
from tflconv.ir.types import Type, boolean, f32, i16
from tflconv.legalize.builtins.op import builtin
from tflconv.legalize.targets.costs import operators_of, peak_memory
from tflconv.legalize.targets.ordering import order_for_memory
from tflconv.legalize.targets.target import load_target
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.micro_runner import Micro
from tflconv.runtime.process import RunError, Runtime
from tflconv.schema.flex import flexbuffer

needs_micro, needs_vela = pytest.mark.usefixtures("micro"), pytest.mark.usefixtures("vela")

DIGITS = dict(np.load(ROOT / "models" / "digits-samples.npz"))


@pytest.fixture
def micro():
    require_tool(find_spec("tflite_micro"), "TensorFlow Lite Micro: pip install tflite-micro")


@pytest.fixture
def vela():
    require_tool(find_spec("ethosu"), "Vela: pip install ethos-u-vela")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Gives a file's first output for each of some feeds, on a target's runtime."""
    folder, numbers, runtimes = tmp_path_factory.mktemp("micro"), itertools.count(), {}

    def run(data, target, cases, output="result0"):
        path = folder / f"{next(numbers)}.tflite"
        path.write_bytes(data)
        if target not in runtimes or not runtimes[target].is_alive:
            runtimes[target] = Runtime()
        runtime = runtimes[target]
        runtime.load(Micro, path) if target else runtime.load(LiteRT, path, xnnpack=False)
        return np.array([runtime.call(DEFAULT_SIGNATURE, x, [output])[output] for x in cases])

    return run


def agrees(run, op):
    data, feeds = file_of(op)
    wanted = run(data, None, [feeds])
    try:
        got = run(data, "micro", [feeds])
    except RunError:
        return False
    steps = (1 if op.dtype.bits == 8 else 16) if op.type.quantization else 1e-4
    return got.shape == wanted.shape and np.abs(got.astype(float) - wanted).max() <= steps


@needs_micro
@pytest.mark.parametrize(
    ("kind", "rank"), [*((kind, 4) for kind in KINDS), ("float32", 5), ("int8", 5), ("float32", 6)]
)
def test_micro_runs_what_its_table_takes_in_the_predicted_arena(run, kind, rank):
    taken = [op for op in samples(kind, rank) if not load_target("micro").why_not(op)]
    compared = [op for op in taken if (op.code, kind) != ("CUMSUM", "int8")]  # LiteRT has none
    assert compared
    assert [op.code for op in compared if not agrees(run, op)] == []


@needs_micro
def test_micro_fails_on_the_floats_that_its_table_leaves(run):
    """Among them DEQUANTIZE with a scale for each channel, which runs and is wrong."""
    left = [op for op in samples("float32", 4) if load_target("micro").why_not(op)]
    # LiteRT has no logic on floats, and only the newest Micro casts to bool.
    left = [op for op in left if not re.search("LOGICAL|ANY|ALL|CAST|^QUANTIZE", op.code)]
    left = [op for op in left if op.code != "DEQUANTIZE" or op.operands[0].type.quantization]
    assert {"GELU", "POW", "DEQUANTIZE", "CONV_2D"} <= {op.code for op in left}
    assert [op.code for op in left if agrees(run, op)] == []


def example(name, target="micro", **options):
    """An int8 model, inputs that calibration has not seen, and the source's results for them."""
    options |= {"target": target, "quantize": "int8"}
    if name == "digits":
        cases = [{"image": image[None, :, ::-1].copy()} for image in DIGITS["image"]]
        model = tflconv.convert(EXAMPLE, dim={"batch": 1}, calibration=DIGITS, **options)
        return model, cases, [run_onnx(onnx.load(EXAMPLE), feeds)[0] for feeds in cases]
    source, cases, exact = keyword_spotter(), frames(40, 1), []
    state = {"past": np.zeros((1, 40, 2), np.float32), "h": np.zeros((1, 1, 48), np.float32)}
    for feeds in cases:
        words, state["past"], state["h"] = run_onnx(source, feeds | state)
        exact.append(words)
    return tflconv.convert(source, state=STATE, calibration=frames(60, 0), **options), cases, exact


@pytest.fixture(scope="module", params=["digits", "keywords"])
def converted(request):
    return example(request.param)


@needs_micro
def test_int8_models_give_the_results_of_litert_and_the_source(run, converted):
    model, cases, exact = converted
    [output] = model.summary["signatures"][DEFAULT_SIGNATURE]["outputs"]
    got, wanted = (run(bytes(model), each, cases, output["name"]) for each in ("micro", None))
    assert np.abs(got - wanted).max() <= 6 / 256  # steps of a probability
    assert snr(got, np.array(exact)) > 22
    assert model.check().passed


REPORT = """
import sys
from tflite_micro.python.tflite_micro import runtime
runtime.Interpreter.from_file(sys.argv[1], arena_size=int(sys.argv[2])).print_allocations()
try:
    runtime.Interpreter.from_file(sys.argv[1], arena_size=int(int(sys.argv[2]) / 1.15))
except RuntimeError:
    print("too small", file=sys.stderr)
"""


@needs_micro
def test_the_predicted_arena_is_enough_and_within_15_percent(converted, tmp_path):
    converted[0].save(path := tmp_path / "model.tflite")
    arena = converted[0].summary["arena"]
    command = [sys.executable, "-c", REPORT, path, str(arena["size"])]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert 1 <= arena["used"] / int(re.search(r"total (\d+)", said)[1]) <= 1.15
    assert "too small" in said


@pytest.mark.parametrize("scheme", ["float16", "int8-dynamic", "int4"])
def test_schemes_without_kernels_are_refused(scheme):
    with pytest.raises(tflconv.ConversionError, match=f"micro has no kernels for {scheme}"):
        tflconv.convert(EXAMPLE, dim={"batch": 1}, target="micro", quantize=scheme)


def left_by_vela(data, folder):
    """The operators and the tensors of a file that Vela has compiled, but for the NPU's."""
    (folder / "model.tflite").write_bytes(data)
    options = ["--accelerator-config", "ethos-u55-128", "--output-dir", "."]
    command = [sys.executable, "-m", "ethosu.vela", "model.tflite", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    file = File((folder / "model_vela.tflite").read_bytes())
    pairs = zip(file.operators, file.opcodes, strict=True)
    return [file.tensors[op["outputs"][0]]["name"] for op, code in pairs if code != "CUSTOM"]


@needs_vela
def test_vela_takes_what_the_table_takes(tmp_path):
    ops = [*near_limits(), *samples("int8", 4), *samples("int16", 4)]
    taken = [op for op in ops if not load_target("ethos-u55").why_not(op)]
    assert len(taken) > 100
    assert left_by_vela(file_of(*taken)[0], tmp_path) == []


@needs_vela
def test_vela_leaves_what_the_table_leaves(tmp_path):
    left = [op for op in near_limits() if load_target("ethos-u55").why_not(op)]
    # Vela sees that these pad nothing; and it fails on the ARG_MAX of a batch.
    left = [op for op in left if op.options.get("padding") != "SAME" or op.code[0] == "D"]
    left = [op for op in left if (op.code, op.shape[0]) != ("ARG_MAX", 2)]
    assert len(left_by_vela(file_of(*left)[0], tmp_path)) == len(left) > 15


@needs_vela
def test_vela_takes_all_of_the_example(tmp_path):
    assert left_by_vela(bytes(example("digits", "ethos-u55")[0]), tmp_path) == []


def random_graph(seed, count=8):
    random, values = np.random.default_rng(seed), [Param(Type(f32, (16,)))]
    for _ in range(count):
        picks = random.choice(len(values), min(random.integers(1, 3), len(values)), replace=False)
        result = Type(f32, (4 * int(random.integers(1, 60)),))
        values.append(builtin("CONCATENATION", [values[i] for i in picks], result))
    read = {x for value in values for x in value.operands}
    return Function(values[:1], [x for x in values if x not in read])


def orders(done, rest):
    yield from () if rest else [done]
    for op in rest:
        if set(op.operands) <= set(done):
            yield from orders([*done, op], [other for other in rest if other is not op])


def test_ordering_finds_the_least_memory():
    improved = 0
    for function in map(random_graph, range(25)):
        order, before = order_for_memory(function), peak_memory(function, {})
        every = list(orders(list(function.params), operators_of(function)))
        assert [*function.params, *operators_of(function, order)] in every
        after = peak_memory(function, {}, order)
        peaks = [peak_memory(function, {}, {function: each}) for each in every]
        # The order stays if gaps in the arena would eat up the gain.
        assert after in (min(peaks), before)
        improved += after < before
    assert improved >= 10


def test_a_file_for_micro_has_its_ops_in_that_order():
    graph = """(float[1,4] x) => (y) {
        wide = MatMul(x, grow)  kept = Sin(wide)
        wider = MatMul(x, grow_more)  bent = Cos(wider)  small = ReduceMax(bent)
        y = Add(kept, small) }"""
    source = onnx_model(graph, grow=normal(4, 1000), grow_more=normal(4, 2000))
    files = (bytes(tflconv.convert(source, target=target)) for target in ("cpu", "micro"))
    plain, ordered = (predict_arena(read_tables(data)).activations for data in files)
    assert (plain // 1000, ordered // 1000) == (20, 16)


PROGRAM = """
#include <stdio.h>
#include "9 lives.h"
#ifdef __cplusplus
struct Resolver {
  int count = 0;
  int AddSin() { return ++count, 0; }
  int AddFullyConnected() { return ++count, 0; }
} resolver;
#endif
int main(void) {
#ifdef __cplusplus
  if (!model_9_lives_add_ops(resolver) || resolver.count != MODEL_9_LIVES_OP_COUNT) return 1;
#endif
  fwrite(model_9_lives_data, 1, model_9_lives_data_size, stdout);
  return (int)((size_t)model_9_lives_data % 16);
}
"""


@pytest.mark.parametrize(("compiler", "suffix"), [("c++", "cc"), ("cc", "c")])
def test_c_files_compile_whatever_the_names(compiler, suffix, tmp_path):
    source = onnx_model("(float[1,4] x) => (y) { a = MatMul(x, w) y = Sin(a) }", w=normal(4, 4))
    source.graph.input[0].name = source.graph.node[0].input[0] = '*/ "\n#error ??/\\'
    source.graph.output[0].name = source.graph.node[1].output[0] = "\r\u202e\\"
    model = tflconv.convert(source, tmp_path / f"9 lives.{suffix}")
    assert re.fullmatch(r"[ -\[\]-~\n]*", (tmp_path / "9 lives.h").read_bytes().decode())
    require_tool(shutil.which(compiler), f"the compiler {compiler}")
    (tmp_path / f"main.{suffix}").write_text(PROGRAM)
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-trigraphs", "-o", "main"]
    subprocess.run(
        [compiler, *flags, f"main.{suffix}", f"9 lives.{suffix}"], cwd=tmp_path, check=True
    )
    assert subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout == bytes(
        model
    )


@pytest.mark.parametrize("blocked", ["model.h", "model.cc"])
def test_c_files_are_written_together_or_not_at_all(blocked, tmp_path):
    (tmp_path / blocked).mkdir()
    with pytest.raises(tflconv.ConversionError, match="cannot be written"):
        tflconv.convert(EXAMPLE, tmp_path / "model.cc", dim={"batch": 1})
    assert [path.name for path in tmp_path.iterdir()] == [blocked]


def test_a_header_never_replaces_an_input(tmp_path):
    source = shutil.copy(EXAMPLE, tmp_path / "model.h")
    with pytest.raises(tflconv.ConversionError, match="is one of the inputs"):
        tflconv.convert(source, tmp_path / "model.cc", dim={"batch": 1})
    assert source.read_bytes() == EXAMPLE.read_bytes()


@needs_micro
def test_integers_have_remainders_and_floors(tmp_path):
    graph = onnx_model("(int32[8] a, int32[8] b) => (y) { y = Mod(a, b) }")
    a = np.int32([7, -7, 7, -7, -(2**31), 2**31 - 1, 6, -(2**31)])
    b = np.int32([3, 3, -3, -3, -1, -(2**31), -3, 2**31 - 1])
    with Runtime() as runtime:
        tflconv.convert(graph, path := tmp_path / "mod.tflite", target="micro")
        runtime.load(Micro, path)
        got = runtime.call(DEFAULT_SIGNATURE, {"a": a, "b": b}, ["y"])["y"]
    np.testing.assert_array_equal(got, a.astype(np.int64) % b)


@needs_micro
def test_an_int8_tflite_source_with_an_open_batch_passes_the_check(run, tmp_path):
    graph = "(float[N,4] x) => (y) { a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
    source = onnx_model(graph, w=normal(4, 64), v=normal(64, 256))
    options = {"quantize": "int8", "io_type": "int8", "calibration": {"x": normal(64, 4)}}
    plain = tflconv.convert(source, tmp_path / "open.tflite", **options)
    model = tflconv.convert(tmp_path / "open.tflite", target="micro", shape={"x": (8, 4)})
    slots = model.summary["signatures"][DEFAULT_SIGNATURE]
    [x], [y], codes = slots["inputs"], slots["outputs"], np.int8(normal(8, 4) * 30)
    [got] = run(bytes(model), "micro", [{"x": codes}], "y")
    assert_close(got, plain(codes)["y"], atol=1)
    assert snr(real(got, y), run_onnx(source, {"x": real(codes, x)})[0]) > 25
    assert model.check()


SAMPLES = Type(i16, (2, 160))
SIGNAL_OPS = {
    "Framer": (
        SAMPLES,
        [Type(i16, (2, 1, 4000)), Type(boolean, ())],
        {"frame_size": 4000, "frame_step": 160, "prefill": True},
    ),
    "Delay": (SAMPLES, [SAMPLES], {"delay_length": 3000}),
    "Stacker": (
        Type(i16, (400,)),
        [Type(i16, (2400,)), Type(boolean, ())],
        {
            "num_channels": 400,
            "stacker_left_context": 3,
            "stacker_right_context": 2,
            "stacker_step": 1,
        },
    ),
    "OverlapAdd": (Type(f32, (3, 1, 900)), [Type(f32, (3, 100))], {"T": 0, "frame_step": 100}),
    "Rfft": (Type(f32, (1, 2000)), [Type(f32, (1, 2050))], {"T": 0, "fft_length": 2048}),
    "Irfft": (Type(i16, (1, 2050)), [Type(i16, (1, 2048))], {"T": 7, "fft_length": 2048}),
}


@needs_micro
@pytest.mark.parametrize("name", SIGNAL_OPS)
def test_the_arena_holds_the_state_of_signal_ops(name):
    given, results, options = SIGNAL_OPS[name]
    x = Param(given, "x")
    op = Custom(f"Signal{name}", (x,), tuple(results), flexbuffer(options))
    signature = Signature(Function([x], op.results[:1]), ("y",))
    with Runtime() as runtime:
        runtime.load_module(Module({DEFAULT_SIGNATURE: signature}), {}, Micro)
        got = runtime.call(DEFAULT_SIGNATURE, {"x": np.zeros(x.shape, x.dtype.numpy)}, ["y"])
    assert got["y"].shape == results[0].shape


def test_ordering_in_windows_keeps_every_op_after_its_operands():
    x = Param(Type(f32, (64,)), "x")
    wide = [builtin("MUL", [x, const(index, f32)], x.type) for index in range(1200)]
    total = functools.reduce(lambda a, b: builtin("ADD", [b, a], x.type), wide)
    function = Function([x], [total])
    order = order_for_memory(function)
    times = {op: time for time, op in enumerate(order[function])}
    assert times.keys() == set(operators_of(function))
    assert all(times.get(y, -1) < time for op, time in times.items() for y in op.operands)
    assert peak_memory(function, {}, order) == 4 * 256 < peak_memory(function, {})


def test_only_what_micro_runs_is_saved_as_c(tmp_path):
    for graph in ("(float[4] x) => (y) { y = Pow(x, x) }", "(float[N] x) => (y) { y = Sin(x) }"):
        with pytest.raises(tflconv.ConversionError, match="--target micro"):
            tflconv.convert(onnx_model(graph)).save(tmp_path / "model.cc")
    assert not list(tmp_path.iterdir())


@needs_micro
@pytest.mark.parametrize(
    "body",
    [
        "y = Pow(size, size)",
        "n = Round(x) y = Pow(x, n)",
        "y = ReduceProd(x, one)",
        "y = ArgMax<axis=1>(x)",
        "i = Cast<to=6>(x) j = Add(i, i) c = Less(x, size) y = Where(c, i, j)",
        "y = Gelu(x)",
    ],
)
def test_ops_that_micro_lacks_are_rewritten(run, body):
    graph = f"(float[2,7] x) => (y) {{ size = Relu(x) {body} }}"
    source, feeds = onnx_model(graph, opset=20, one=np.int64([1])), {"x": normal(2, 7) * 2}
    [got] = run(bytes(tflconv.convert(source, target="micro")), "micro", [feeds], "y")
    [want] = run_onnx(source, feeds)
    assert_close(got, want.astype(np.int32) if want.dtype == np.int64 else want)
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=3e-7)  # the small ones too


@needs_micro
def test_fixed_suppression_runs_on_micro_and_gives_int32(run):
    source = suppression("1,3,40")
    feeds = {"boxes": np.abs(normal(1, 40, 4)), "scores": normal(1, 3, 40)}
    model = tflconv.convert(source, max_detections=14, target="micro")
    [found] = run(bytes(model), "micro", [feeds], "found")
    assert_close(found, best_rows(source, feeds, 14).astype(np.int32))
    assert "'found' is int32" in model.summary["warnings"][0]


def test_empty_results_are_refused():
    source = onnx_model("(float[0,4] x) => (y) { y = Transpose(x) }")
    with pytest.raises(tflconv.ConversionError, match="elements = 0"):
        tflconv.convert(source, target="micro")
