"""Gathers, scatters, sorts and random bits, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import tflconv
from tests.jax_support import export_and_compare, exported
from tests.support import assert_file_gives, normal

WILD = np.array([3, -1, 0, 9, 3, -20, 4], np.int32)
SPECIAL = np.array([[1, np.nan, -0.0, 0, -np.inf, 1, -0.0, np.inf, -np.nan, -2]] * 2, np.float32)
SPECIAL[1] = SPECIAL[1, ::-1]


def test_an_embedding_is_one_clamped_gather():
    file = export_and_compare(
        lambda x, i: jnp.take(x, i, axis=1, mode="clip"), [normal(2, 5, 3), WILD]
    )
    assert sorted(set(file.opcodes) - {"RESHAPE"}) == ["GATHER", "MAXIMUM", "MINIMUM"]
    assert file.opcodes.count("GATHER") == 1


def test_gathers_at_open_sizes():
    def gathers(x, i):
        windows = jax.vmap(lambda start: lax.dynamic_slice(x, (start, 1, -start), (2, 2, 2)))(i)
        along = jnp.take_along_axis(x, jnp.argsort(x, 1), 1)
        return x[i], x[i, :, i], x.at[:, i].get(mode="fill", fill_value=7), windows, along

    runs = [normal(5, 4, 3), WILD], [normal(2, 6, 3), WILD[:1]]
    export_and_compare(gathers, *runs, shapes=["a + 1, b + 2, 3", "n"])


@pytest.mark.parametrize("dtype", ["float32", "int32", "uint8", "uint32", "float16"])
def test_scatters_drop_what_is_outside_and_combine_duplicates(dtype):
    def scatters(x, i, y):
        at = x.at[:, i]
        return at.set(y), at.add(y), at.multiply(y), at.min(y), at.max(y), at.subtract(y)

    x, y = (abs(normal(2, n) * 5).astype(dtype) for n in (5, 7))
    file = export_and_compare(scatters, [x, WILD, y])
    assert file.opcodes.count("WHILE") == (dtype == "uint32")  # no kernel multiplies these


def test_extremes_keep_nan_and_infinity():
    x = np.array([np.nan, -np.inf, np.inf, 1, 2], np.float32)
    y = np.array([np.nan, -np.inf, 5, np.nan, 0, 0, np.inf], np.float32)
    export_and_compare(lambda x, i, y: (x.at[i].max(y), x.at[i].min(y)), [x, WILD, y])


def test_scatters_at_open_sizes():
    def scatters(x, i, y):
        rows = jax.vmap(lambda row, j: row.at[j].add(1.0))(y, i)
        sums = jax.ops.segment_sum(y, i, 4)
        return x.at[i].set(y), x.at[i, 1:].max(y[:, :2]), x.at[i].apply(jnp.sin), rows, sums

    runs = [normal(5, 3), WILD, normal(7, 3)], [normal(1, 3), WILD[:2], normal(2, 3)]
    export_and_compare(scatters, *runs, shapes=["a, 3", "n", "n, 3"])


def test_a_window_that_is_partly_outside_is_dropped_whole():
    numbers = lax.ScatterDimensionNumbers((1, 2), (), (1,))
    export_and_compare(
        lambda x, i, y: lax.scatter_add(x, i, y, numbers),
        [normal(3, 5), WILD[:, None], normal(7, 2, 2)],
    )


def test_windows_that_fill_the_tensor():
    numbers = lax.ScatterDimensionNumbers((1,), (), (0,))
    export_and_compare(
        lambda x, i, y: lax.scatter_add(x, i, y, numbers), [normal(3), WILD[:, None], normal(7, 3)]
    )


def test_one_window_is_an_update_of_a_slice():
    runs = [[normal(2, 5, 3), np.int32(i), normal(2, 3)] for i in (2, -1, 5, -9)]
    file = export_and_compare(lambda x, i, y: (x.at[:, i].set(y), x.at[:, i].add(y)), *runs)
    assert file.opcodes.count("DYNAMIC_UPDATE_SLICE") == 2


def test_sorts_order_zeros_and_nan_as_jax_does():
    def sorts(x):
        return jnp.sort(x), jnp.argsort(x), jnp.argsort(x, 0, descending=True), lax.top_k(x, 9)

    export_and_compare(sorts, [SPECIAL], [SPECIAL[:1, :9]], shapes=["a, b + 8"])


def test_a_float_sort_needs_no_key():
    assert export_and_compare(jnp.sort, [SPECIAL]).opcodes == ["NEG", "TOPK_V2", "NEG"]


def test_several_keys():
    keys = [normal(3, 20, seed=n).round().astype(t) for n, t in enumerate(["?", "f", "b", "f"])]
    file = export_and_compare(lambda *keys: lax.sort(keys, num_keys=3), keys)
    assert file.opcodes.count("TOPK_V2") == 3


@pytest.mark.parametrize("x", [SPECIAL, normal(2, 10).round().astype(np.int32)])
@pytest.mark.parametrize(
    "end",
    [
        lambda x: jnp.sort(x)[:, :3],
        lambda x: jnp.sort(x)[:, -3:],
        lambda x: jnp.argsort(x, descending=True)[:1, :3],
        lambda x: jnp.argsort(x.T, 0)[-3:],
    ],
)
def test_the_end_of_a_sort_is_a_top_k(x, end):
    file = export_and_compare(end, [x])
    [top_k] = (op for op, code in zip(file.operators, file.opcodes, strict=True) if "TOPK" in code)
    assert list(file.tensors[top_k["outputs"][0]]["shape"]) == [2, 3]


def test_top_k_calls():
    def calls(x):
        k = x.shape[1] // 2
        return lax.approx_max_k(x, 2), lax.approx_min_k(x, k), lax.top_k(x, k)

    export_and_compare(calls, [normal(3, 8)], [normal(3, 4)], shapes=["3, 2 * n + 2"])


def _module(arguments, body):
    return f"func.func public @main({arguments}) {{ {body} }}".encode()


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        ("start_index_map = [0]", "start_index_map = 0", "not a list of integers"),
        ("offset_dims = [1]", "offset_dims = [0, 1]", "do not match its slice sizes"),
        ("array<i64: 1, 3>", "array<i64: 1, 4>", "does not fit"),
    ],
)
def test_a_malformed_gather_is_refused(good, bad, cause):
    text = exported(lambda x, i: x[i], normal(5, 3), WILD).mlir_module()
    with pytest.raises(tflconv.ConversionError, match=cause):
        tflconv.convert(text.replace(good, bad).encode())


def test_any_comparator():
    text = """
        %0 = "stablehlo.sort"(%x) <{dimension = 0 : i64, is_stable = true}> ({
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %zero = stablehlo.constant dense<0> : tensor<i32>
            %p = stablehlo.abs %a : tensor<i32>
            %q = stablehlo.abs %b : tensor<i32>
            %d = stablehlo.subtract %p, %q : tensor<i32>
            %r = stablehlo.compare GT, %d, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %r : tensor<i1>
        }) : (tensor<?xi32>) -> tensor<?xi32>
        return %0 : tensor<?xi32>"""
    x = np.array([1, -3, 0, 3, -1, 7, -3], np.int32)
    wanted = x[np.argsort(-abs(x), kind="stable")]
    converted = tflconv.convert(_module("%x: tensor<?xi32>", text))
    assert_file_gives(bytes(converted), [({"arg0": x}, [wanted])])


@pytest.mark.parametrize("algorithm", list(lax.RandomAlgorithm))
def test_random_bits_are_those_of_xla(algorithm):
    def draw(key):
        forms = ((3, 5), "uint32"), ((3, 2, 3), "uint32"), ((), "uint32"), ((3,), "uint64")
        return [lax.rng_bit_generator(key, *form, algorithm=algorithm) for form in forms]

    keys = [1, 2, 3, 4], [2**31, 7, 2**32 - 2, 2**32 - 1]
    with jax.enable_x64():
        export_and_compare(draw, *([np.array(key, np.uint32)] for key in keys))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_uniform_numbers_fill_their_interval(dtype):
    def judge(got, want, _):
        counts = np.bincount(np.floor(got).astype(int) + 2)
        assert got.dtype == dtype
        np.testing.assert_allclose(counts, want, rtol=0.2)

    bounds = np.array(-2, dtype), np.array(3, dtype)
    text = exported(lambda a, b: lax.rng_uniform(a, b, (10_000,)), *bounds).mlir_module()
    feeds = dict(zip("ab", bounds, strict=True))
    assert_file_gives(bytes(tflconv.convert(text.encode())), [(feeds, [[2000] * 5])], judge=judge)
