"""A pass that records a port needs no change to the check."""

import numpy as np
import pytest

import tflconv
from tests.support import assert_close, normal, onnx_model
from tflconv.ir.constants import const
from tflconv.ir.function import DEFAULT_SIGNATURE, Signature
from tflconv.ir.ports import Port
from tflconv.lowering import instrumenting

GRAPH = "(float[1, 2, 3] x, float[3] k) => (a, b) { a = Mul(x, k) b = Tanh(x) }"
FACTORS = np.float32([1, 2, 3])


def head(stated, fixed):
    """Fixes `k`, and gives the difference of the outputs in their place."""

    def change(name, module):
        if name != "import":
            return module
        function = module.signatures[DEFAULT_SIGNATURE].function
        (x, k), (a, b) = function.params, function.results
        new = function.copy({k: const(FACTORS)})
        function = function.derive(new.__getitem__, [x], [new[a] - new[b]])
        module = module._replace(signatures={DEFAULT_SIGNATURE: Signature(function, ("gap",))})
        module = module.with_ports(DEFAULT_SIGNATURE, "inputs", {"k": Port(fixed=fixed)})
        gap = Port(stated, sources=("a", "b"))
        return module.with_ports(DEFAULT_SIGNATURE, "outputs", {"gap": gap})

    return change


@pytest.mark.parametrize(
    ("stated", "fixed", "passes"),
    [(np.subtract, FACTORS, True), (np.add, FACTORS, False), (np.subtract, -FACTORS, False)],
)
def test_a_computed_output_and_a_fixed_input_follow_earlier_changes(stated, fixed, passes):
    with instrumenting(head(stated, fixed)):
        model = tflconv.convert(onnx_model(GRAPH), channels_last=["x", "a", "b"])
    x = normal(1, 2, 3)
    assert_close(model(x.swapaxes(1, 2))["gap"], (x * FACTORS - np.tanh(x)).swapaxes(1, 2))
    assert model.check().passed == passes
