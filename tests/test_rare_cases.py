"""Faults that random cases have found, each in its smallest form. Their judge runs these too."""

import numpy as np
import pytest

import tflconv
from tests.random_cases.case import Case
from tests.random_cases.judge import PASS, judge
from tests.random_cases.options import require_old_runtimes
from tests.support import drawn_inputs, normal, onnx_model

LITERT_1_2, LITERT_1_4 = "ai-edge-litert==1.2.0", "ai-edge-litert==1.4.0"


def assert_passes(graph, *runs, options=None, runtime=None, **weights):
    """A run has sizes by the name of a dimension, and arrays by the name of an input."""
    if runtime:
        require_old_runtimes()
    model = onnx_model(graph, **weights)
    feeds = [drawn_inputs(model, run, run) for run in runs or [{}]]
    assert judge(Case(model, feeds, options or {}, runtime)) == (PASS, "")


def test_branches_give_constants_in_every_call():
    graph = """(bool c) => (y) {
        y = If(c)<then_branch=a () => (r) { r = Identity(k) },
                  else_branch=b () => (r) { r = Neg(k) }> }"""
    assert_passes(graph, *({"c": c} for c in (1, 1, 0, 0, 1)), k=normal(5))


def test_a_step_gives_a_constant_in_every_call():
    graph = """(int64 n, float[5] x) => (y) { y = Loop(n, , x)<
        body=b (int64 i, bool c, float[5] p) => (d, r) { d = Identity(c) r = Identity(k) }> }"""
    assert_passes(graph, *({"n": n} for n in (1, 2, 0, 3)), k=normal(5))


def test_prelu_of_a_tensor_that_is_smaller_than_its_slopes():
    graph = "(float[1,4] x) => (y) { wide = Expand(x, to) y = PRelu(wide, slopes) }"
    assert_passes(graph, to=[3, 4], slopes=normal(3, 1))


@pytest.mark.parametrize("target", ["gpu", "ethos-u55"])
def test_a_scatter_whose_stored_indices_are_sorted(target):
    graph = '(float[5,5] x, float[2,5] new) => (y) { y = ScatterND<reduction="mul">(x, at, new) }'
    assert_passes(graph, options={"target": target}, at=[[2], [1]])


def test_attention_over_a_multiple_of_no_tokens():
    graph = """(float[2,T,4] x) => (y) { twice = Concat<axis=1>(x, x)
        turned = Transpose<perm=[0,2,1]>(twice) scores = MatMul(twice, turned)
        shares = Softmax(scores) y = MatMul(shares, twice) }"""
    assert_passes(graph, {"T": 3}, {"T": 0}, {"T": 1})


def test_an_empty_output_for_a_gpu_on_an_old_runtime():
    graph = "(bool[5,5,1,0] x) => (y) { y = Transpose<perm=[3,0,1,2]>(x) }"
    assert_passes(graph, options={"target": "gpu"}, runtime=LITERT_1_4)


def test_a_pool_over_open_channels_on_an_old_runtime():
    graph = "(float[1,C,4,6] x) => (y) { y = MaxPool<kernel_shape=[1,3]>(x) }"
    assert_passes(graph, {"C": 1}, {"C": 2}, runtime=LITERT_1_2)


def test_an_output_of_nan_cannot_be_integers():
    model, samples = onnx_model("(float[4] x) => (y) { y = Sqrt(x) }"), [{"x": -np.ones(4, "f")}]
    with pytest.raises(tflconv.ConversionError, match="NaN or infinite on some samples"):
        tflconv.convert(model, quantize="int8", calibration=samples, io_type="uint8")


@pytest.mark.parametrize("shape", ["[2,3]", ""])
def test_a_state_that_is_only_squared(shape):
    graph = f"""(float{shape} x, float{shape} a) => (y, z) {{
        s = Mul(x, x) y = Add(s, a) z = Neg(y) }}"""
    assert_passes(graph, {}, {}, options={"state": {"x": "y"}})


@pytest.mark.parametrize("op", ["ReduceProd", "ReduceSum", "ReduceMax"])
def test_a_reduction_of_sizes_that_outgrows_eight_elements(op):
    graph = f"""(float[N] x) => (y) {{ n = Shape(x) small = Cast<to=6>(n)
        counts = Concat<axis=0>(n, two) column = Unsqueeze(small, one) rows = Tile(column, counts)
        y = {op}<keepdims=0>(rows, one) }}"""
    assert_passes(graph, {"N": 7}, {"N": 9}, {"N": 3}, runtime=LITERT_1_4, one=[1], two=[2])


def test_a_ragged_sequence_that_grows():
    graph = """(float[3,A,B] x) => (y) { parts = SplitToSequence<axis=2>(x, one)
        more = SequenceInsert(parts, x, zero) y = SequenceAt(more, one) }"""
    assert_passes(graph, {"A": 3, "B": 7}, {"A": 2, "B": 9}, one=1, zero=0)


def test_a_scatter_into_no_rows_on_an_old_runtime():
    graph = "(float[N] x) => (counts) { y, first, inverse, counts = Unique(x) }"
    assert_passes(graph, {"N": 3}, {"N": 0}, {"N": 1}, runtime=LITERT_1_4)


@pytest.mark.parametrize("layer", ["Conv", "MaxPool", "AveragePool"])
def test_a_padded_window_with_gaps_on_an_old_runtime(layer):
    window = "kernel_shape=[3,1], pads=[1,0,1,0], strides=[1,2]"
    weights = {"w": normal(2, 2, 3, 1)} if layer == "Conv" else {}
    graph = f"(float[1,2,6,4] x) => (y) {{ y = {layer}<{window}>({', '.join(['x', *weights])}) }}"
    assert_passes(graph, runtime=LITERT_1_2, **weights)


@pytest.mark.parametrize("dtype", ["uint8", "bool", "int16"])
def test_a_reversal_of_empty_rows_in_a_dtype_that_cannot_be_padded(dtype):
    graph = f"""({dtype}[2,N] x, float[1] a) => (y, b) {{
        y = Slice(x, back, far, zero, back) b = Neg(a) }}"""
    assert_passes(graph, {"N": 2}, {"N": 0}, back=[-1], far=[-99], zero=[0])


@pytest.mark.parametrize("op", ["Tanh", "Sqrt", "LeakyRelu", "HardSwish"])
def test_a_function_of_seven_axes_on_an_old_runtime(op):
    graph = f"(float[3,2,1,1,4,1,2] x) => (y) {{ a = Abs(x) y = {op}(a) }}"
    assert_passes(graph, runtime=LITERT_1_2)


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_bitwise_and_of_nothing_on_an_old_runtime(dtype):
    graph = f"""({dtype}[2,N] a, {dtype}[2,N] b, float[1] x) => (y, z) {{
        y = BitwiseAnd(a, b) z = Neg(x) }}"""
    assert_passes(graph, {"N": 2}, {"N": 0}, runtime=LITERT_1_4)


@pytest.mark.parametrize("runtime", [None, LITERT_1_2])
@pytest.mark.parametrize("widening", ["DequantizeLinear(codes, step)", "Cast<to=1>(halves)"])
def test_an_output_that_is_only_widened_weights(widening, runtime):
    graph = f"(float[2,3] x) => (y, w) {{ y = Relu(x) w = {widening} }}"
    codes, halves = np.int8(normal(40, 40) * 30), np.float16(normal(40, 40))
    assert_passes(graph, runtime=runtime, codes=codes, step=np.float32(0.5), halves=halves)


def test_a_sum_of_nothing_on_an_old_runtime():
    graph = "(float[1,N,3] x) => (y) { y = ReduceSum(x, one) }"
    assert_passes(graph, {"N": 4}, {"N": 0}, runtime=LITERT_1_4, one=[1])


def test_a_reversal_of_an_empty_slice_of_an_image():
    graph = """(float[1,C,H,H] x) => (y) { p = AveragePool<kernel_shape=[2,2]>(x)
        y = Slice(p, starts, ends, axes, steps) }"""
    bounds = {"starts": [-1, 2], "ends": [1, 0], "axes": [2, 1], "steps": [1, -1]}
    assert_passes(graph, {"C": 3, "H": 5}, {"C": 1, "H": 2}, **bounds)


def test_a_constant_output_beside_an_open_input_on_an_old_runtime():
    graph = "(float[N] x) => (y) { y = Identity(k) }"
    assert_passes(graph, {"N": 1}, {"N": 2}, runtime=LITERT_1_2, k=normal(3))


def test_an_integer_layer_whose_data_is_constant():
    """A pool that leaves out its padding divides by a pool of ones."""
    graph = "(float[N,6,1] x) => (y) { y = AveragePool<kernel_shape=[3], pads=[1,2]>(x) }"
    assert_passes(graph, {"N": 7}, {"N": 1}, options={"quantize": "int8", "calibration": True})


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
def test_a_box_that_does_not_suppress_itself_is_kept_once(threshold):
    graph = """(float[1,N,4] boxes, float[1,1,N] scores) => (y) {
        y = NonMaxSuppression(boxes, scores, most, threshold) }"""
    boxes = [[[0, 0, 0, 0], [0, 0, 2, 2], [1, 1, 1, 3], [0, 0, 2, 2], [0, 0, 0, 0], [5, 5, 4, 4]]]
    run = {"N": 6, "boxes": boxes, "scores": [[[6, 5, 4, 3, 2, 1]]]}
    assert_passes(graph, run, runtime=LITERT_1_4, most=[9], threshold=np.float32([threshold]))


def test_a_maximum_of_six_axes_over_an_open_one_on_an_old_runtime():
    graph = "(float[2,N,3,2,2,2] x) => (y) { y = ReduceMax(x, axes) }"
    assert_passes(graph, {"N": 3}, {"N": 0}, runtime=LITERT_1_2, axes=[1, 2])


def test_a_scan_of_open_length_on_an_old_runtime():
    graph = """(float s, float[N] x) => (y, z) { y, z = Scan(s, x)<num_scan_inputs=1,
        body=b (float sum, float next) => (a, c) { a = Add(sum, next) c = Identity(a) }> }"""
    assert_passes(graph, {"N": 7}, {"N": 1}, {"N": 3}, runtime=LITERT_1_2)


def test_no_images_beside_an_output_that_is_always_empty():
    graph = "(float[N,2,4,3,W] x, float[0,3] e) => (y, z) { y = Conv(x, w) z = Neg(e) }"
    assert_passes(graph, {"N": 0, "W": 5}, {"N": 2, "W": 4}, w=normal(4, 2, 3, 3, 3))


def test_an_unchanged_state_that_is_read_only_as_both_operands():
    graph = """(float[5,3] x, float[3,2] m) => (y, same) {
        twice = Add(x, x) half = Mul(twice, factor) y = MatMul(half, m) same = Identity(x) }"""
    assert_passes(graph, options={"state": {"x": "same"}}, factor=np.float32(0.5))


def test_a_shared_tensor_of_rank_six():
    assert_passes("(double[1,6,1,1,1,4] x) => (y) { y = Softmax<axis=2>(x) }", runtime=LITERT_1_4)


def test_the_magnitude_of_the_least_integer():
    graph = "(int32[2] x) => (y) { y = Abs(x) }"
    assert_passes(graph, {"x": [-(2**31), -3]}, runtime="tflite-runtime==2.14.0")


def test_a_shift_after_filters_of_open_number():
    graph = "(float[1,3,5,5] x, float[M,3,3,3] w) => (y) { c = Conv(x, w) y = Add(c, half) }"
    assert_passes(graph, {"M": 2}, {"M": 5}, half=np.float32([0.5]))


def test_a_signal_that_is_real_or_complex_by_its_size():
    assert_passes("(float[1,10,P] x) => (y) { y = DFT(x) }", {"P": 2}, {"P": 1})


def test_a_shared_tensor_of_uint64():
    graph = """(uint64[3,4,5] x) => (z, y) {
        z = Div(x, divisors) column = Unsqueeze(z, last) p = MatMul(column, one)
        y = Add(p, one) }"""
    divisors, one = np.arange(1, 61, dtype=np.uint64).reshape(3, 4, 5), np.uint64([[1]])
    assert_passes(graph, divisors=divisors, last=[3], one=one)


@pytest.mark.parametrize("zero", [np.uint8(0), np.int8(3)])
@pytest.mark.parametrize(
    "real", ["real = Identity(x)", "p = MatMul(small, m) real = Where(hidden, least, p)"]
)
def test_quantization_saturates_far_off_its_grid(real, zero):
    graph = f"""(float[2,2] x, float[2,2] small, bool[2,2] hidden) => (y) {{ {real}
        q = QuantizeLinear(real, step, zero) d = DequantizeLinear(q, step, zero)
        y = Transpose(d) }}"""
    weights = {"m": np.eye(2, dtype=np.float32), "least": np.finfo(np.float32).min}
    run = {"x": [[-6e8, 6e8], [np.inf, -3e38]], "hidden": [[0, 1], [1, 0]], "small": np.eye(2)}
    assert_passes(graph, run, step=np.float32(0.05), zero=zero, **weights)


def test_attention_on_nothing_whose_output_is_a_slice():
    graph = """(float[2,N,4] x) => (y) { t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t)
        p = Softmax(s) m = MatMul(p, x) y = Slice(m, start, end, axis, step) }"""
    assert_passes(graph, {"N": 3}, {"N": 0}, {"N": 2}, start=[-2], end=[3], axis=[1], step=[2])


def test_quantization_above_the_rank_of_its_clamp():
    graph = """(int32[2,2,1,3,2,2] x) => (y) {
        real = Cast<to=1>(x) q = QuantizeLinear(real, step, zero)
        y = DequantizeLinear(q, step, zero) }"""
    run = {"x": np.arange(-24, 24).reshape(2, 2, 1, 3, 2, 2) ** 5 * 200}
    assert_passes(graph, run, runtime=LITERT_1_4, step=np.float32(0.125), zero=np.uint8(3))


def test_a_dilated_window_that_holds_only_padding():
    assert_passes(
        """(float[1,2,1,3] x) => (y) {
        y = AveragePool<dilations=[2,1], kernel_shape=[2,1], pads=[1,0,1,0]>(x) }""",
        opset=19,
    )


@pytest.mark.parametrize(("op", "filters"), [("Conv", "M,1"), ("ConvTranspose", "2,M")])
def test_an_open_number_of_filters_for_each_channel(op, filters):
    graph = f"(float[3,2,4,4] x, float[{filters},3,3] w) => (y) {{ y = {op}<group=2>(x, w) }}"
    assert_passes(graph, {"M": 2}, {"M": 6}, runtime=LITERT_1_2)


def test_a_softmax_of_rank_five_in_sixteen_bits():
    options = {"quantize": "int16x8", "calibration": True, "io_type": "int16"}
    assert_passes(
        "(float[2,2,3,2,5] x) => (y) { y = Softmax(x) }", options=options, runtime=LITERT_1_2
    )


@pytest.mark.parametrize("zeros", ["z = Mul(x, zero)", "z = Div(zero, x)"])
@pytest.mark.parametrize("shape", ["4,3", "N,M", "4,1"])
def test_a_maximum_with_a_multiple_of_zero_keeps_its_shape(zeros, shape):
    graph = f"(float[{shape}] x, float[1,1] level) => (y) {{ {zeros} y = Max(level, z) }}"
    assert_passes(graph, {"N": 4, "M": 3}, zero=np.float32(0))


def test_a_clamp_above_the_rank_of_its_kernels():
    graph = "(float[5,4,1,1,2,1] x) => (y) { s = HardSigmoid(x) y = Mul(x, s) }"
    assert_passes(graph, runtime=LITERT_1_2)


def test_a_product_of_a_batch_and_a_length_of_which_one_is_zero():
    graph = """(float[N,M,4] x) => (y) {
        t = Transpose<perm=[0,2,1]>(x) gram = MatMul(x, t) y = Flatten<axis=2>(gram) }"""
    assert_passes(graph, {"N": 7, "M": 0}, {"N": 0, "M": 2}, {"N": 2, "M": 3})


def test_upsampling_a_fixed_batch_of_nothing():
    graph = "(float[0,4,5,5] x) => (y) { y = ConvTranspose<group=4, strides=[2,2]>(x, w) }"
    assert_passes(graph, w=normal(4, 2, 3, 3))


def test_the_transform_of_no_samples():
    assert_passes("(float[1,N,1] x) => (y) { y = DFT<inverse=1>(x) }", {"N": 3}, {"N": 0})


def test_a_pivot_among_nans():
    x = normal(2, 9, 9)
    x[0, :, 1] = np.nan
    graph = "(float[2,9,9] x) => (y) { y = com.microsoft.Inverse(x) }"
    assert_passes(graph, {"x": x}, runtime=LITERT_1_4)


def test_a_state_that_is_joined_to_itself():
    graph = """(float[50,6] x, float[50,18] gain) => (y, same) {
        thrice = Concat<axis=1>(x, x, x) s = Sin(thrice) y = Mul(s, gain) same = Identity(x) }"""
    assert_passes(graph, options={"state": {"x": "same"}})


def test_a_convolution_on_channels_that_the_data_decide():
    graph = """(float[2,16,5,5] x, int64[1] start) => (y) {
        last = Slice(x, start, end, axis) y = Conv(last, w) }"""
    assert_passes(graph, {"start": [13]}, end=[99], axis=[1], w=normal(4, 3, 3, 3))
