"""Average pools and Einstein sums, at open sizes."""

import pytest

from tests.support import convert_and_compare

SIZES = {"N": (1, 2), "H": (8, 11), "W": (9, 12)}
WINDOW = "kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,1], ceil_mode=1"


@pytest.mark.parametrize(
    "op",
    [
        f"AveragePool<{WINDOW}>",
        f"AveragePool<{WINDOW}, count_include_pad=1>",
        f"AveragePool<{WINDOW}, dilations=[2,2]>",
        "LpPool<kernel_shape=[3,2], pads=[1,0,1,1], p=3>",
        "GlobalMaxPool",
        "GlobalLpPool",
    ],
)
def test_pool(op):
    convert_and_compare(f"(float[N,2,H,W] x) => (y) {{ y = {op}(x) }}", opset=19, sizes=SIZES)


@pytest.mark.parametrize("equation", ["bii,bjk->bk", "...ij,...jk", "bij,ckl->bickl"])
def test_einsum(equation):
    node = f'y = Einsum<equation="{equation}">(a, b)'
    convert_and_compare(f"(float[N,3,3] a, float[N,3,W] b) => (y) {{ {node} }}", sizes=SIZES)
