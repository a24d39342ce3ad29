"""Target files, rewriting toward a target, and what the plan says. No device is needed."""

import itertools
import json
import random
import re

import numpy as np
import pytest

import tflconv
from tests.random_cases.generate import random_graph
from tests.support import EXAMPLE, ROOT, File, convert_and_compare, normal, onnx_model
from tflconv.ir.function import Function
from tflconv.ir.node import Param
from tflconv.ir.ops import elementwise as ops
from tflconv.ir.types import Type, f32
from tflconv.legalize.partition import clusters
from tflconv.legalize.targets.context import TargetContext
from tflconv.legalize.targets.plan import Partitioner
from tflconv.legalize.targets.target import Rates, Row, Target, load_target
from tflconv.reports.bench import bench

MOVES = ["RESHAPE", "SLICE", "CONCATENATION", "TRANSPOSE"]


def target_file(folder, names, head='fallback = "cpu"', row=""):
    path = folder / "npu.toml"
    path.write_text(f"{head}\n[[op]]\nnames = {json.dumps(names)}\n{row}")
    return path


def plan_of(graph, **options):
    return tflconv.convert(onnx_model(graph), **options).summary["target"]


def refusal_of(graph, **options):
    with pytest.raises(tflconv.ConversionError) as error:
        plan_of(graph, **options)
    return str(error.value)


# ---- The file ------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format = 2", "upgrade tflconv"),
        ("static = true", "it takes no op"),
        ('[[op]]\nnames = ["CONV2D"]', "did you mean 'CONV_2D'"),
        ('[[op]]\nnames = ["ADD"]\ntypes = ["int9"]', "did you mean 'int8'"),
        ('[[op]]\nnames = ["ADD"]\nranks = 4', "did you mean 'rank'"),
        ('[[op]]\nnames = ["ADD"]\nlimits.strides_h = 2', "did you mean 'stride_h'"),
        ('[[op]]\nnames = ["ADD"]\nlimits.size = [1, 2, 3]', "[least, greatest]"),
        ('[[op]]\nnames = ["ADD"]\nconstant = ["b"]', "by number"),
        ('fallback = "gpu"\n[[op]]\nnames = ["ADD"]', "has a fallback of its own"),
        ('partitions = 0\n[[op]]\nnames = ["ADD"]', "1 or more"),
        ('[costs]\nmacs-per-second = 0\n[[op]]\nnames = ["ADD"]', "a positive number"),
    ],
)
def test_a_bad_target_file_is_explained(tmp_path, text, words):
    (tmp_path / "npu.toml").write_text(text)
    with pytest.raises(tflconv.ConversionError, match=re.escape(words)):
        load_target(tmp_path / "npu.toml")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "gpuu"}, "did you mean 'gpu'"),
        ({"target": "missing.toml"}, "cannot read the target"),
        ({"min_runtime": "new"}, "such as 2.14"),
        ({"times": EXAMPLE.with_name("train_digits.py")}, "tflconv bench"),
        ({"target": "gpu"}, "add --dim batch=SIZE"),
    ],
)
def test_bad_options_are_explained(options, words):
    with pytest.raises(tflconv.ConversionError, match=words):
        tflconv.convert(EXAMPLE, **options)


def test_sizes_without_names_need_a_shape():
    graph = "(float[?,3] x) => (float[?,3] y) { y = Relu(x) }"
    assert "--shape x=SIZE,3" in refusal_of(graph, target="gpu")


def test_the_output_cannot_replace_the_target(tmp_path):
    path = target_file(tmp_path, ["ADD"])
    with pytest.raises(tflconv.ConversionError, match="one of the inputs"):
        tflconv.convert(EXAMPLE, path, target=path)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ('types = ["int8"]', "on float32"),
        ("rank = 3", "of rank 4"),
        ("constant = [0]", "whose operand 0 is not constant"),
        ("limits.stride_h = 1", "with stride_h = 2"),
        ('limits.padding = ["SAME"]', "with padding = VALID"),
        ('limits = { "in1.1 * in1.2" = [1, 8] }', "with in1.1 * in1.2 = 9"),
        ("limits.in0.-1 = 1", "with in0.-1 = 2"),
        ("limits.size = 6", "with size = 7"),
        ("limits.size = 7", None),
    ],
)
def test_a_row_says_why_it_does_not_take_an_op(tmp_path, row, reason):
    graph = "(float[1,2,7,7] x) => (float[1,4,3,3] y) { y = Conv<strides=[2,2]>(x, w) }"
    target = target_file(tmp_path, ["CONV_2D"], row=row)
    model = tflconv.convert(onnx_model(graph, w=normal(4, 2, 3, 3)), target=target)
    left = [op for op in model.summary["target"]["fallbacks"] if op["builtin"] == "CONV_2D"]
    assert [op["reason"] for op in left] == [f"npu takes no CONV_2D {reason}"] * bool(reason)


def test_the_target_of_the_docs(tmp_path):
    page = (ROOT / "docs" / "targets.md").read_text(encoding="utf-8")
    (tmp_path / "npu.toml").write_text(re.search("```toml\n(.*?)```", page, re.DOTALL)[1])
    samples = EXAMPLE.with_name("digits-samples.npz")
    options = {"dim": {"batch": 1}, "quantize": "int8", "calibration": samples}
    plan = tflconv.convert(EXAMPLE, target=tmp_path / "npu.toml", **options).summary["target"]
    assert [op["builtin"] for op in plan["fallbacks"]] == ["SOFTMAX"]


# ---- Rewriting -----------------------------------------------------------------------------


def test_the_cpu_gets_the_plain_file():
    aimed = tflconv.convert(EXAMPLE, target="cpu")
    assert bytes(aimed) == bytes(tflconv.convert(EXAMPLE))
    assert aimed.summary["target"]["fully_accelerated"]


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("y = Gelu(x)", ["MUL", "ADD", "TANH", "MAXIMUM", "MINIMUM"]),
        ('y = Gelu<approximate="tanh">(x)', ["MUL", "ADD", "LOGISTIC"]),
        ("y = HardSwish(x)", ["MUL", "ADD", "RELU6"]),
        ("y = Elu(x)", ["ADD", "EXP", "MAXIMUM", "MINIMUM"]),
        ("y = LeakyRelu<alpha=3.0>(x)", ["ADD", "MUL", "RELU", "MINIMUM"]),
        ("y = Tanh(x)", ["ADD", "MUL", "LOGISTIC"]),
        ("y = Sigmoid(x)", ["ADD", "MUL", "TANH"]),
        ("a = Cos(x) b = Ceil(a) y = Abs(b)", ["SIN", "FLOOR", "MAXIMUM", "MUL", "ADD"]),
        ("y = Sign(x)", ["LESS", "CAST", "SUB"]),
        ("y = Pow(x, five)", ["MUL"]),
        ("y = Softmax(x)", ["REDUCE_MAX", "SUB", "EXP", "MEAN", "MUL", "DIV"]),
        ("y = CumSum(x, one)", ["ADD"]),
        ("y = ReduceMin(x, ones)", ["REDUCE_MAX", "NEG"]),
        ("g = Gather<axis=1>(x, picks) y = Flatten(g)", []),
        ("y = Pad(x, pads, five)", []),
        ('y = Pad<mode="reflect">(x, pads)', []),
        ("y = Tile(x, counts)", []),
        ("y = Expand(x, wide)", []),
        ("y = Conv<group=2>(x, w)", ["CONV_2D"]),
        ("y = Conv<group=4>(x, depthwise)", ["DEPTHWISE_CONV_2D", "GATHER"]),
        ("y = DepthToSpace<blocksize=2>(x)", []),
    ],
)
def test_an_op_is_written_in_those_that_the_target_has(tmp_path, body, names):
    limits = "rank = 4\nversion = 5\nlimits.depth_multiplier = 1"
    target = target_file(tmp_path, names + MOVES, head="", row=limits)
    weights = {
        "five": np.float32(5),
        "one": np.int64(1),
        "ones": [1],
        "picks": [[3, 0], [1, 2]],
        "pads": [0, 0, 1, 2, 0, 0, 2, 0],
        "counts": [1, 5, 1, 2],
        "wide": [3, 4, 3, 5],
        "w": normal(6, 2, 1, 1),
        "depthwise": normal(8, 1, 2, 2),
    }
    graph = f"(float[1,4,3,5] x) => (float[] y) {{ {body} }}"
    used = {k: v for k, v in weights.items() if re.search(rf"\b{k}\b", body)}
    file = convert_and_compare(graph, opset=20, options={"target": target}, **used)
    assert set(file.opcodes) <= {*names, *MOVES}


def test_high_ranks_come_down_to_four():
    graph = """(float[2,6,3,4] x) => (float[2,6,3,4] y) {
        a = Reshape(x, five)  b = Transpose<perm=[0,2,1,3,4]>(a)  c = Mul(b, w)
        d = Softmax<axis=1>(c)  y = Reshape(d, four) }"""
    weights = {"five": [2, 2, 3, 3, 4], "four": [2, 6, 3, 4], "w": normal(2, 1, 2, 1, 4)}
    file = convert_and_compare(graph, options={"target": "gpu", "strict": True}, **weights)
    assert max(len(tensor["shape"]) for tensor in file.tensors) == 4


def test_recurrences_are_unrolled():
    graph = "(float[3,1,2] x) => (float[3,1,1,4] y) { y = GRU<hidden_size=4>(x, w, r) }"
    weights = {"w": normal(1, 12, 2), "r": normal(1, 12, 4)}
    file = convert_and_compare(graph, options={"target": "gpu", "strict": True}, **weights)
    assert "WHILE" not in file.opcodes


def test_an_old_runtime_gets_old_ops():
    graph = "(float[N,4] x) => (float[N,4] y) { y = Gelu(x) }"
    for release, has_gelu in (("2.9", True), ("2.8.4", False)):
        options = {"min_runtime": release}
        file = convert_and_compare(graph, opset=20, sizes={"N": [1, 3]}, options=options)
        assert ("GELU" in file.opcodes) == has_gelu
        [stated] = (m for m in file.tables["metadata"] if m["name"] == "min_runtime_version")
        text = file.tables["buffers"][stated["buffer"]]["data"].tobytes()
        assert text.startswith(b"2.9.0" if has_gelu else b"1.14.0")


def test_what_an_old_runtime_lacks_is_refused():
    graph = "(float[2,3,4] a, float[2,4,3] b) => (float[2,3,3] y) { [mine] y = MatMul(a, b) }"
    text = refusal_of(graph, min_runtime="2.2")
    assert "'mine'" in text and "needs TFLite 2.3.0" in text and "raise --min-runtime" in text


def test_masks_fit_float16_and_a_masked_row_stays_uniform():
    graph = """(float[2,4] a, float[4,4] b, bool[2,4] m) => (float[2,4] y) {
        f = Where(m, zero, least)  p = MatMul(a, b)  s = Add(p, f)  y = Softmax(s) }"""
    weights = {"zero": np.float32(0), "least": np.finfo(np.float32).min}
    mask = {"m": [[True, False, True, False], [False] * 4]}
    file = convert_and_compare(graph, inputs=mask, options={"target": "gpu"}, **weights)
    stored = [file.tables["buffers"][t["buffer"]]["data"] for t in file.tensors if t["buffer"]]
    assert max(abs(data.view(np.float32)).max() for data in stored) < 65504 and not file.warnings


@pytest.mark.parametrize(("op", "is_warned"), [("Mul", False), ("Add", True)])
def test_large_constants_are_split_or_warned_of(op, is_warned):
    graph = f"(float[4] x) => (float[4] y) {{ y = {op}(x, c) }}"
    file = convert_and_compare(graph, options={"target": "gpu"}, c=np.float32(1e6))
    assert any("infinite in float16" in warning for warning in file.warnings) == is_warned


@pytest.mark.parametrize("target", ["gpu", "ethos-u55"])
def test_random_graphs_keep_their_values(target):
    for seed in range(12):
        model, [feeds, *_] = random_graph(seed)
        options = {"target": target, "shape": {k: x.shape for k, x in feeds.items()}}
        convert_and_compare(model, inputs=feeds, atol=1e-4, options=options)


# ---- The plan ------------------------------------------------------------------------------

SPLIT = """(float[1,64] x) => (float[1,64] y) {
    [first] a = Exp(x)  [odd] b = Sin(a)  [middle] c = Abs(b)  [odder] d = Sin(c)  y = Exp(d) }"""


def test_fallbacks_are_in_the_summary_and_the_metadata(tmp_path):
    model = tflconv.convert(onnx_model(SPLIT), target=target_file(tmp_path, ["EXP", "ABS"]))
    plan = model.summary["target"]
    assert [(op["node"], op["reason"]) for op in plan["fallbacks"]] == [
        ("odd", "npu has no SIN"),
        ("odder", "npu has no SIN"),
    ]
    costs = plan["signatures"]["serving_default"]
    assert [run["device"] for run in costs["partitions"]] == ["npu", "cpu", "npu", "cpu", "npu"]
    assert (costs["bytes_moved"], costs["peak_memory"]) == (5 * 512, 512)
    assert costs["transfer_seconds"] == pytest.approx(4 * (1e-4 + 256 / 1e9))
    assert "'odd' (Sin, opset 18) and 1 more: npu has no SIN" in str(model)
    tables = File(bytes(model)).tables
    [entry] = (each for each in tables["metadata"] if each["name"] == "tflconv_plan")
    stored = json.loads(tables["buffers"][entry["buffer"]]["data"].tobytes())
    assert stored["fallbacks"] == plan["fallbacks"]


@pytest.mark.parametrize(("head", "strict"), [('fallback = "cpu"', True), ("", False)])
def test_a_fallback_is_refused(tmp_path, head, strict):
    text = refusal_of(SPLIT, target=target_file(tmp_path, ["EXP", "ABS"], head), strict=strict)
    assert "'odd'" in text and "'odder'" in text and "npu has no SIN" in text


def test_an_op_is_only_rewritten_where_that_pays(tmp_path):
    """Between two ops of the CPU, ABS as MAXIMUM and NEG would cost two more transfers."""
    target = target_file(tmp_path, ["EXP", "MAXIMUM", "NEG"])
    left = plan_of(SPLIT, target=target)["fallbacks"]
    assert [op["builtin"] for op in left] == ["SIN", "ABS", "SIN"]
    assert plan_of(SPLIT.replace("Sin", "Exp"), target=target)["fully_accelerated"]


def test_the_order_of_ops_keeps_a_partition_whole(tmp_path):
    graph = """(float[4] x, float[4] z) => (float[4] y) {
        a = Exp(x)  b = Sin(z)  c = Add(a, b)  y = Exp(c) }"""
    target = target_file(tmp_path, ["EXP", "ADD"], 'fallback = "cpu"\npartitions = 1')
    file = convert_and_compare(graph, options={"target": target})
    assert file.opcodes == ["SIN", "EXP", "ADD", "EXP"]


def test_dump_ir_shows_the_alternatives(tmp_path):
    target = target_file(tmp_path, ["EXP", "MAXIMUM", "NEG"])
    plan_of(SPLIT.replace("Sin", "Exp"), target=target, dump_ir=tmp_path)
    [dump] = tmp_path.glob("*-alternatives.ir")
    _, there, here = dump.read_text().split("signature")
    assert re.search(r"\[npu, float32, [\d.]+ ms, chosen\]", there) and "Maximum(" in there
    assert re.search(r"\[cpu, float32, [\d.]+ ms\]", here) and "Abs(" in here


def test_measured_times_replace_the_estimates_and_change_the_plan(tmp_path):
    tflconv.convert(onnx_model(SPLIT), tmp_path / "cpu.tflite")
    report = bench(tmp_path / "cpu.tflite", runs=1, ops=True)
    rows = report["signatures"]["serving_default"]["ops"]
    rows[:] = [{"op": "ABS", "tensor": "middle", "ms": 50}, {"op": "Sine", "tensor": "", "ms": 8}]
    (times := tmp_path / "times.json").write_text(json.dumps(report))
    plan = plan_of(SPLIT, times=times)
    assert plan["measured"]
    assert plan["signatures"]["serving_default"]["seconds"] == pytest.approx(0.058)
    target = target_file(tmp_path, ["EXP", "MAXIMUM", "NEG"])
    left = plan_of(SPLIT, target=target, times=times)["fallbacks"]
    assert [op["builtin"] for op in left] == ["SIN", "SIN"]


def random_plan(seed):
    """The target takes EXP and ADD, lacks SIN, and has forms for the others."""
    draw = random.Random(seed)
    values = [Param(Type(f32, (draw.choice([1, 64, 4096]),)), "x")]
    params = list(values)
    for _ in range(draw.randint(3, 9)):
        a, b = draw.choice(values[-3:]), draw.choice(values)
        unary = draw.choice([ops.Exp, ops.Sin, ops.Sin, ops.Abs, ops.Neg, ops.Sigmoid, None, None])
        values.append(unary(a) if unary else draw.choice([ops.Add, ops.Sub])(a, b))
    read = {x for op in values for x in op.operands}
    rates = Rates(1, 10 ** draw.uniform(8, 11), 1e-6, 1e9, draw.choice([0, 1e-6, 1e-5]))
    rows = dict.fromkeys(["EXP", "ADD", "MUL", "MAXIMUM", "TANH"], (Row(),))
    target = Target("npu", rows, rates, load_target("cpu"))
    return Partitioner(
        Function(params, [x for x in values if x not in read]), TargetContext(target)
    )


def test_the_plan_is_as_cheap_as_the_best_by_brute_force():
    choices = set()
    for seed in range(150):
        plan = random_plan(seed)

        def cost(on_target, plan=plan):
            running = sum(costs[op not in on_target] for op, costs in plan.costs.items())
            crossing = (
                price
                for users, price in plan.transfers
                if {*users} - on_target and {*users} & on_target
            )
            return running + sum(crossing)

        options = [
            [op] * (there is not None) + ["cpu"] * (here is not None)
            for op, (there, here) in plan.costs.items()
        ]
        best = min(cost(set(chosen)) for chosen in itertools.product(*options))
        assert cost({None, *plan.on_target}) == best, seed
        choices |= {op in plan.on_target for op, costs in plan.costs.items() if None not in costs}
    assert choices == {True, False}


def test_clusters_have_no_cycles():
    draw = random.Random(0)
    for _ in range(100):
        needs = {n: draw.sample(range(n), min(n, draw.randint(0, 2))) for n in range(12)}
        side = set(draw.sample(range(12), 6))
        runs = clusters(needs, side, draw.random() < 0.5)
        order = [op for run in runs for op in run]
        assert sorted(order) == list(needs)
        assert all(order.index(x) < order.index(op) for op in needs for x in needs[op])
        assert all(len({op in side for op in run}) == 1 for run in runs)
