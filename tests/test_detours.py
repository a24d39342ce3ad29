"""Forms that keep ops off slow kernels give the same values, at sizes where they are chosen."""

import numpy as np
import pytest

import tflconv
from tests.support import (
    File,
    assert_close,
    assert_file_gives,
    convert_and_compare,
    normal,
    onnx_model,
    run_onnx,
)

SPECIALS = [np.nan, np.inf, -np.inf]


def with_specials(*shape):
    x = normal(*shape)
    x.flat[[0, x.size // 2, -1] if x.size else []] = SPECIALS if x.size else []
    return x


@pytest.mark.parametrize(
    ("shape", "weights", "attributes"),
    [
        ("N,8,H,5", (8, 1, 8, 8), "group=8, strides=[4,4], pads=[2,2,2,2]"),
        ("N,8,H,5", (8, 1, 3, 4), "group=8, strides=[2,2], pads=[1,0,0,3], output_padding=[1,0]"),
        ("N,4,H,5", (4, 3, 3, 1), "group=2, strides=[2,3], dilations=[2,1], pads=[3,0,0,0]"),
        ("N,4,H,5", (4, 3, 3, 3), "dilations=[3,2], pads=[1,5,0,0]"),
        ("N,6,H", (6, 2, 7), "group=3, strides=[3], pads=[5,1]"),
        ("N,2,H,3,4", (2, 3, 4, 2, 3), "strides=[2,1,3], pads=[1,0,1,1,0,0]"),
    ],
)
def test_transposed_convolution_by_phases(shape, weights, attributes):
    file = convert_and_compare(
        f"(float[{shape}] x) => (y) {{ y = ConvTranspose<{attributes}>(x, w) }}",
        sizes={"N": [2, 1], "H": [4, 1]},
        w=normal(*weights),
    )
    assert "TRANSPOSE_CONV" not in file.opcodes


@pytest.mark.parametrize(
    ("shape", "weights", "attributes", "pieces"),
    [
        ("N,8,H,9", (8, 1, 7, 7), "pads=[3,3,3,3]", 3),
        ("N,8,H,19", (8, 1, 6, 9), "pads=[5,0,5,1], strides=[2,3], dilations=[2,1]", 3),
        ("N,8,H", (8, 1, 31), "pads=[30,0]", 2),
        ("N,8,H,9", (24, 1, 3, 3), "pads=[1,1,1,1]", 3),
    ],
)
def test_depthwise_convolution_in_pieces(shape, weights, attributes, pieces):
    file = convert_and_compare(
        f"(float[{shape}] x) => (y) {{ y = Conv<group=8, {attributes}>(x, w, b) }}",
        sizes={"N": [2, 1], "H": [12, 1]},
        w=normal(*weights),
        b=normal(weights[0]),
    )
    assert file.opcodes.count("DEPTHWISE_CONV_2D") == pieces


@pytest.mark.parametrize("name", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("window", ["pads=[2,1,2,1]", "pads=[2,2,3,0], strides=[2,3]"])
def test_pool_of_few_channels(name, window):
    file = convert_and_compare(
        f"(float[N,2,H,11] x) => (y) {{ y = {name}<kernel_shape=[5,3], {window}>(x) }}",
        sizes={"N": [2, 1], "H": [9, 1]},
    )
    assert sum("POOL" in code for code in file.opcodes) >= 2


@pytest.mark.parametrize(
    ("node", "operand", "avoided"),
    [
        ('Pad<mode="reflect">(x, given)', [0, 1, 3, 0, 0, 2], "MIRROR_PAD"),
        ('Pad<mode="edge">(x, given)', [0, 1, 3, 0, 0, 2], "MIRROR_PAD"),
        ("Gather<axis=2>(x, given)", [[4, 0, 0], [1, 3, 2]], "GATHER_ND"),
    ],
)
def test_moves_keep_special_values(node, operand, avoided):
    file = convert_and_compare(
        f"(float[N,H,5] x) => (y) {{ y = {node} }}",
        inputs=[{"x": with_specials(n, 3, 5)} for n in (4, 1, 0)],
        given=np.array(operand),
    )
    assert avoided not in file.opcodes


@pytest.mark.parametrize("shape", [[1, 3, 96], [1, 3, 37], [1, 1, 2]])
def test_broadcast_by_tiling(shape):
    file = convert_and_compare(
        "(float[N,1,1] x) => (y) { y = Expand(x, shape) }",
        inputs=[{"x": with_specials(n, 1, 1)} for n in (4, 1, 0)],
        shape=np.array(shape),
    )
    assert "BROADCAST_TO" not in file.opcodes


@pytest.mark.parametrize("name", ["And", "Or"])
def test_outer_logic(name):
    file = convert_and_compare(f"(bool[99,1] a, bool[1,99] b) => (y) {{ y = {name}(a, b) }}")
    assert f"LOGICAL_{name.upper()}" not in file.opcodes


def test_arctangent_is_as_exact_as_the_kernel():
    sizes = np.geomspace(1e-30, 3e38, 3000)
    x = np.concatenate([sizes, -sizes, np.linspace(-4, 4, 999), SPECIALS]).astype(np.float32)
    graph = "(float[N] x, float[N] z) => (y) { a = Atan(x) r = Div(a, z) y = Sub(r, one) }"
    exact = np.where(x == 0, 1, np.arctan(x))
    file = convert_and_compare(graph, inputs={"x": x, "z": exact}, one=np.float32(1))
    assert "ATAN2" not in file.opcodes


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_of_many_lines(mode):
    convert_and_compare(
        f'(float[N,3,10,11] x) => (y) {{ y = Resize<mode="{mode}">(x, "", scales) }}',
        sizes={"N": [2, 1]},
        scales=np.array([1, 1, 0.7, 1.3], np.float32),
    )


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
@pytest.mark.parametrize("width", [1201, 1280])
def test_sparse_scatter_only_moves_the_rest(reduction, width):
    def run(rows, count):
        places = np.random.default_rng(count).integers(1, 60, (count, 2)) % [max(rows, 1), width]
        places[:, 1] += 1
        return {"x": with_specials(rows, width), "i": places, "u": normal(count)}

    file = convert_and_compare(
        f"""(float[N,{width}] x, int64[K,2] i, float[K] u) => (y) {{
            y = ScatterND<reduction="{reduction}">(x, i, u) }}""",
        inputs=[run(3, 9), run(1, 1), run(2, 0), run(2, 400), run(0, 0)],
    )
    assert "CUMSUM" in file.opcodes


@pytest.mark.parametrize("shape", ["2,3,40,40", "N,3,H,40"])
def test_unpooling_keeps_the_last_of_a_repeated_index(shape):
    def run(batch, height, choices):
        x = with_specials(batch, 3, height, 40)
        places = np.random.default_rng(0).permutation(4 * x.size)[: x.size] % choices
        return {"x": x, "i": places.reshape(x.shape)}

    runs = [run(2, 40, 10**6), run(2, 40, 999), run(2, 40, 38_000), run(2, 40, 10**6)]
    file = convert_and_compare(
        f"""(float[{shape}] x, int64[{shape}] i) => (y) {{
            y = MaxUnpool<kernel_shape=[2,2], strides=[2,2]>(x, i) }}""",
        inputs=[*runs, run(0, 2, 9), run(1, 2, 9), run(0, 1, 9), run(1, 3, 10**6)]
        if "N" in shape
        else runs,
    )
    assert "IF" in file.opcodes
    assert len(file.data) < 10_000


@pytest.mark.parametrize("divisors", ["99,99", "99", ""])
def test_wide_quotients_at_the_edge_of_int32(divisors):
    def run(dividend, divisor):
        a, b = (normal(99, 99) * 1e6).astype(np.int64), np.arange(99 * 99).reshape(99, 99) * 2 - 51
        a[0, 0], b[0, 0] = dividend, divisor
        return {"a": a, "b": {"99,99": b, "99": b[0], "": b[0, 0]}[divisors]}

    edges = [(2**31 - 1, -1), (-(2**31), -1), (2**31, 3), (7, 2**32 + 1), (-(2**63), 7), (-7, 2)]
    file = convert_and_compare(
        f"(int64[99,99] a, int64[{divisors}] b) => (y) {{ y = Div(a, b) }}".replace("[]", ""),
        inputs=[run(*edge) for edge in edges],
    )
    assert "IF" in file.opcodes


@pytest.mark.parametrize(("batch", "lengths"), [("2", [2]), ("N", [2, 0, 1])])
def test_columns_and_factors_of_short_rows(batch, lengths):
    file = convert_and_compare(
        f"""(float[{batch},9000,3] x) => (y) <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
            column = Slice(x, one, two, two) other = Neg(x) square = Mul(column, column)
            a = Mul(column, x) b = Mul(other, square) y = Add(a, b) }}""",
        inputs=[{"x": normal(n, 9000, 3)} for n in lengths],
    )
    assert "TRANSPOSE" in file.opcodes


def test_a_grid_point_that_is_not_a_number_spoils_only_its_pixel():
    model = onnx_model(
        """(float[1,2,4,5] x, float[1,3,3,2] points) => (y) {
            grid = MatMul(points, turn) y = GridSample(x, grid) }""",
        turn=normal(2, 2),
    )
    feeds = {"x": normal(1, 2, 4, 5), "points": normal(1, 3, 3, 2)}
    [wanted] = run_onnx(model, feeds)
    feeds["points"][0, 0, 0] = np.nan

    def judge(got, want, _):
        assert_close(got[:, :, 1:], want[:, :, 1:])

    assert_file_gives(bytes(tflconv.convert(model)), [(feeds, [wanted])], judge=judge)


@pytest.mark.parametrize("name", ["Max", "Min"])
def test_the_guard_of_an_extreme_reads_its_input_once(name):
    x = normal(5, 70) * np.array([[1], [1e-30], [1e30], [1], [1]], np.float32)
    x[3, 3], x[4, 8:10] = np.nan, (np.inf, -np.inf)
    model = onnx_model(f"(float[5,70] x) => (y) {{ y = Reduce{name}(x, axes) }}", axes=[1])
    file, wanted = File(bytes(tflconv.convert(model))), getattr(x, name.lower())(1, keepdims=True)
    cases = [({"x": x}, [wanted])]
    assert_file_gives(file.data, cases, judge=lambda a, b, _: np.testing.assert_array_equal(a, b))
    assert file.opcodes[1:] == ["MUL", "SUM", "MAXIMUM", "MINIMUM"]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_integer_products_on_both_sides_of_what_floats_hold(dtype, is_stored):
    a, b = (normal(*shape).clip(-1, 1).astype(dtype) * 255 for shape in [(2, 9, 128), (128, 90)])
    a[0, 0], b[:, 0] = 255, 255
    inputs = f"{dtype}[2,9,128] a" + ("" if is_stored else f", {dtype}[128,90] b")
    file = convert_and_compare(
        f"({inputs}) => (y) {{ y = MatMul(a, b) }}",
        inputs=[{"a": x, "b": b} for x in (a, a * 3 + (normal(2, 9, 128) > 0), a * 257 + 1, a * 0)],
        **{"b": b} if is_stored else {},
    )
    assert "BATCH_MATMUL" in file.opcodes
    assert len(file.data) < b.nbytes + 9000
