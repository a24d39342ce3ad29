"""Rewrites stand aside where the values are not as they would need them."""

import numpy as np
import pytest

from tests.support import convert_and_compare, normal

NAN, INF = np.nan, np.inf


def whole(*shape, below=30):
    return np.random.default_rng(shape).integers(0, below, shape).astype(np.float32)


def floats(**numbers):
    return {name: np.float32(number) for name, number in numbers.items()}


# ---- Rounding that a step magnifies

STEPS = {
    "floor": "y = Floor(q)",
    "ceiling": "y = Ceil(q)",
    "cast": "i = Cast<to=6>(q)  y = Cast<to=1>(i)",
    "round": "h = Add(q, half)  y = Round(h)",
    "remainder": "y = Mod<fmod=1>(q, one)",
    "comparison": "b = GreaterOrEqual(q, seven)  y = Cast<to=1>(b)",
    "sign": "d = Sub(q, seven)  y = Sign(d)",
    "grid": "h = Add(q, half)  i = QuantizeLinear(h, one)  y = DequantizeLinear(i, one)",
    "branch": """on = Constant<value=bool {1}>()  some = ReduceMax<keepdims=0>(x)
        go = Cast<to=9>(some)
        y = If(go) <then_branch = a () => (float[N,5] f) { f = Floor(q) },
            else_branch = b () => (float[N,5] g) { g = Neg(q) }>""",
}


@pytest.mark.parametrize("step", STEPS)
def test_a_division_before_a_step_is_not_folded(step):
    graph = f"""(float[N,6] x) => (float[N,5] y)
        <float width = {{41}}, float half = {{0.5}}, float one = {{1}}, float seven = {{7}}> {{
        p = MatMul(x, w)  q = Div(p, width)  {STEPS[step]}
    }}"""
    convert_and_compare(graph, inputs={"x": whole(2000, 6)}, w=whole(6, 5, below=9))


@pytest.mark.parametrize(
    "quotient",
    [
        "s = ReduceSum(x, last)  q = Div(s, count)",
        "q = ReduceMean(x, last)",
        "q = AveragePool<kernel_shape=[1,41]>(x)",
        "q = AveragePool<kernel_shape=[1,41], pads=[0,20,0,20]>(x)",
        "s = Conv<group=2>(x, ones)  q = Div(s, count)",
        "s = Mul(x, x)  v = Add(s, tiny)  r = Sqrt(v)  q = Div(x, r)",
    ],
)
def test_exact_quotients_stay_whole(quotient):
    graph = f"""(float[1,2,H,41] x) => (float[1,2,H,w] y)
        <float count = {{41}}, float tiny = {{1e-12}}, int64[1] last = {{3}}> {{
        {quotient}  y = Floor(q)
    }}"""
    x = np.arange(200).reshape(1, 2, 100, 1).repeat(41, 3)
    convert_and_compare(graph, inputs={"x": x}, ones=np.ones((2, 1, 1, 41), np.float32))


def test_the_root_of_a_square_is_whole():
    graph = "(float[N] x) => (int64[N] y) { r = Sqrt(x)  y = Cast<to=7>(r) }"
    convert_and_compare(graph, inputs={"x": np.arange(4000) ** 2})


def test_a_scale_before_a_convolution_and_a_step_is_not_folded():
    graph = """(float[1,1,1,500] x) => (float[1,2,1,500] y) <float tenth = {0.1}> {
        s = Mul(x, tenth)  c = Conv(s, w)  y = Ceil(c)
    }"""
    x = np.arange(500).reshape(1, 1, 1, 500) * 10
    convert_and_compare(graph, inputs={"x": x}, w=np.float32([3, 9]).reshape(2, 1, 1, 1))


def test_a_trained_network_keeps_its_fusions_before_a_step():
    graph = """(float[1,4,6,6] x) => (int64[1,1,1,1] y) {
        c = Conv(x, w)  n = BatchNormalization(c, g, g, g, v)  r = Relu(n)
        p = GlobalAveragePool(r)  y = ArgMax<axis=1>(p)
    }"""
    file = convert_and_compare(graph, w=normal(8, 4, 2, 2), g=normal(8), v=abs(normal(8)) + 1)
    assert not {"MUL", "ADD", "DIV"} & set(file.opcodes)


def test_rounding_by_a_large_term():
    graph = """(float[9,6] x) => (float[9,5] y) <float magic = {12582912}> {
        p = MatMul(x, w)  up = Add(p, magic)  y = Sub(up, magic)
    }"""
    convert_and_compare(graph, w=normal(6, 5))


# ---- Ranges of weights


@pytest.mark.parametrize("channels", [3, 400])
@pytest.mark.parametrize(
    ("op", "x", "w", "c"),
    [("Mul", 1e-3, 300, 500), ("Mul", 3e3, 1e-3, 1e-4), ("Div", 1e-3, 300, 2e-3)],
)
def test_a_scale_that_float16_weights_cannot_take(channels, op, x, w, c):
    graph = f"""(float16[7,{channels}] x) => (float[7,4] y) <float lift = {{1000}}> {{
        p = MatMul(x, w)  s = {op}(p, c)  wide = Cast<to=1>(s)  y = Mul(wide, lift)
    }}"""
    x, w = abs(normal(7, channels)) * x, abs(normal(channels, 4)) * w
    w, c = (w / np.sqrt(channels / 3) if c > 1 else w).astype(np.float16), np.float16(c)
    x = x / 16 if channels > 3 and w.max() > 1 else x
    scale = float(np.abs(x @ w).mean() * (float(c) if op == "Mul" else 1 / float(c)) * 1000)
    convert_and_compare(graph, inputs={"x": x}, atol=scale * 2e-3, w=w, c=c)


@pytest.mark.parametrize(("size", "scale"), [(1e30, 1e12), (1e-30, 1e-14)])
def test_a_scale_that_float32_weights_cannot_take(size, scale):
    graph = """(float[7,3] x) => (float[7,4] y) {
        p = MatMul(x, w)  s = Mul(p, c)  a = Abs(s)  y = Div(a, c)
    }"""
    weights = {"w": normal(3, 4) * np.float32(size), "c": np.float32(scale)}
    convert_and_compare(graph, inputs={"x": normal(7, 3) / size}, **weights)


def test_a_dead_channel_does_not_keep_a_scale_from_folding():
    graph = "(float[7,3] x) => (float[7,2] y) { p = MatMul(x, w)  y = Mul(p, c) }"
    file = convert_and_compare(graph, w=normal(3, 2) / 1e9, c=np.float32([1e9, 1e-36]))
    assert file.opcodes == ["FULLY_CONNECTED"]


def test_a_large_factor_of_distances_is_no_mask():
    graph = """(float[4,6] x) => (float[4,6] y) <float sharp = {-1e5}> {
        d = Mul(x, x)  s = Mul(d, sharp)  y = Softmax(s)
    }"""
    convert_and_compare(graph, inputs={"x": normal(4, 6) / 300}, options={"target": "gpu"})


@pytest.mark.parametrize(("mean", "spread", "gain"), [(1001, 3, 1.3), (0, 1e-3, 400)])
def test_a_float16_batch_norm_with_extreme_statistics(mean, spread, gain):
    graph = "(float16[9,1] x) => (float16[9,1] y) { y = BatchNormalization(x, g, b, m, v) }"
    numbers = {"g": gain, "b": 0.1, "m": mean, "v": spread**2}
    weights = {name: np.float16([number]) for name, number in numbers.items()}
    convert_and_compare(graph, inputs={"x": mean + normal(9, 1) * spread}, **weights)


def test_an_offset_cancels_before_the_convolution():
    graph = """(float[1,8,5,5] x) => (float[1,4,3,3] y) <float m = {250}, float s = {1000}> {
        d = Sub(x, m)  n = Mul(d, s)  y = Conv(n, w)
    }"""
    convert_and_compare(graph, inputs={"x": 250 + normal(1, 8, 5, 5) / 1000}, w=normal(4, 8, 3, 3))


# ---- Zero and NaN


@pytest.mark.parametrize("quotient", ["r = Sqrt(s)  q = Div(x, r)", "q = Pow(s, power)"])
def test_the_root_of_a_sum_that_is_zero(quotient):
    graph = f"""(float[3] x, float[3] c) => (float[3] y)
        <float two = {{2}}, float power = {{-0.5}}, float low = {{-9}}, float high = {{9}}> {{
        s = Add(c, two)  {quotient}  y = Clip(q, low, high)
    }}"""
    convert_and_compare(graph, inputs={"x": [1, -2, 3], "c": [-2, -2, 2]})


GUARD = "p = Softmax(s)  nan = IsNaN(p)  g = Where(nan, zero, p)  y = MatMul(g, v)"


@pytest.mark.parametrize(
    "scores",
    [
        "s = MatMul(x, w)  v = Identity(other)",
        "s = MatMul(x, w)  v = MatMul(other, w)",
        "t = Tanh(x)  s = MatMul(t, w)  v = MatMul(other, w)",
        "t = MatMul(x, w)  s = Add(t, other)  v = MatMul(other, w)",
        "v = MatMul(other, w)  r = Sqrt(v)  s = MatMul(r, w)",
        "v = MatMul(x, w)  s = MatMul(v, v)",
    ],
)
def test_a_guard_catches_nan_in_the_scores(scores):
    graph = f"""(float[3,3] x, float[3,3] other) => (float[3,3] y) <float zero = {{0}}> {{
        {scores}  {GUARD}
    }}"""
    x = normal(3, 3)
    x[1, 2] = NAN
    convert_and_compare(graph, inputs={"x": x}, w=normal(3, 3, seed=1))


@pytest.mark.parametrize("keys", ["9", "T"])
def test_a_guard_of_long_rows_moves_behind_the_product(keys):
    graph = f"""(float[2,3,2] q, float[2,2,{keys}] k, float[2,{keys},2] v, float[3,{keys}] mask)
        => (float[2,3,2] y) <float zero = {{0}}> {{
        t = MatMul(q, k)  s = Add(t, mask)  {GUARD}
    }}"""
    q, v, mask = normal(2, 3, 2), normal(2, 9, 2), normal(3, 9)
    q[:, 0, 1], v[1, 4, 0], mask[1], mask[2, 0] = NAN, NAN, -INF, -INF
    convert_and_compare(graph, sizes={"T": [9]}, inputs={"q": q, "v": v, "mask": mask})


def test_a_guard_of_scores_that_are_looked_up_is_dead():
    graph = f"""(int32[3] ids, float[3,3] v) => (float[3,3] y) <float zero = {{0}}> {{
        q = Gather(table, ids)  s = MatMul(q, q)  {GUARD}
    }}"""
    file = convert_and_compare(graph, inputs={"ids": [4, 0, 2]}, table=normal(5, 3))
    assert "NOT_EQUAL" not in file.opcodes


def test_powers_over_their_sum_are_nan_where_all_underflow():
    graph = """(float[2,3] x) => (float[2,3] y) <float zero = {0}, int64[1] last = {1}> {
        e = Exp(x)  s = ReduceSum(e, last)  p = Div(e, s)  nan = IsNaN(p)  y = Where(nan, zero, p)
    }"""
    convert_and_compare(graph, inputs={"x": [[1, 2, 3], [-1e4] * 3]})


# ---- Counts


def test_a_range_of_floats_is_counted_as_in_float64():
    runs = [
        floats(start=start, end=start + count * step, step=step)
        for start in (0, 0.1, -0.7, 1.1, -1e-20)
        for step in (0.1, 0.04, -0.3, 0.5)
        for count in (1, 3, 7.5, 10, 25)
    ]
    graph = "(float start, float end, float step) => (float[N] y) { y = Range(start, end, step) }"
    convert_and_compare(graph, inputs=runs)


def test_a_range_of_int16_may_span_more_than_int16_holds():
    graph = "(int16 start, int16 end, int16 step) => (int16[N] y) { y = Range(start, end, step) }"
    convert_and_compare(graph, inputs={"start": -30000, "end": 30000, "step": 7000})


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pool_of_pairs_does_not_copy_its_input(op):
    graph = f"""(float[1,2,H,W] x) => (float[1,2,h,w] y) {{
        y = {op}<kernel_shape=[2,2], strides=[2,2]>(x)
    }}"""
    file = convert_and_compare(graph, sizes={"H": (4, 1, 5, 1), "W": (7, 6, 1, 1)})
    assert not {"PAD", "PADV2"} & set(file.opcodes)


@pytest.mark.parametrize("height", ["2", "H"])
@pytest.mark.parametrize("window", ["kernel_shape=[3,2]", "kernel_shape=[4,2], pads=[1,0,0,0]"])
@pytest.mark.parametrize(
    ("op", "opset"),
    [
        ("MaxPool<", 18),
        ("LpPool<", 18),
        ("AveragePool<", 18),
        ("AveragePool<count_include_pad=1,", 18),
        ("AveragePool<count_include_pad=1,", 19),
    ],
)
def test_a_window_that_is_larger_than_its_input(op, opset, window, height):
    graph = f"""(float[1,2,{height},W] x) => (float[1,2,h,w] y) {{
        y = {op} {window}, strides=[3,2]>(x)
    }}"""
    convert_and_compare(graph, opset=opset, sizes={"H": (2, 7, 1, 3), "W": (5, 1, 4, 2)})


def test_a_divisor_before_a_floor_is_a_row():
    """Old XNNPACK on ARM would multiply by the reciprocal of a lone number."""
    graph = "(float[n,5] x) => (y) { q = Div(x, width) y = Floor(q) }"
    x = np.arange(40, dtype=np.float32).reshape(8, 5) * 41
    file = convert_and_compare(graph, inputs={"x": x}, width=np.float32(41))
    divisor = file.operators[file.opcodes.index("DIV")]["inputs"][1]
    assert list(file.tensors[divisor]["shape"]) == [1, 5]


@pytest.mark.parametrize("shape", [(40,), (1, 2000), (40, 1), ("n", "m")])
@pytest.mark.parametrize("divisor", ["width = Identity(fixed)", "width = Cast<to=1>(count)"])
def test_a_divisor_before_a_floor_is_never_lone(shape, divisor):
    graph = f"""(float[{",".join(map(str, shape))}] x, int32 count) => (y) {{
        {divisor} q = Div(x, width) y = Floor(q) }}"""
    sizes = [8 if isinstance(size, str) else size for size in shape]
    inputs = {"x": np.arange(np.prod(sizes)).reshape(sizes) * 41, "count": 41}
    file = convert_and_compare(graph, inputs=inputs, fixed=np.float32(41))
    tensor = file.tensors[file.operators[file.opcodes.index("DIV")]["inputs"][1]]
    assert max(tensor["shape"]) > 1 or -1 in tensor["shape_signature"]
    assert len(file.data) < 4000
