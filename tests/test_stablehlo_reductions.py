"""Products, reductions, convolutions and windows, against JAX."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tflconv
from tests.jax_support import export_and_compare
from tests.support import assert_file_gives

RANDOM = np.random.default_rng(0)


def drawn(dtype, *shape):
    """Whole numbers, so that there are ties, and sums are exact."""
    return RANDOM.integers(-4, 5, shape).astype(dtype)


floats = partial(drawn, np.float32)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [("float32", None), ("int8", "int32"), ("uint8", None), ("bool", None), ("float16", "float32")],
)
def test_product(dtype, result):
    numbers = ((3, 0), (1, 3)), ((1,), (2,))
    function = partial(lax.dot_general, dimension_numbers=numbers, preferred_element_type=result)
    export_and_compare(function, [drawn(dtype, 2, 3, 4, 5), drawn(dtype, 6, 5, 3, 2)])


def test_complex_product_and_sum():
    def function(a, b):
        y = (lax.complex(a, b) @ lax.complex(b, a).T).sum(0)
        return y.real, y.imag

    export_and_compare(function, [floats(3, 4), floats(3, 4)])


@pytest.mark.parametrize("shapes", [(), ("a, b",)])
@pytest.mark.parametrize("function", [jnp.argmax, jnp.argmin])
def test_position_of_the_extreme_is_the_first_and_prefers_nan(function, shapes):
    x = np.float32([[1, 3, 3, 1], [np.inf, -np.inf, np.nan, np.nan], [-np.inf] * 4])
    file = export_and_compare(partial(function, axis=1), [x], shapes=shapes)
    assert "WHILE" not in file.opcodes and "ARG_MAX" in file.opcodes


def last_best(a, b):
    wins = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] > b[1]))
    return jnp.where(wins, a[0], b[0]), jnp.where(wins, a[1], b[1])


REDUCTIONS = {
    "initial value": lambda x: lax.reduce(x, 3, lax.max, (0,)),
    "xor": lambda x: lax.reduce(x, 0, lax.bitwise_xor, (0, 1)),
    "parity": lambda x: lax.reduce(x > 0, False, lax.bitwise_xor, (1,)),
    "any body": lambda x: lax.reduce(x, 0, lambda a, b: a + b + a * b, (1,)),
    "last of a tie": lambda x: lax.reduce(
        (x, lax.broadcasted_iota(np.int32, x.shape, 1)), (-9, 0), last_best, (1,)
    ),
    "running maximum": lambda x: lax.cummax(x, 1, reverse=True),
    "running sum": lambda x: lax.cumsum(x, 1),
    "running log-sum-exp": lambda x: lax.cumlogsumexp(x.astype(np.float32), 1),
}


@pytest.mark.parametrize("shapes", [(), ("a, b",)])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction(name, shapes):
    runs = [[drawn(np.int32, 5, 9)], [drawn(np.int32, 2, 1)]]
    export_and_compare(REDUCTIONS[name], *runs[: 1 + len(shapes)], shapes=shapes)


CONVOLUTIONS = {
    "groups": ((4, 2), {"feature_group_count": 2, "rhs_dilation": (2, 1)}),
    "batch groups": ((4, 4), {"batch_group_count": 2}),
    "transposed": ((3, 4), {"lhs_dilation": (2, 3), "padding": [(2, 1), (0, 4)]}),
    "spread and strided": ((3, 4), {"lhs_dilation": (2, 1), "window_strides": (3, 2)}),
    "cut": ((3, 4), {"padding": [(-1, 2), (1, -2)]}),
}


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [("float32", ()), ("int32", ()), ("int8", ()), ("float32", ("2*b, 4, h+6, w+6", None))],
)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, dtype, shapes):
    channels, options = CONVOLUTIONS[name]
    function = partial(
        lax.conv_general_dilated,
        dimension_numbers=("NCHW", "OIHW", "WNHC"),
        preferred_element_type="int32" if dtype == "int8" else None,
        **{"window_strides": (1, 1), "padding": [(1, 1), (0, 1)], **options},
    )
    arrays = [drawn(dtype, 2, 4, 7, 8), drawn(dtype, *channels, 3, 2)]
    export_and_compare(function, arrays, shapes=shapes)


WINDOWS = {
    "image": ((1, 3, 2, 1), (1, 2, 1, 1), "SAME"),
    "planes": ((1, 1, 2, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (2, 0), (1, 1)]),
    "every axis": ((2, 2, 2, 2), (1, 2, 1, 2), "SAME", (1, 2, 1, 1), (1, 1, 2, 1)),
    "whole axis": ((1, 5, 2, 1), (1, 1, 1, 1), "VALID"),
}
POOLS = {"sum": (0, lax.add), "least": (2, lax.min), "most": (-2, lax.max), "product": (1, lax.mul)}


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("pool", POOLS)
@pytest.mark.parametrize("window", WINDOWS)
def test_window(window, pool, dtype):
    initial, body = POOLS[pool]
    initial = np.array(initial, dtype)
    export_and_compare(
        lambda x: lax.reduce_window(x, initial, body, *WINDOWS[window]), [drawn(dtype, 2, 5, 6, 3)]
    )


@pytest.mark.parametrize(("initial", "body"), [(0.0, lax.add), (-np.inf, lax.max)])
def test_window_over_open_sizes(initial, body):
    export_and_compare(
        lambda x: lax.reduce_window(x, initial, body, *WINDOWS["image"]),
        [floats(2, 5, 6, 3)],
        [floats(1, 8, 3, 3)],
        shapes=["b, h, w, 3"],
    )


def test_sums_of_whole_numbers_stay_whole():
    def has_seven(x):
        return lax.reduce_window(x, 0.0, lax.add, (7, 7), (1, 1), "SAME") == 7

    export_and_compare(has_seven, [floats(40, 40)])


@pytest.mark.parametrize(("width", "shapes"), [(3, ()), (6, ()), (2, ("b, 7, 8",))])
def test_gradient_of_a_max_pool(width, shapes):
    def pooled(x):
        y = lax.reduce_window(x, -np.inf, lax.max, (1, width, width), (1, 2, 1), "SAME")
        return (y * y).sum()

    export_and_compare(jax.grad(pooled), [floats(2, 7, 8)], shapes=shapes)


def test_batch_norms():
    image, vector = "tensor<2x3x4xf32>", "tensor<3xf32>"
    options = "{epsilon = 0.01 : f32, feature_index = 1 : i64}"
    text = f"""
    func.func @main(%x: {image}, %s: {vector}, %g: {image}) -> ({image}, {image}, {vector}) {{
      %y:3 = "stablehlo.batch_norm_training"(%x, %s, %s) {options}
        : ({image}, {vector}, {vector}) -> ({image}, {vector}, {vector})
      %d:3 = "stablehlo.batch_norm_grad"(%x, %s, %y#1, %y#2, %g) {options}
        : ({image}, {vector}, {vector}, {vector}, {image}) -> ({image}, {vector}, {vector})
      return %y#0, %d#0, %d#1 : {image}, {image}, {vector}
    }}"""
    x, scale, gradient = floats(2, 3, 4), floats(3), floats(2, 3, 4)

    def normalized(x, s):
        return jax.nn.standardize(x, (0, 2), epsilon=0.01) * s[:, None] + scale[:, None]

    y, back = jax.vjp(normalized, x, scale)
    wanted = [np.asarray(each) for each in (y, *back(gradient))]
    feed = {"arg0": x, "arg1": scale, "arg2": gradient}
    assert_file_gives(bytes(tflconv.convert(text.encode())), [(feed, wanted)], 1e-5)
