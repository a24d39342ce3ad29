"""StableHLO's bit ops, special functions, complex numbers, quantized types and linear algebra."""

import re

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
from jax import lax

import tflconv
from tests.jax_support import export_and_compare, exported
from tests.support import File, assert_file_gives, normal

SPECIALS = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2.5, 3e9, -3e9, 300])


def each_close(got, want, atol):
    """Every element to 1e-4 of itself, however large its neighbours are."""
    np.testing.assert_allclose(got, want, 1e-4, atol)


def convert_text(text, arrays, wanted, atol=0.0, **judge):
    converted = tflconv.convert(text.encode())
    names = [slot["name"] for slot in converted.summary["signatures"]["serving_default"]["inputs"]]
    feeds = dict(zip(names, arrays, strict=True))
    assert_file_gives(bytes(converted), [(feeds, wanted)], atol, **judge)
    return File(bytes(converted))


def lower_and_compare(function, *arrays, **judge):
    """Unlike exporting, lowering keeps the CHLO ops."""
    jitted = jax.jit(function, keep_unused=True)
    wanted = [np.asarray(y) for y in jax.tree.leaves(jitted(*arrays))]
    return convert_text(jitted.lower(*arrays).as_text(), arrays, wanted, **judge)


# ---- Elements and bits ---------------------------------------------------------------------


def test_extremes_and_signs_keep_nan():
    a, b = (grid.copy() for grid in np.meshgrid(SPECIALS, SPECIALS))
    lower_and_compare(
        lambda a, b: (lax.max(a, b), lax.min(a, b), lax.clamp(a, b, b.T), lax.sign(a)), a, b
    )


def test_relu_stays_one_kernel_however_large():
    file = export_and_compare(lambda x: jnp.maximum(x, 0), [normal(64, 64)])
    assert file.opcodes == ["RELU"]


def test_floats_saturate_as_integers():
    def conversions(x):
        dtypes = jnp.int8, jnp.uint8, jnp.int32, jnp.uint32
        return [lax.convert_element_type(y, t) for t in dtypes for y in (x, jnp.asarray(SPECIALS))]

    lower_and_compare(conversions, SPECIALS)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32", "int64", "uint64"])
def test_bit_ops(dtype):
    x = np.random.default_rng(0).integers(0, 2**64, 40, np.uint64).astype(dtype)
    shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic

    def ops(x, n):
        others = (
            lax.population_count(x),
            lax.clz(x),
            lax.mulhi(x, x[::-1]),
            lax.div(x, x.dtype.type(0)),
        )
        return [shift(x, n) for shift in shifts], others, lax.bitcast_convert_type(x, jnp.uint8)

    with jax.enable_x64():
        lower_and_compare(ops, x, np.arange(-2, 78, 2).astype(dtype))


def test_random_numbers_are_those_of_jax():
    def draw(seed):
        first, second = jax.random.split(jax.random.wrap_key_data(seed))
        uniform = lax.bitcast_convert_type(jax.random.uniform(first, (3, 5)), jnp.int32)
        return uniform, jax.random.randint(second, (7,), -3, 900), jax.random.normal(first, (9,))

    export_and_compare(draw, [np.uint32([7, 2**32 - 5])])


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_neighbours_and_fewer_digits_are_exact(dtype):
    points = np.concatenate([SPECIALS[1:8], normal(6) * 1e-4, normal(4)]).astype(dtype)

    def ops(a, b):
        rounded = [lax.reduce_precision(a, *bits) for bits in [(5, 10), (4, 3), (8, 7), (5, 2)]]
        integers = f"int{8 * a.dtype.itemsize}"
        return [lax.bitcast_convert_type(y, integers) for y in [lax.nextafter(a, b), *rounded]]

    lower_and_compare(ops, *(grid.copy() for grid in np.meshgrid(points, points)))


# ---- Special functions ---------------------------------------------------------------------

WIDE = np.float32([*np.linspace(-9.03, 9.01, 201), *np.geomspace(1e-6, 1e6, 30), 0, -2, np.nan])
NEAR_ONE = 1 - np.geomspace(1e-7, 0.1, 30)


@pytest.mark.parametrize(
    ("name", "points", "atol"),
    [
        ("erfc", [*WIDE, np.inf, -np.inf], 1e-36),
        ("erf_inv", [*np.linspace(-1, 1, 99), *NEAR_ONE, 1e-20, 1.5, np.nan], 0),
        ("bessel_i1e", WIDE, 0),
        ("lgamma", [*WIDE, np.inf], 3e-6),
        ("digamma", WIDE, 1e-5),
    ],
)
def test_special_functions_of_chlo(name, points, atol):
    """As text, because newer releases of JAX spell them out."""
    x, tensor = np.float32(points), f"tensor<{len(points)}xf32>"
    text = f"""func.func @main(%x: {tensor}) -> {tensor} {{
      %0 = "chlo.{name}"(%x) : ({tensor}) -> {tensor}
      return %0 : {tensor}
    }}"""
    wanted = np.array(getattr(lax, name)(x))
    if name == "digamma":
        wanted[x == 0] = np.nan  # CHLO's pole; the kernel of newer JAX gives an infinity
    convert_text(text, [x], [wanted], atol, judge=each_close)


@pytest.mark.parametrize(
    ("function", "points", "atol"),
    [
        (lambda x: [lax.polygamma(jnp.float32(n), x) for n in (0, 1, 2)], abs(WIDE) + 1e-3, 2e-6),
        (lambda q: [lax.zeta(jnp.float32(s), q) for s in (0.5, 1, 2, 2.5, 5)], WIDE[70:210], 1e-3),
    ],
)
def test_special_functions(function, points, atol):
    lower_and_compare(function, np.float32(points), atol=atol, judge=each_close)


def test_ops_that_broadcast_by_themselves():
    text = """func.func @main(%a: tensor<2x3xf32>, %b: tensor<2xf32>) -> tensor<2x3xi1> {
      %0 = chlo.broadcast_add %a, %b {broadcast_dimensions = array<i64: 0>}
        : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>
      %1 = stablehlo.constant dense<[0.5, 0.0, -0.5]> : tensor<3xf32>
      %2 = chlo.broadcast_compare %0, %1 {comparison_direction = #chlo<comparison_direction GT>}
        : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xi1>
      return %2 : tensor<2x3xi1>
    }"""
    a, b = normal(2, 3), normal(2)
    convert_text(text, [a, b], [a + b[:, None] > [0.5, 0, -0.5]])


@pytest.mark.parametrize(
    "gelu",
    [lambda x: jax.nn.gelu(x, approximate=False), lambda x: x * (lax.erf(x / 2**0.5) + 1) / 2],
)
def test_exact_gelu_is_one_kernel(gelu):
    x = normal(40, 50) * 3
    assert lower_and_compare(gelu, x).opcodes == ["GELU"]
    assert export_and_compare(gelu, [x]).opcodes == ["GELU"]
    assert export_and_compare(gelu, [x], [x[:3]], shapes=["b, 50"]).opcodes == ["GELU"]


def test_a_rational_approximation_of_erf_is_recognized():
    def gelu(x):
        return x * (lax.erf(x / 2**0.5) + 1) / 2

    x = normal(9) * 3
    composite = r'stablehlo.composite "chlo.erf" (%\w+) {.*decomposition = (@[\w.]+).*} :'
    text, count = re.subn(composite, r"call \2(\1) :", exported(gelu, x).mlir_module())
    assert count == 1
    assert convert_text(text, [x], [np.asarray(gelu(x))]).opcodes == ["GELU"]


def test_a_function_that_is_almost_erfc_keeps_its_difference():
    def notched(x):
        return jnp.where(abs(x - 1.2345) < 1e-5, 7, lax.erfc(x))

    export_and_compare(notched, [np.float32([1.2345, 1.2, -3])])


# ---- Complex numbers -----------------------------------------------------------------------


def parts(results):
    return [(jnp.real(z), jnp.imag(z)) for z in results]


def test_complex_arithmetic():
    unary = "abs conj cos exp expm1 log log1p negative sign sin sqrt square tan tanh"
    binary = "add divide maximum multiply power subtract"

    def ops(x):
        a, b = lax.complex(x[0], x[1]), lax.complex(x[2], x[3])
        moved = jnp.pad(jnp.concatenate([a, b])[::-2], 1), jnp.where(a == b, a, 2j), x[0] + b
        singles = [getattr(jnp, name)(a) for name in unary.split()] + [
            lax.rsqrt(b),
            lax.logistic(b),
        ]
        return parts([*singles, *(getattr(jnp, name)(a, b) for name in binary.split()), *moved])

    x = normal(4, 24)
    x[2:, :3] = x[:2, :3]
    x[1, 3:7] = 0
    export_and_compare(ops, [x])


@pytest.mark.parametrize("shape", [(8,), (7,), (200,), (131,), (6, 5), (3, 4, 6)])
def test_fourier_transforms_with_an_open_batch(shape):
    axes = range(-len(shape), 0)

    def transforms(x):
        z = lax.complex(x, x * x)
        forward = jnp.fft.fftn(z, axes=axes), jnp.fft.rfftn(x, axes=axes)
        return parts([*forward, jnp.fft.ifftn(z, axes=axes), jnp.fft.irfftn(z, shape, axes)])

    export_and_compare(transforms, [normal(2, *shape)], [normal(3, *shape)], shapes=["b, ..."])


# ---- Quantized types -----------------------------------------------------------------------


def quantized(shape, stored, grid):
    return f"tensor<{shape}x!quant.uniform<{stored}:f32{grid}>>"


WEIGHTS = np.arange(-60, 60, 10).reshape(4, 3)
STEPS = np.float32([0.01, 0.02, 0.04])
WEIGHTS_TYPE = quantized("4x3", "i8<-127:127>", ":1, {0.01, 0.02, 0.04}")
WEIGHTS_OP = f"""%w = stablehlo.constant() {{value = dense<{WEIGHTS.tolist()}> : tensor<4x3xi8>}}
    : () -> {WEIGHTS_TYPE}"""


def test_a_quantized_layer_is_one_int8_kernel():
    data, out = quantized("5x4", "i8", ", 0.02:3"), quantized("5x3", "i8", ", 0.03:-5")
    sums = quantized("5x3", "i32", ":1, {0.0002, 0.0004, 0.0008}")
    bias = quantized("3", "i32", ":0, {0.0002, 0.0004, 0.0008}")
    text = f"""func.func @main(%x: tensor<5x4xf32>) -> tensor<5x3xf32> {{
      {WEIGHTS_OP}
      %b = stablehlo.constant() {{value = dense<[900, -700, 50]> : tensor<3xi32>}} : () -> {bias}
      %0 = stablehlo.uniform_quantize %x : (tensor<5x4xf32>) -> {data}
      %1 = stablehlo.dot_general %0, %w, contracting_dims = [1] x [0]
        : ({data}, {WEIGHTS_TYPE}) -> {sums}
      %2 = stablehlo.broadcast_in_dim %b, dims = [1] : ({bias}) -> {sums}
      %3 = stablehlo.add %1, %2 : {sums}
      %4 = stablehlo.uniform_quantize %3 : ({sums}) -> {out}
      %5 = stablehlo.uniform_dequantize %4 : ({out}) -> tensor<5x3xf32>
      return %5 : tensor<5x3xf32>
    }}"""
    x = normal(5, 4)
    real = ((np.rint(x / 0.02).clip(-131, 124)) @ WEIGHTS + [900, -700, 50]) * 0.02 * STEPS
    wanted = np.float32(np.rint(real / 0.03).clip(-123, 132) * 0.03)
    file = convert_text(text, [x], [wanted], atol=0.031)
    assert file.opcodes == ["MAXIMUM", "MINIMUM", "QUANTIZE", "FULLY_CONNECTED", "DEQUANTIZE"]


def test_integer_inputs_and_outputs_reach_an_int8_kernel():
    data, out = quantized("5x4", "i8", ", 0.02:3"), quantized("5x3", "i8", ", 0.05:-5")
    text = f"""func.func @main(%x: {data}) -> {out} {{
      {WEIGHTS_OP}
      %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : ({data}, {WEIGHTS_TYPE}) -> {out}
      return %0 : {out}
    }}"""
    x = np.int8(normal(5, 4) * 40)
    wanted = np.rint((x - 3.0) @ WEIGHTS * 0.02 * STEPS / 0.05 - 5).clip(-128, 127)
    file = convert_text(text, [x], [np.int8(wanted)], atol=1)
    layer = file.operators[file.opcodes.index("FULLY_CONNECTED")]
    assert file.tensors[layer["outputs"][0]]["type"] == "INT8"


def test_quantized_weights_are_moved_and_multiply_floats():
    turned = quantized("3x4", "i8<-127:127>", ":0, {0.01, 0.02, 0.04}")
    text = f"""func.func @main(%x: tensor<5x4xf32>) -> tensor<5x3xf32> {{
      {WEIGHTS_OP}
      %0 = stablehlo.transpose %w, dims = [1, 0] : ({WEIGHTS_TYPE}) -> {turned}
      %1 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [1]
        : (tensor<5x4xf32>, {turned}) -> tensor<5x3xf32>
      return %1 : tensor<5x3xf32>
    }}"""
    x = normal(5, 4)
    file = convert_text(text, [x], [np.float32(x @ (WEIGHTS * STEPS))])
    assert "INT8" in [tensor["type"] for tensor in file.tensors]


def test_any_op_takes_quantized_operands():
    given, row = quantized("2x3", "ui8", ", 0.5:100"), quantized("2", "ui8", ", 0.5:100")
    one, narrow = given.replace("2x3x", ""), quantized("2x3", "i8<-7:7>", ", 3.0")
    text = f"""func.func @main(%x: {given}) -> ({narrow}, {row}) {{
      %0 = stablehlo.abs %x : ({given}) -> {narrow}
      %z = stablehlo.constant() {{value = dense<0> : tensor<ui8>}} : () -> {one}
      %1 = stablehlo.reduce(%x init: %z) applies stablehlo.maximum across dimensions = [1]
        : ({given}, {one}) -> {row}
      return %0, %1 : {narrow}, {row}
    }}"""
    x = np.uint8([[0, 87, 100], [104, 131, 255]])
    convert_text(text, [x], [np.int8([[7, 2, 0], [1, 5, 7]]), x.max(1)])


# ---- Linear algebra ------------------------------------------------------------------------


def test_cholesky_and_triangular_systems_as_ops():
    def systems(a, b):
        options = [
            {
                "left_side": left,
                "lower": lower,
                "transpose_a": turned,
                "unit_diagonal": left == lower,
            }
            for left in (False, True)
            for lower in (False, True)
            for turned in (False, True)
        ]
        return lax.linalg.cholesky(a), [lax.linalg.triangular_solve(a, b, **o) for o in options]

    a, b = normal(2, 4, 4, seed=1) / 2 + 3 * np.eye(4, dtype=np.float32), normal(2, 4, 4)
    text = jax.jit(systems).trace(a, b).lower(lowering_platforms=("tpu",)).as_text()
    assert "stablehlo.cholesky" in text and "stablehlo.triangular_solve" in text
    convert_text(text, [a, b], [np.asarray(y) for y in jax.tree.leaves(systems(a, b))])


def test_lapack_calls():
    def algebra(x):
        square = x @ x.mT + jnp.eye(4)
        failed = jnp.linalg.cholesky(-square)
        solved = jnp.linalg.solve(square[:, ::-1], x), jnp.linalg.slogdet(square[:, ::-1])
        factors = [(lax.linalg.lu(y), jnp.linalg.qr(y)) for y in (x, x.mT)]
        return jnp.linalg.cholesky(square), jnp.isnan(failed[:, 0, 0]), solved, factors

    export_and_compare(algebra, [normal(2, 4, 3)], [normal(3, 4, 3)], shapes=["b, 4, 3"])


@pytest.mark.parametrize("name", ["erf", "tan", "asinh"])
def test_ops_that_older_jax_exports_as_calls(name):
    text = f"""func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{
      %0 = stablehlo.custom_call @mhlo.{name}(%x) {{mhlo.attributes = {{}}, mhlo.version = 1 : i64}}
        : (tensor<3xf32>) -> tensor<3xf32>
      return %0 : tensor<3xf32>
    }}"""
    x = np.float32([-0.7, 0.1, 1.2])
    convert_text(text, [x], [getattr(lax, name)(x)])


def test_ops_that_newer_jax_exports():
    text = """func.func @main(%x: tensor<3xf32>)
        -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
      %0 = stablehlo.exp2 %x : tensor<3xf32>
      %1 = stablehlo.log2 %x : tensor<3xf32>
      %2 = stablehlo.fma %0, %1, %x : tensor<3xf32>
      %3 = stablehlo.custom_call @cpu_lgamma_ffi(%x) : (tensor<3xf32>) -> tensor<3xf32>
      %4 = stablehlo.floor %x : tensor<3xf32>
      %5 = stablehlo.custom_call @cpu_digamma_ffi(%4) : (tensor<3xf32>) -> tensor<3xf32>
      return %2, %3, %5 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
    }"""
    x = np.float32([0.3, 1.5, 7])
    digammas = np.float32([-np.inf, -np.euler_gamma, 2.45 - np.euler_gamma])
    convert_text(text, [x], [np.exp2(x) * np.log2(x) + x, lax.lgamma(x), digammas])
