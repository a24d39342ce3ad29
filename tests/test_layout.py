import itertools
import random

import numpy as np
import pytest

import tflconv
from tests.support import File, assert_file_gives, convert_and_compare, normal, onnx_model, run_onnx
from tflconv.support.mincut import Network

W = normal(8, 8, 3, 3) / 8


def test_the_cut_is_the_least_of_all_cuts():
    rng = random.Random(0)
    for _ in range(100):
        nodes = [Network.SOURCE, Network.SINK, *range(6)]
        edges = [(*rng.sample(nodes, 2), rng.randrange(1, 9)) for _ in range(18)]
        network = Network()
        for edge in edges:
            network.connect(*edge)
        subsets = (s for n in range(7) for s in itertools.combinations(range(6), n))
        sides = [network.source_side(), *({Network.SOURCE, *subset} for subset in subsets)]
        costs = [sum(c for a, b, c in edges if a in side and b not in side) for side in sides]
        assert costs[0] == min(costs[1:])


def between_transposes(file):
    """There must be two. Outside them stands the guard against a batch of 0."""
    first, last = (at for at, code in enumerate(file.opcodes) if code == "TRANSPOSE")
    return file.opcodes[first + 1 : last]


def test_a_residual_block_transposes_only_at_its_boundary():
    graph = """(float[N,8,16,16] x) => (float[N,8,16,16] y) {
        h = Conv<pads=[1,1,1,1]>(x, w)
        s = Add(h, x)
        y = Relu(s)
    }"""
    file = convert_and_compare(graph, w=W, sizes={"N": (1, 3)})
    assert between_transposes(file) == ["CONV_2D", "ADD"]


@pytest.mark.parametrize("batch", ["1", "N"])
def test_squeeze_and_excite_needs_no_reshapes(batch):
    graph = f"""(float[{batch},8,6,5] x) => (y) {{
        h = Conv(x, w)
        pooled = GlobalAveragePool(h)
        mixed = Conv(pooled, m)
        shifted = Add(mixed, b)
        gate = Sigmoid(shifted)
        gated = Mul(h, gate)
        y = Conv(gated, w)
    }}"""
    file = convert_and_compare(
        graph, w=W, m=normal(8, 8, 1, 1), b=normal(8, 1, 1), sizes={"N": (2,)}
    )
    assert between_transposes(file) == ["CONV_2D", "MEAN", "CONV_2D", "LOGISTIC", "MUL", "CONV_2D"]


def test_patches_become_tokens_without_a_transpose():
    graph = """(float[N,8,H,W] x) => (y) <int64[3] flat = {0,8,-1}> {
        patches = Conv<strides=[3,3]>(x, w)
        rows = Reshape(patches, flat)
        y = Transpose<perm=[0,2,1]>(rows)
    }"""
    file = convert_and_compare(graph, w=W, sizes={"N": (1, 2), "H": (6, 9), "W": (12, 6)})
    assert file.opcodes.count("TRANSPOSE") == 1


def test_a_flatten_before_a_dense_layer_permutes_the_weights():
    graph = """(float[2,8,5,6] x) => (y) {
        h = Conv(x, w)
        flat = Flatten(h)
        y = Gemm(flat, m)
    }"""
    file = convert_and_compare(graph, w=W, m=normal(96, 7))
    assert file.opcodes == ["TRANSPOSE", "CONV_2D", "RESHAPE", "FULLY_CONNECTED"]


def test_equal_sizes_do_not_mix_up_axes():
    graph = """(float[8,8,8,8] x) => (y, z) <int64[1] axis = {2}> {
        h = Conv<pads=[1,1,1,1]>(x, w)
        turned = Transpose<perm=[0,2,3,1]>(h)
        mixed = Add(turned, h)
        by_row = Mul(mixed, row)
        y = Softmax<axis=1>(by_row)
        z = ReduceMean<keepdims=0>(by_row, axis)
    }"""
    convert_and_compare(graph, w=W, row=normal(8, 1))


def test_auto_moves_images_and_leaves_masks_and_caches():
    graph = """(float[1,8,6,5] image, float[1,8,4,4] mask, float[1,8,2,4] cache)
        => (features, scores, kept) {
        features = Conv(image, w)
        turned = Transpose<perm=[0,1,3,2]>(features)
        product = MatMul(features, turned)
        scores = Add(product, mask)
        kept = Concat<axis=2>(cache, scores)
    }"""
    model = onnx_model(graph, w=W)
    feeds = {"image": normal(1, 8, 6, 5), "mask": normal(1, 8, 4, 4), "cache": normal(1, 8, 2, 4)}
    features, *rest = run_onnx(model, feeds)
    feeds["image"] = np.moveaxis(feeds["image"], 1, -1)
    converted = tflconv.convert(model, channels_last="auto")
    assert_file_gives(bytes(converted), [(feeds, [np.moveaxis(features, 1, -1), *rest])])
    assert converted.check()


def test_channels_last_at_both_ends_leaves_no_transpose():
    graph = "(float[N,8,H,W] x) => (y) { s = Sub(x, m) h = Conv(s, w) y = Sigmoid(h) }"
    model, x = onnx_model(graph, w=W, m=normal(8, 1, 1)), normal(2, 8, 5, 6)
    converted = tflconv.convert(model, channels_last=["x", "y"])
    assert "TRANSPOSE" not in File(bytes(converted)).opcodes
    [y] = run_onnx(model, {"x": x})
    assert_file_gives(bytes(converted), [({"x": np.moveaxis(x, 1, -1)}, [np.moveaxis(y, 1, -1)])])
