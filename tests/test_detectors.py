"""Cuts at named tensors, and NonMaxSuppression of a fixed size."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

import tflconv
from tests.support import File, assert_close, assert_file_gives, normal, onnx_model, run_onnx
from tflconv.support.diagnostics import OptionError

CHAIN = """(float[batch,4] x, float[batch,4] mask) => (float[batch,4] y) {
    a = Sin(x)
    [layer] b = MatMul(a, w)
    c = Mul(b, mask)
    y = Cos(c)
}"""
W = normal(4, 4)


def sides(model):
    [signature] = model.summary["signatures"].values()
    return [[x["name"] for x in signature[side]] for side in ("inputs", "outputs")]


@pytest.mark.parametrize(
    ("starts", "ends", "inputs", "formula"),
    [
        ([], ["b", "a"], ["x"], lambda x: [np.sin(x) @ W, np.sin(x)]),
        (["a"], [], ["mask", "a"], lambda mask, a: [np.cos(a @ W * mask)]),
        (["a"], ["b"], ["a"], lambda a: [a @ W]),
        (["a", "w"], ["b"], ["a", "w"], lambda a, w: [a @ w]),
        (["c"], ["c"], ["c"], lambda c: [c]),
    ],
)
def test_a_cut_keeps_what_lies_between(starts, ends, inputs, formula):
    model = tflconv.convert(onnx_model(CHAIN, w=W), from_tensors=starts, to_tensors=ends)
    assert sides(model) == [inputs, ends or ["y"]]
    arrays = [normal(4, 4, seed=seed) for seed in range(len(inputs))]
    for got, want in zip(model(*arrays).values(), formula(*arrays), strict=True):
        assert_close(got, want)
    assert model.check().passed


@pytest.mark.parametrize(
    "sizes", [{"dim": {"batch": 3}}, {"shape": {"x": [3, 4]}}, {"shape": {"a": [3, 4]}}]
)
def test_sizes_may_name_the_old_inputs_or_the_new(sizes):
    model = tflconv.convert(onnx_model(CHAIN, w=W), from_tensors="a", to_tensors="b", **sizes)
    assert [x["shape"] for x in model.summary["signatures"]["serving_default"]["inputs"]] == [
        [3, 4]
    ]


@pytest.mark.parametrize("stated", ["", "<float[2,4] a>"])
def test_a_cut_gets_past_unknown_ops(stated):
    graph = f"""(string[1] text) => (y) {stated}
        {{ a = my.Decode(text) b = Relu(a) y = my.Encode(b) }}"""
    shape = {} if stated else {"a": [2, 4]}
    model = tflconv.convert(onnx_model(graph), from_tensors="a", to_tensors="b", shape=shape)
    assert_close(model(normal(2, 4))["b"], np.maximum(normal(2, 4), 0))
    assert ("taken to be float32" in str(model.summary["warnings"])) == (not stated)
    assert model.check().passed


def test_a_cut_that_does_not_separate_says_so():
    graph = "(float[4] x) => (y) { a, b = Split<num_outputs=2>(x) y = Sub(a, b) }"
    model = tflconv.convert(onnx_model(graph), from_tensors="a")
    assert_close(model(x=normal(4), a=normal(2))["y"], normal(2) - normal(4)[2:])
    assert "'x' stays an input" in model.summary["warnings"][0]


def test_the_command_checks_a_cut_model_with_external_data(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(onnx_model(CHAIN, w=W), path, save_as_external_data=True, size_threshold=0)
    words = ["convert", path, "--from", "a", "--to", "b", "--check", "--json"]
    done = subprocess.run([sys.executable, "-m", "tflconv", *words], capture_output=True)
    assert done.returncode == 0
    assert json.loads(done.stdout)["check"]["passed"]
    a = normal(3, 4)
    assert_file_gives(path.with_suffix(".tflite").read_bytes(), [({"a": a}, [a @ W])])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to_tensors": "maks"}, "did you mean 'mask'"),
        ({"from_tensors": "layer"}, "that is a node, which gives 'b'"),
        ({"from_tensors": "c", "to_tensors": "b"}, "no output depends on 'c'"),
        ({"to_tensors": "b", "dim": {"bach": 1}}, "did you mean 'batch'"),
        ({"max_detections": 5}, "no NonMaxSuppression"),
        ({"max_detections": 0}, "out of range"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        tflconv.convert(onnx_model(CHAIN, w=W), **options)


def exported(shape):
    @jax.jit
    def backbone(x):
        with jax.named_scope("stem"):
            a = jnp.sin(x)
        return jax.lax.fori_loop(0, 3, lambda i, b: b @ W + a, a)

    def model(image):
        with jax.named_scope("head"):
            return {"scores": jnp.tanh(jnp.exp(backbone(image)))}

    return jax.export.export(jax.jit(model))(jax.ShapeDtypeStruct(shape, jnp.float32))


def looped(a):
    return ((a @ W + a) @ W + a) @ W + a


def test_stablehlo_is_cut_inside_its_calls():
    source, x = exported((2, 4)), normal(2, 4)
    model = tflconv.convert(source, from_tensors="stem/sin", to_tensors="%0")
    assert sides(model) == [["stem/sin"], ["%0"]]
    assert_close(model(x)["%0"], looped(x))
    assert model.check().passed
    model = tflconv.convert(source, from_tensors="jit(model)/head/exp")
    assert_close(model(x)["scores"], np.tanh(x))
    with pytest.raises(OptionError, match="did you mean 'stem/sin'"):
        tflconv.convert(source, to_tensors="stem/sine")


def test_stablehlo_keeps_the_names_of_its_sizes():
    source = exported(jax.export.symbolic_shape("b, 4"))
    model = tflconv.convert(source, to_tensors="stem/sin", dim={"b": 3})
    [image] = model.summary["signatures"]["serving_default"]["inputs"]
    assert (image["name"], image["shape"]) == ("image", [3, 4])
    assert_close(model(normal(3, 4))["stem/sin"], np.sin(normal(3, 4)))
    assert model.check().passed


def test_stablehlo_is_cut_past_unknown_ops():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0:2 = stablehlo.custom_call @decode(%x) : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>)
      %1 = stablehlo.subtract %0#0, %0#1 : tensor<4xf32> loc("twice")
      %2 = stablehlo.custom_call @encode(%1) : (tensor<4xf32>) -> tensor<4xf32> loc("twice")
      return %2 : tensor<4xf32>
    }"""
    model = tflconv.convert(text, from_tensors=["%0", "%0#1"], to_tensors="%1")
    assert_close(model(normal(4), normal(4, seed=1))["%1"], normal(4) - normal(4, seed=1))
    assert model.check().passed
    with pytest.raises(OptionError, match="use one of %1, %2"):
        tflconv.convert(text, to_tensors="twice")


def suppression(shape="2,3,40", operands="most, overlap, least", attributes="", opset=18):
    batches, _, count = shape.split(",")
    graph = f"""(float[{batches},{count},4] boxes, float[{shape}] scores) => (int64[n,3] found)
        {{ found = NonMaxSuppression{attributes}(boxes, scores, {operands}) }}"""
    numbers = {"overlap": np.float32([0.2]), "least": np.float32([0.5])}
    return onnx_model(graph, opset=opset, most=np.int64([4]), **numbers)


def best_rows(source, feeds, rows):
    [found] = run_onnx(source, feeds)
    best = np.sort(np.argsort(-feeds["scores"][tuple(found.T)], kind="stable")[:rows])
    return np.concatenate([found[best], np.full((rows - len(best), 3), -1)])


@pytest.mark.parametrize(
    ("source", "rows", "unroll"),
    [
        (suppression(), 30, False),
        (suppression(), 7, True),
        (suppression("b,c,n"), 30, False),
        (suppression(operands="most", opset=10), 10, False),
        (suppression(attributes="<center_point_box=1>"), 20, False),
    ],
)
def test_fixed_suppression_gives_the_best_rows_in_the_sources_order(source, rows, unroll):
    model = tflconv.convert(source, max_detections=rows, unroll=unroll)
    cases = []
    for seed, shift in enumerate((0, 0, -1.5, -9)):
        scores = normal(2, 3, 40, seed=seed).round(1) + np.float32(shift)  # with ties
        feeds = {"boxes": np.abs(normal(2, 40, 4, seed=seed)), "scores": scores}
        cases.append((feeds, [best_rows(source, feeds, rows)]))
    assert_file_gives(bytes(model), cases)
    assert model.check(cases[0][0]).passed
    if "dim_param" not in str(source.graph.input):
        tensors = [t for g in File(bytes(model)).tables["subgraphs"] for t in g["tensors"]]
        assert all(t["shape_signature"] is None for t in tensors)


def test_padding_that_later_ops_see_is_an_output_too():
    graph = """(float[1,9,4] boxes, float[1,1,9] scores) => (float[n] best) {
        found = NonMaxSuppression(boxes, scores, most)
        best = GatherND(scores, found)
    }"""
    model = tflconv.convert(onnx_model(graph, most=np.int64([2])), max_detections=5)
    results = model(normal(1, 9, 4), normal(1, 1, 9))
    assert (results["found"][:, 0] == [0, 0, -1, -1, -1]).all()
    assert results["best"][0] == normal(1, 1, 9).max()
    assert "holds -1" in model.summary["warnings"][0]


def after_suppression(tail):
    graph = f"""(float[1,9,4] boxes, float[1,1,9] scores) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{-1}}, int64 two = {{2}},
            int64[3] wide = {{1, 1, -1}}, int64[2] column = {{-1, 1}}> {{
        found = NonMaxSuppression(boxes, scores, most)
        best = GatherND(scores, found)
        which = Gather<axis=1>(found, two)
        kept = Gather<axis=1>(boxes, which)
        {tail}
    }}"""
    return tflconv.convert(onnx_model(graph, most=np.int64([2])), max_detections=5)


@pytest.mark.parametrize(
    "tail",
    [
        "y = Softmax(kept)",
        "r = Squeeze(kept, zero) a = ArgMax<axis=1>(r) y = GatherElements<axis=1>(r, a)",
        """r = Squeeze(kept, zero) b = Sub(which, which) i = Unsqueeze(boxes, zero)
            y = RoiAlign(i, r, b)""",
        "y = ReduceSum(kept, end)",
        "y = Slice(best, zero, most)",
        "r = Squeeze(kept, zero) s = Reshape(best, column) y = Concat<axis=1>(r, s)",
        "n = Shape(best) k = Concat<axis=0>(n, one) y = Reshape(best, k)",
        "t = Transpose<perm=[0,2,1]>(boxes) y = MatMul(kept, t)",
    ],
)
def test_later_ops_may_work_on_each_detection(tail):
    assert list(after_suppression(tail)(normal(1, 9, 4), normal(1, 1, 9))) == ["y", "found"]


@pytest.mark.parametrize(
    "tail",
    [
        "y, at = TopK(best, one)",
        "y = ReduceMean(best)",
        "y = Softmax(best)",
        "y = CumSum<reverse=1>(best, zero)",
        "y = Shape(found)",
        "y = Slice(best, zero, end)",
        "y = Gather(best, end)",
        "y = NonZero(best)",
        "y = Concat<axis=0>(best, best)",
        "y = MatMul(best, best)",
        "s = Reshape(best, wide) y = NonMaxSuppression(kept, s, most)",
    ],
)
def test_an_op_that_would_mix_padding_with_detections_is_refused(tail):
    with pytest.raises(tflconv.ConversionError, match="would take the padding"):
        after_suppression(tail)


def test_without_a_threshold_a_score_of_minus_infinity_counts():
    graph = """(float[1,2,4] boxes, float[1,1,2] scores) => (int64[K,3] y) {
        y = NonMaxSuppression(boxes, scores, most) }"""
    model = tflconv.convert(onnx_model(graph, most=np.int64([2])), max_detections=3)
    feeds = {
        "boxes": np.float32([[[0, 0, 1, 1], [2, 2, 3, 3]]]),
        "scores": np.float32([[[-np.inf, 1]]]),
    }
    assert model(**feeds)["y"][:, 2].tolist() == [1, 0, -1]
    assert model.check(feeds).passed


@pytest.mark.parametrize("sizes", [(1, 2, 0), (0, 2, 3), (1, 0, 3)])
def test_nothing_to_suppress_gives_only_padding(sizes):
    graph = """(float[N,B,4] boxes, float[N,C,B] scores) => (int64[K,3] y) {
        y = NonMaxSuppression(boxes, scores, most) }"""
    model = tflconv.convert(onnx_model(graph, most=np.int64([2])), max_detections=4)
    assert model(normal(sizes[0], sizes[2], 4), normal(*sizes))["y"].tolist() == [[-1] * 3] * 4
