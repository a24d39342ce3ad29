"""Average pools, Einstein sums, sampling and Fourier transforms, at open sizes."""

import numpy as np
import pytest

from tests.support import compile_and_compare, convert_and_compare, normal
from tflconv.ir.fourier import fourier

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


@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample(mode, padding):
    node = f'y = GridSample<mode="{mode}", padding_mode="{padding}">(x, grid)'
    graph = f"(float[N,2,H,W] x, float[N,4,W,2] grid) => (y) {{ {node} }}"
    convert_and_compare(graph, opset=20, sizes=SIZES)


@pytest.mark.parametrize("lengths", [(12,), (131,), (400,), (9, 14)])
def test_fourier_transform(lengths):
    def exact(re, im):  # ONNX Runtime's own transform drifts at long lengths
        y = np.fft.fft(re.astype(np.float64) + 1j * im)
        return [y.real.astype(np.float32), y.imag.astype(np.float32)]

    runs = [[normal(2, n), normal(2, n, seed=1)] for n in lengths]
    compile_and_compare(lambda *x: fourier(x), *runs, expected=exact)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_chooses_its_sample_counts(mode):
    node = f'y = RoiAlign<mode="{mode}", output_height=2, output_width=3>(x, r, i)'
    graph = f"(float[2,2,H,W] x, float[2,4] r, int64[2] i) => (y) {{ {node} }}"
    inputs = {"r": [[0.3, 1, 7.2, 6], [-3, 2, 4, 14]], "i": [1, 0]}
    convert_and_compare(graph, sizes=SIZES, inputs=inputs)
