"""Convolutions, pools and resizes, at fixed and at open sizes."""

import numpy as np
import pytest

import tflconv
from tests.support import convert_and_compare, normal, onnx_model

SIZES = {"N": (1, 2), "D": (5, 6), "H": (8, 11), "W": (9, 12)}


@pytest.fixture(params=["fixed", "open"])
def image(request):
    shapes = {"fixed": ["2,4,9", "2,4,8,9", "2,4,5,8,9"], "open": ["N,4,W", "N,4,H,W", "N,4,D,H,W"]}
    return lambda spatial: f"float[{shapes[request.param][spatial - 1]}] x"


@pytest.mark.parametrize(
    ("attributes", "weights"),
    [
        ("strides=[2,2], pads=[1,1,1,1]", (3, 4, 3, 3)),
        ("pads=[2,0,0,2]", (3, 4, 3, 3)),
        ('strides=[2,3], auto_pad="SAME_UPPER"', (3, 4, 3, 2)),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (3, 4, 3, 4)),
        ("group=2, dilations=[2,3], strides=[2,1]", (6, 2, 3, 2)),
        ("group=4, dilations=[2,2], pads=[2,2,2,2]", (8, 1, 3, 3)),
        ("strides=[2], pads=[2,1]", (3, 4, 3)),
        ("group=2, strides=[2,1,2], dilations=[1,2,1], pads=[1,0,1,0,1,1]", (6, 2, 2, 3, 2)),
    ],
)
def test_convolution(image, attributes, weights):
    graph = f"({image(len(weights) - 2)}) => (y) {{ y = Conv<{attributes}>(x, w, b) }}"
    convert_and_compare(graph, w=normal(*weights), b=normal(weights[0]), sizes=SIZES)


@pytest.mark.parametrize(
    ("attributes", "weights", "outputs"),
    [
        ("strides=[2,2], pads=[1,1,1,1]", (4, 3, 4, 4), 3),
        ("strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]", (4, 3, 3, 3), 3),
        ("strides=[3,3], output_padding=[2,1]", (4, 3, 2, 2), 3),
        ('strides=[2,2], auto_pad="SAME_UPPER"', (4, 3, 3, 3), 3),
        ('strides=[2,2], auto_pad="SAME_LOWER"', (4, 3, 3, 3), 3),
        ("dilations=[2,3]", (4, 3, 2, 2), 3),
        ("group=2, strides=[3,2], pads=[0,2,1,0], output_padding=[2,0]", (4, 3, 3, 3), 6),
        ("strides=[4], pads=[2,2]", (4, 3, 8), 3),
        ("strides=[2,1,2], pads=[1,0,0,0,1,0]", (4, 2, 2, 2, 3), 2),
    ],
)
def test_transposed_convolution(image, attributes, weights, outputs):
    graph = f"({image(len(weights) - 2)}) => (y) {{ y = ConvTranspose<{attributes}>(x, w, b) }}"
    convert_and_compare(graph, w=normal(*weights), b=normal(outputs), sizes=SIZES)


@pytest.mark.parametrize(
    ("attributes", "spatial"),
    [
        ("kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]", 2),
        ("kernel_shape=[3,2], strides=[2,3], ceil_mode=1", 2),
        ("kernel_shape=[2,2], dilations=[2,3], pads=[1,1,1,1]", 2),
        ('kernel_shape=[3,2], strides=[2,2], auto_pad="SAME_LOWER"', 2),
        ("kernel_shape=[1,1], strides=[2,2]", 2),
        ("kernel_shape=[3], strides=[2], pads=[0,2]", 1),
        ("kernel_shape=[2,3,2], strides=[2,1,2], pads=[1,1,0,0,1,1], storage_order=1", 3),
    ],
)
def test_max_pool_and_its_indices(image, attributes, spatial):
    graph = f"({image(spatial)}) => (y, i) {{ y, i = MaxPool<{attributes}>(x) }}"
    convert_and_compare(graph, sizes=SIZES)


SAMPLINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(image, mode, sampling):
    op = f'Resize<mode="{mode}", coordinate_transformation_mode="{sampling}">'
    graph = f"""({image(2)}) => (a, b, c) {{
        a = {op}(x, "", whole)
        b = {op}(x, "", odd)
        c = {op[:-1]}, axes=[3,2]>(x, "", "", to)
    }}"""
    whole, odd = np.float32([1, 1, 2, 3]), np.float32([1, 1, 1.7, 0.6])
    convert_and_compare(graph, opset=19, whole=whole, odd=odd, to=[7, 14], sizes=SIZES)


@pytest.mark.parametrize(
    ("mode", "code"), [("nearest", "RESIZE_NEAREST_NEIGHBOR"), ("linear", "RESIZE_BILINEAR")]
)
def test_common_resizes_use_a_kernel(mode, code):
    graph = f'(float[N,4,H,W] x) => (y) {{ y = Resize<mode="{mode}">(x, "", scales) }}'
    assert code in convert_and_compare(graph, scales=np.float32([1, 1, 2, 2]), sizes=SIZES).opcodes


def test_resize_of_opset_10():
    graph = """(float[1,2,4,5] x) => (a, b, c) {
        a = Resize<mode="linear">(x, up)
        b = Resize(x, up)
        c = Resize(x, down)
    }"""
    scales = {"up": np.float32([1, 1, 2, 2.5]), "down": np.float32([1, 1, 0.6, 0.6])}
    convert_and_compare(graph, opset=10, **scales)


def test_linear_resize_of_a_signal_uses_the_kernel():
    graph = '(float[N,4,W] x) => (y) { y = Resize<mode="linear">(x, "", scales) }'
    file = convert_and_compare(graph, scales=np.float32([1, 1, 3]), sizes=SIZES)
    assert "RESIZE_BILINEAR" in file.opcodes


@pytest.mark.parametrize(("antialias", "scale"), [(0, 1), (0, 1.7), (1, 1.7)])
def test_resize_by_a_scale_too_small_to_change_a_size(image, antialias, scale):
    node = f'y = Resize<mode="linear", antialias={antialias}>(x, "", scales)'
    scales = np.float32([1, 1, scale, 1.1])
    convert_and_compare(f"({image(2)}) => (y) {{ {node} }}", scales=scales, sizes=SIZES)


@pytest.mark.parametrize(
    "node",
    [
        "AveragePool<kernel_shape=[2], strides=[2], dilations=[2], ceil_mode=1, "
        "count_include_pad=1>(x)",
        'AveragePool<kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER">(x)',
        'Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, roi, ones)',
    ],
)
def test_what_runtimes_disagree_on_is_refused(node):
    constants = {"roi": np.float32([0, 0, 0.2, 1, 1, 0.7]), "ones": np.float32([1, 1, 1])}
    model = onnx_model(f"(float[1,1,6] x) => (y) {{ y = {node} }}", opset=19, **constants)
    with pytest.raises(tflconv.ConversionError, match="ONNX Runtime"):
        tflconv.convert(model)


def test_dilated_average_counts_padding_where_no_window_overhangs():
    op = "AveragePool<kernel_shape=[2], strides=[2], dilations=[2], pads=[1,0], ceil_mode=1"
    graph = f"(float[1,1,6] x) => (y) {{ y = {op}, count_include_pad=1>(x) }}"
    convert_and_compare(graph, opset=19)


@pytest.mark.parametrize("attributes", ["", ", group=2", ', auto_pad="SAME_UPPER"'])
def test_transposed_convolution_to_a_shape_with_weights_as_inputs(attributes):
    node = f"y = ConvTranspose<strides=[2,3], output_shape=[8,15]{attributes}>(x, w)"
    convert_and_compare(f"(float[N,4,4,5] x, float[4,2,3,2] w) => (y) {{ {node} }}", sizes=SIZES)


def test_transposed_convolution_with_pads_as_an_input():
    node = "y = com.microsoft.ConvTransposeWithDynamicPads<strides=[2,2]>(x, w, pads)"
    graph = f"(float[N,4,H,W] x, int64[4] pads) => (y) {{ {node} }}"
    inputs = [{"pads": [1, 0, 2, 1]}, {"pads": [0, 2, 0, 0]}]
    convert_and_compare(graph, w=normal(4, 2, 3, 3), sizes=SIZES, inputs=inputs)
