"""The forms that a StableHLO module comes in, and the names that it brings."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

import tflconv
from tests.jax_support import exported
from tests.support import assert_close, assert_file_gives, normal
from tflconv.runtime.xla import Xla

TWO_FUNCTIONS = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = call @twice(%x) : (tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
func.func public @first(%t: tuple<tensor<2xi64>, tensor<f32>>) -> tensor<2xi64> {
  %0 = stablehlo.get_tuple_element %t[0] : (tuple<tensor<2xi64>, tensor<f32>>) -> tensor<2xi64>
  return %0 : tensor<2xi64>
}
func.func private @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.add %x, %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}
"""


def network(image):
    x = jax.lax.conv(image, normal(8, 3, 3, 3), (2, 1), [(1, 0), (0, 1)])
    x = jnp.pad(jax.nn.relu(x), ((0, 0), (1, 1), (0, 0), (0, 0)))
    x = jax.lax.slice_in_dim(x, 0, 10, 2, axis=1).transpose(0, 2, 3, 1)
    x = jax.lax.fori_loop(0, 3, lambda i, x: x * 0.5 + i, x)
    return {"scores": x.sum((1, 2)) @ normal(5, 4), "best": x.argmax(-1)}


def interface(source, **options):
    [signature] = tflconv.convert(source, **options).summary["signatures"].values()
    return [{s["name"]: s["shape"] for s in signature[side]} for side in ("inputs", "outputs")]


def test_every_form_gives_the_same_file(tmp_path):
    image = normal(2, 3, 6, 6)
    module = exported(network, image, shapes=["b, 3, 6, 6"])
    text = module.mlir_module()
    with ir.Context() as context:
        parsed = stablehlo.deserialize_portable_artifact(context, module.mlir_module_serialized)
        generic = parsed.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    forms = [
        *(module.mlir_module_serialized, bytes(module.serialize()), generic.encode()),
        *(text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        *(text.encode(name) for name in ("utf-32-le", "utf-32-be")),
        text.replace("\n", "\r\n").encode(),
        generic.replace("stablehlo", "mhlo").encode(),
    ]
    wanted = bytes(tflconv.convert(module))
    assert_file_gives(wanted, [({"image": image}, jax.tree.leaves(jax.jit(network)(image)))])
    assert bytes(tflconv.convert(text)) == wanted
    for index, data in enumerate(forms):
        path = tmp_path / f"{index}.onnx"  # the suffix means nothing
        path.write_bytes(data)
        assert bytes(tflconv.convert(path)) == wanted, index


def test_names_are_kept_and_unused_arguments_are_dropped():
    def f(unused, params, x):
        return {"sum": params["w"] + x, "x": -x}

    x = normal(2)
    module = jax.export.export(jax.jit(f))(x, {"w": x}, x)
    assert interface(module) == [{"params['w']": [2], "x": [2]}, {"sum": [2], "output1": [2]}]


def test_dim_fixes_every_size_that_is_made_of_it():
    x, y, z = normal(2, 3), normal(3), normal(5, 6)
    shapes = ["b, t", "3", "2*b + 1, b*t"]
    module = exported(lambda x, y, z: (x.sum() + y, -z), x, y, z, shapes=shapes)
    assert interface(module, dim={"b": 4, "t": 5})[0] == {"x": [4, 5], "y": [3], "z": [9, 20]}
    with pytest.raises(tflconv.ConversionError, match="no input has a dimension named 'n'"):
        tflconv.convert(module, dim={"n": 1})


@pytest.mark.parametrize("name", ["y", "arg1"])
def test_shape_takes_a_name_or_a_position(name):
    module = exported(lambda x, y: x * y, normal(1), normal(4), shapes=["1", "n"])
    assert interface(module, shape={name: [7]})[0] == {"x": [1], "y": [7]}


def test_a_module_for_several_platforms_takes_no_more_inputs():
    x = normal(3)
    module = jax.export.export(jax.jit(lambda x: x * 2), platforms=["cpu", "tpu"])(x)
    assert_file_gives(bytes(tflconv.convert(module)), [({"x": x}, [x * 2])])
    assert_close(*Xla(module.mlir_module().encode(), "main").run({"x": x}), x * 2)


def test_public_functions_are_signatures():
    signatures = tflconv.convert(TWO_FUNCTIONS.encode()).summary["signatures"]
    assert {key: [slot["name"] for slot in s["inputs"]] for key, s in signatures.items()} == {
        "main": ["arg0"],
        "first": ["arg0", "arg1"],
    }


def test_xla_runs_any_public_function_at_any_size():
    twice = Xla(TWO_FUNCTIONS.encode(), "main")
    for x in (normal(2), normal(5)):
        assert_close(*twice.run({"x": x}), 2 * x)
    large = np.array([2**40, -1])
    first = Xla(TWO_FUNCTIONS.encode(), "first")
    assert_close(*first.run({"a": large, "b": np.float32(0)}), large)


def test_an_error_names_the_line_of_the_users_program():
    def f(x):
        return jax.ffi.ffi_call("anything", x)(x).astype(jnp.float8_e5m2).astype(jnp.float32)

    text = jax.jit(f).lower(normal(2)).as_text(debug_info=True)
    line = f.__code__.co_firstlineno + 1
    with pytest.raises(tflconv.ConversionError, match=rf"column \d+, from .*containers.py:{line}"):
        tflconv.convert(text.encode())


def test_bytecode_without_jaxlib_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "jaxlib", None)
    with pytest.raises(tflconv.ConversionError, match="pip install jaxlib"):
        tflconv.convert(b"ML\xefR\x0d")


def test_damaged_bytecode_is_refused_quietly(capfd):
    bytecode = exported(jnp.tanh, normal(2)).mlir_module_serialized
    with pytest.raises(tflconv.ConversionError, match="damaged"):
        tflconv.convert(bytecode[: len(bytecode) // 2])
    assert capfd.readouterr() == ("", "")


def test_a_crash_of_jaxlib_is_a_refusal(tmp_path, monkeypatch):
    (tmp_path / "jaxlib.py").write_text("import os, signal; os.kill(os.getpid(), signal.SIGTERM)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tflconv.ConversionError, match="damaged"):
        tflconv.convert(exported(jnp.tanh, normal(2)).mlir_module_serialized)


def test_hlo_text_is_told_apart():
    with pytest.raises(tflconv.ConversionError, match="HLO text, not StableHLO"):
        tflconv.convert(b"HloModule jit_f, entry_computation_layout={(f32[])->f32[]}")


def test_a_reducer_that_jax_left_behind_is_no_signature():
    text = b"""module {
      func.func public @main(%x: tensor<2xf32>) -> (tensor<2xf32> {jax.result_info = "y"}) {
        return %x : tensor<2xf32>
      }
      func.func @reducer(%a: tensor<f32>, %b: tensor<f32>) -> tensor<f32> {
        return %a : tensor<f32>
      }
    }"""
    assert list(tflconv.convert(text).summary["signatures"]) == ["serving_default"]
