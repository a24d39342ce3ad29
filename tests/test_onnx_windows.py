"""Convolutions, pools and resizes, at fixed and at open sizes."""

import numpy as np
import pytest

from tests.support import convert_and_compare, normal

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
