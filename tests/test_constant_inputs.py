"""Inputs that `--constant` takes out of the interface."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import tflconv
from tests.support import assert_close, assert_file_gives, normal, onnx_model, run_onnx
from tflconv import cli

SCALED = onnx_model("""(float[N,2] x, float[2,2] w, int64[1] n, bool flag) => (float[N,2] y) {
    h = MatMul(x, w)
    f = Cast <to = 1> (n)
    y = If(flag) <then_branch = a () => (float[N,2] p) { p = Mul(h, f) },
                  else_branch = b () => (float[N,2] q) { q = Sub(h, f) }>
}""")
TYPED = onnx_model("""(float[1,N] x, int64[1,N] kinds) => (float[1,N] y) {
    f = Cast <to = 1> (kinds)
    y = Add(x, f)
}""")
STABLEHLO = """module {
  func.func public @main(%x: tensor<2xf32>, %gain: tensor<2xf32>) -> tensor<2xf32> {
    %0 = stablehlo.multiply %x, %gain : tensor<2xf32>
    return %0 : tensor<2xf32>
  }
}"""


def run(*words):
    return CliRunner().invoke(cli.app, [str(word) for word in words])


def names(summary, key="serving_default"):
    return [x["name"] for x in summary["signatures"][key]["inputs"]]


@pytest.mark.parametrize("w", ["[[1,2],[3,.5]]", "1, 2, 3, 5e-1"])
def test_values_are_typed_as_users_write_them(tmp_path, w):
    source, file = tmp_path / "model.onnx", tmp_path / "model.tflite"
    source.write_bytes(SCALED.SerializeToString())
    words = [f"--constant={each}" for each in (f"w={w}", "n=-3", "flag=TRUE")]
    summary = json.loads(run("convert", source, *words, "--json").stdout)
    assert names(summary) == ["x"]
    assert "IF" not in summary["ops"]
    x = normal(3, 2)
    assert_file_gives(file.read_bytes(), [({"x": x}, [x @ np.float32([[1, 2], [3, 0.5]]) * -3])])
    same = ["--constant=w=1,2,3,0.5", "--constant=n=-3"]
    assert run("check", source, file, *same, "--constant=flag=1").exit_code == 0
    assert run("check", source, file, *same, "--constant=flag=0").exit_code == 3


def test_each_signature_has_its_own_value():
    given = {"w": normal(2, 2), "n": np.int64([2])}
    constants = given | {"flag": False, "times:flag": True}
    model = tflconv.convert(SCALED, signatures={"times": {}, "less": {}}, constants=constants)
    for key, flag in (("times", True), ("less", False)):
        [want] = run_onnx(SCALED, given | {"x": normal(3, 2), "flag": np.array(flag)})
        assert_close(model.signature(key)(normal(3, 2))["y"], want)
    assert model.check()


def test_one_number_fills_an_input_of_open_size():
    model = tflconv.convert(TYPED, constants={"kinds": 2})
    for count in (1, 5):
        assert_close(model(normal(1, count))["y"], normal(1, count) + 2)
    assert model.check()


def test_a_constant_may_decide_a_rank():
    source = onnx_model("(float[2,3] x, int64[K] to) => (float[?,?,?] y) { y = Reshape(x, to) }")
    model = tflconv.convert(source, constants={"to": [3, 1, 2]})
    assert_close(model(normal(2, 3))["y"], normal(2, 3).reshape(3, 1, 2))
    assert model.check()


def test_stablehlo_takes_constants(tmp_path):
    (tmp_path / "model.mlir").write_text(STABLEHLO)
    [_, gain] = names(tflconv.convert(tmp_path / "model.mlir").summary)
    model = tflconv.convert(tmp_path / "model.mlir", constants={gain: [2, 3]})
    [y] = model([1, 10]).values()
    assert y.tolist() == [2, 30]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"flog": True}, "no input named 'flog'"),
        ({"other:flag": True}, "no input named 'other:flag'"),
        ({"flag": 2}, "cannot be 2"),
        ({"n": 1.5}, "cannot be 1.5"),
        ({"w": 1e300}, "cannot be 1e"),
        ({"w": [1, 2, 3]}, r"has the shape \[3\]"),
        ({"w": [[1, 2], [3]]}, "no array of numbers"),
        ({"flag": "true"}, "no array of numbers"),
        ({"x": 0}, "nothing gives its size on axis 0"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(constants, message):
    with pytest.raises(tflconv.ConversionError, match=message):
        tflconv.convert(SCALED, constants=constants)


def test_a_word_that_is_no_value_is_refused(tmp_path):
    (tmp_path / "model.onnx").write_bytes(SCALED.SerializeToString())
    result = run("convert", tmp_path / "model.onnx", "--constant", "flag=yes please")
    assert result.exit_code == 2
    assert "'yes please' is not a value" in result.output
