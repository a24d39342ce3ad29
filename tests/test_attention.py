"""Attention and ONNX Runtime's fused layers, at open sizes."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import tflconv
from tests.support import (
    assert_file_gives,
    convert_and_compare,
    drawn_inputs,
    normal,
    onnx_model,
    run_onnx,
)

SIZES = {"B": [2, 1, 3], "S": [3, 1, 2], "P": [0, 4, 2], "T": [3, 5, 4]}


@pytest.mark.parametrize("mask", ["bool[B,1,S,T]", "float[S,T]"])
def test_grouped_attention_with_a_past(mask):
    convert_and_compare(
        f"""(float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, {mask} m,
        float[B,2,P,4] pk, float[B,2,P,4] pv)
        => (float[B,S,16] y, float[B,2,T,4] nk, float[B,2,T,4] nv) {{
        y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, m, pk, pv) }}""",
        opset=23,
        sizes=SIZES,
    )


@pytest.mark.parametrize(
    "graph",
    [
        """(float[B,S,8] q, float[B,S,4] k, float[B,S,6] v,
    float[B,2,2,3] s, float[B,S,2] g, float[B,S,1] b)
    => (float[B,S,12] y, float[B,2,2,3] n) {
    y, n = LinearAttention<q_num_heads=4, kv_num_heads=2>(q, k, v, s, g, b) }""",
        """(float[B,3,S] x, float[3,1,3] w, float[3] b, float[B,3,4] s)
    => (float[B,3,S] y, float[B,3,4] n) {
    y, n = CausalConvWithState<dilation=2, activation="silu">(x, w, b, s) }""",
    ],
    ids=["linear", "convolution"],
)
def test_recurrent_layers(graph):
    model = onnx_model(graph, opset=29)
    feeds = [drawn_inputs(model, {"B": b, "S": s}, {}) for b, s in [(2, 3), (1, 1)]]
    cases = [(each, ReferenceEvaluator(model).run(None, each)) for each in feeds]
    assert_file_gives(bytes(tflconv.convert(model)), cases)


@pytest.mark.parametrize(
    ("declared", "mask"),
    [
        ("B", [5, 2]),
        ("M", [5, 4, 1, 2]),
        ("B,T", [[0, 0, 0, 1, 1], [1, 1, 0, 1, 0]]),
        ("B,S,T", normal(2, 3, 5) > -1),
    ],
)
def test_projected_attention_masks(declared, mask):
    convert_and_compare(
        f"""(float[B,S,6] x, int32[{declared}] m, float[2,B,2,P,4] p)
        => (float[B,S,8] y, float[2,B,2,T,4] n) {{
        y, n = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, m, p) }}""",
        sizes={"B": [2], "S": [3], "P": [2], "T": [5]},
        inputs={"m": mask},
        w=normal(6, 24),
        b=normal(24),
    )


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        (
            "float[B,S,8] k, float[B,S,8] v, float[B,2,P,4] pk, float[B,2,P,4] pv",
            "y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
            '(q, k, v, b, "", "", pk, pv)',
        ),
        (
            "float[B,2,T,4] k, float[B,2,T,4] v, float[1,2,S,T] a",
            'y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b, "", a)',
        ),
        (
            "float[B,T,8] k, float[B,T,8] v",
            "y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)",
        ),
        ("int64[B,S] at", "y = com.microsoft.RotaryEmbedding<interleaved=1>(q, at, cos, sin)"),
        (
            "int64[1] at",
            "y = com.microsoft.RotaryEmbedding<num_heads=1, rotary_embedding_dim=4>"
            "(q, at, cos, sin)",
        ),
    ],
    ids=["past", "cross", "causal cross", "rotary", "rotary from an offset"],
)
def test_multi_head_attention_and_rotary(inputs, node):
    convert_and_compare(
        f"(float[B,S,8] q, {inputs}) => (float[B,S,8] y) {{ {node} }}",
        sizes=SIZES,
        b=normal(24),
        cos=normal(32, 2),
        sin=normal(32, 2, seed=1),
    )


@pytest.mark.parametrize(
    ("attributes", "operands"),
    [
        ("softcap=2.0", "q, k, v, pk, pv, last, total"),
        ("do_rotary=1, local_window_size=2", "q, k, v, pk, pv, last, total, cos, sin"),
        ("do_rotary=1, rotary_interleaved=1", 'qkv, "", "", pk, pv, last, total, cos, sin, at'),
        ("scale=0.3", 'q, k, v, pk, pv, last, total, "", "", "", bias, sink'),
        ("causal=0", "q, k, v, pk, pv, last, total"),
        ("smooth_softmax=1", "q, k, v, pk, pv, last, total"),
    ],
)
def test_group_query_attention(attributes, operands):
    """A prompt, a padded one, a ragged step, a second prompt, and a step in a roomy cache."""
    lasts, totals = [[2, 2], [3, 1], [4, 2], [4], [2, 3]], [3, 4, 5, 5, 4]
    convert_and_compare(
        f"""(float[B,S,64] q, float[B,S,32] k, float[B,S,32] v, float[B,S,128] qkv,
        float[B,2,P,16] pk, float[B,2,P,16] pv, int32[B] last, int32 total,
        int64[B,S] at, float[B,1,S,T] bias)
        => (float[B,S,64] y, float[B,2,N,16] nk, float[B,2,N,16] nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention
        <num_heads=4, kv_num_heads=2, {attributes}>({operands}) }}""",
        sizes={"B": [2, 2, 2, 1, 2], "S": [3, 4, 1, 2, 1], "P": [0, 0, 4, 3, 8], "T": totals},
        inputs=[{"last": last, "total": n} for last, n in zip(lasts, totals, strict=True)],
        cos=normal(32, 8),
        sin=normal(32, 8, seed=1),
        sink=normal(4),
    )


@pytest.mark.parametrize(
    "nodes",
    [
        "t = com.microsoft.FastGelu(x, g) u = com.microsoft.BiasGelu(t, b) "
        "y = com.microsoft.QuickGelu(u)",
        "y = com.microsoft.FusedMatMul<transB=1, transBatchA=1, transBatchB=1, alpha=0.5>(x, z)",
        't, "", "", s = com.microsoft.SkipLayerNormalization(x, z, g, b, b) y = Add(t, s)',
        't, "", "", s = com.microsoft.SkipSimplifiedLayerNormalization(x, z, g, b) y = Add(t, s)',
        "t, m, i = com.microsoft.SkipLayerNormalization(x, z, g) u = Add(t, m) y = Add(u, i)",
        "t, m, i = com.microsoft.SkipSimplifiedLayerNormalization(x, z, g) "
        "u = Add(t, m) y = Add(u, i)",
        "t, i = SimplifiedLayerNormalization(x, g) y = Add(t, i)",
        "t = Affine<alpha=2.0, beta=1.0>(x) y = ScaledTanh<alpha=2.0, beta=0.5>(t)",
        "t = com.microsoft.GatedRMSNorm(x, g, z) y = com.microsoft.ScaledSiLU<alpha=0.5>(t)",
        "t, u = com.microsoft.LinearAttentionGate(x, g, b, z) y = Add(t, u)",
        "t = ReduceMean<axes=[2]>(z) y = com.microsoft.GatedAdd(x, z, t)",
        "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)",
        """t, n, s = com.microsoft.EmbedLayerNormalization(ids, ids, table, table, table, g, b)
    y = Add(t, s)""",
    ],
)
def test_fused_layers(nodes):
    convert_and_compare(
        f"(float[B,S,4] x, float[B,S,4] z, int32[B,S] ids) => (float[?,?,?] y) {{ {nodes} }}",
        opset=9,
        sizes=SIZES,
        g=normal(4),
        b=normal(4, seed=1),
        table=normal(32, 4),
    )


def test_fused_image_layers():
    convert_and_compare(
        """(float[B,2,6,7] x, float[B,3,3,2] z) => (float[B,3,3,2] y) {
        s = ImageScaler<scale=0.5, bias=[1.0, -1.0]>(x)
        c = Crop<border=[1, 0, 2, 1]>(s)
        y = com.microsoft.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>
        (c, w, b, z) }""",
        opset=9,
        sizes=SIZES,
        w=normal(3, 2, 3, 3),
        b=normal(3),
    )


def test_layers_without_a_cpu_kernel_in_onnx_runtime():
    x, skip, gamma, bias = normal(2, 3, 2, 4), normal(2, 4), normal(4), normal(2, 1, 1, 4)
    model = onnx_model(
        """(float[B,3,2,4] x, float[B,4] skip) => (float[B,3,2,4] y, float[B,3,2,4] p) {
        y = com.microsoft.SkipGroupNorm<groups=2, activation=1>(x, gamma, gamma, skip)
        p = com.microsoft.BiasSoftmax<axis=3, is_inner_broadcast=1>(x, bias) }""",
        gamma=gamma,
        bias=bias,
    )
    s = (x + skip[:, None, None]).reshape(2, 6, 2, 2)
    s = (s - s.mean((1, 3), keepdims=True)) / np.sqrt(s.var((1, 3), keepdims=True) + 1e-5)
    y, p = s.reshape(x.shape) * gamma + gamma, np.exp(x + bias)
    wanted = [y / (1 + np.exp(-y)), p / p.sum(-1, keepdims=True)]
    assert_file_gives(bytes(tflconv.convert(model)), [({"x": x, "skip": skip}, wanted)])


@pytest.mark.parametrize(
    "node",
    [
        "LinearAttention<q_num_heads=2, kv_num_heads=4>(x, x, v, s, g, g)",
        'LinearAttention<q_num_heads=4, kv_num_heads=2, update_rule="linear">(v, x, v)',
        'CausalConvWithState<channels_last=1, dilation=2, activation="silu">(x, w)',
    ],
)
def test_microsoft_recurrent_layers(node):
    convert_and_compare(
        f"""(float[B,S,6] x, float[B,S,12] v, float[B,4,3,3] s, float[B,S,4] g)
        => (float[] y, float[] n) {{ y, n = com.microsoft.{node} }}""",
        sizes=SIZES,
        w=normal(6, 1, 3),
    )


def test_embedding_lengths_and_attention_scores():
    convert_and_compare(
        """(int32[B,4] ids, int32[B,4] m, float[1,2,4,4] a) => (int32[B] n, float[] y, float[] qk) {
        x, n = com.microsoft.EmbedLayerNormalization(ids, "", table, table, "", g, g, m, ids)
        z = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[4,4,4]>(x, w, b, n, "", a)
        y, k, v, qk = com.microsoft.MultiHeadAttention<num_heads=2>(z, x, x, "", m) }""",
        sizes={"B": [3]},
        inputs={"m": [[1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 0]]},
        table=normal(32, 4),
        g=normal(4),
        w=normal(4, 12),
        b=normal(12),
    )


def test_fused_gemm_takes_the_activation_from_the_registry():
    convert_and_compare(
        """(float[B,4] x) => (float[B,3] y) { y = com.microsoft.FusedGemm
        <activation="HardSigmoid", activation_alpha=0.3, activation_beta=0.4>(x, w) }""",
        sizes=SIZES,
        w=normal(4, 3),
    )


def test_what_is_not_implemented_is_refused():
    model = onnx_model(
        """(float[1,2,4] x) => (float[1,2,4] y) {
        y = com.microsoft.Attention<num_heads=2, past_present_share_buffer=1>(x, w) }""",
        w=normal(4, 12),
    )
    with pytest.raises(tflconv.ConversionError, match="past_present_share_buffer"):
        tflconv.convert(model)


@pytest.mark.parametrize("layout", [0, 1])
def test_multimodal_rotary(layout):
    convert_and_compare(
        f"""(float[B,S,32] x, int64[3,B,S] at) => (float[B,S,32] y) {{
        y = com.microsoft.MRotaryEmbedding<mrope_section=[5,2,1], mrope_layout={layout},
        num_heads=2>
        (x, at, cos, sin) }}""",
        sizes=SIZES,
        cos=normal(32, 8),
        sin=normal(32, 8, seed=1),
    )


@pytest.mark.parametrize("width", [4, 8])
def test_projected_attention_with_rotary(width):
    """ONNX Runtime runs it only on CUDA, so its parts stand in for it."""
    angles = np.arange(16)[:, None] * 10000.0 ** (-np.arange(0, width, 2) / width)
    weights = {
        "w": normal(6, 48),
        "cos": np.float32(np.cos(angles)),
        "sin": np.float32(np.sin(angles)),
    }
    head, options = (
        "(float[B,S,6] x, float[2,B,2,P,8] p) => (y)",
        f"num_heads=2, rotary_embedding_dim={width}",
    )
    fused = f'y, n = com.microsoft.Attention<{options}, do_rotary=1>(x, w, "", "", p)'
    parts = f"""t = MatMul(x, w) q, k, v = Split<axis=2, num_outputs=3>(t)
        at = Shape<start=3, end=4>(p) pk = Gather(p, zero) pv = Gather(p, one)
        rq = com.microsoft.RotaryEmbedding<{options}>(q, at, cos, sin)
        rk = com.microsoft.RotaryEmbedding<{options}>(k, at, cos, sin)
        y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=2>(rq, rk, v, "", "", "", pk, pv)"""
    model = onnx_model(f"{head} {{ {fused} }}", **weights)
    reference = onnx_model(f"{head} {{ {parts} }}", zero=0, one=1, **weights)
    feeds = [drawn_inputs(model, {"B": 2, "S": s, "P": p}, {}) for s, p in [(3, 0), (2, 4)]]
    cases = [(each, run_onnx(reference, each)) for each in feeds]
    assert_file_gives(bytes(tflconv.convert(model)), cases)


@pytest.mark.parametrize(
    "nodes",
    [
        'y = com.microsoft.Pad<mode="reflect">(x, pads)',
        "y = com.microsoft.Trilu<upper=0>(x, one)",
        "y = com.microsoft.GatherND(x, pairs)",
        "y = com.microsoft.ExpandDims(x, back)",
        "n = Size(x) y = com.microsoft.Range(one, n)",
        "y = com.microsoft.GridSample(image, grid)",
        "y = com.microsoft.UnfoldTensor<dim=1, size=2, step=2>(image)",
        "u, i, n = com.microsoft.Unique(repeats) t = Concat<axis=0>(i, n) "
        "f = Cast<to=1>(t) y = Concat<axis=0>(u, f)",
        'm = Flatten<axis=2>(x) y = com.microsoft.CDist<metric="euclidean">(m, w)',
        "t = com.microsoft.Gelu(x) y = com.microsoft.TransposeMatMul<transB=1>(t, w)",
        "y = com.microsoft.BranchwiseRMSNorm(x, g)",
        "y = com.microsoft.BranchwiseRMSNorm<num_branches=2>(x, g)",
        "q = Cast<to=3>(image) y = com.microsoft.NhwcMaxPool<kernel_shape=[2,2], strides=[1,2]>(q)",
    ],
)
def test_microsoft_tensor_ops(nodes):
    convert_and_compare(
        f"""(float[B,S,4] x, float[B,T,3,4] image, float[B,2,S,2] grid, float[6] repeats)
        => (y) {{ {nodes} }}""",
        sizes=SIZES,
        inputs={"repeats": [2, 1, 1, 3, 4, 3]},
        pads=[0, 0, 2, 0, 0, 1],
        one=1,
        back=np.int32(-2),
        pairs=[[0, 0], [-1, 0]],
        w=normal(3, 4),
        g=normal(4),
    )


@pytest.mark.parametrize(
    ("fused", "parts"),
    [
        ("BiasAdd(x, b, x)", "t = Add(x, b) y = Add(t, x)"),
        (
            "BiasSplitGelu(x, b)",
            "t = Add(x, b) l, r = Split<axis=3, num_outputs=2>(t) g = Gelu(r) y = Mul(l, g)",
        ),
        ("GemmFastGelu(x, m, b)", "t = MatMul(x, m) y = com.microsoft.FastGelu(t, b)"),
        (
            "NhwcConv<strides=[2,1]>(x, w, b)",
            "t = Transpose<perm=[0,3,1,2]>(x) k = Transpose<perm=[0,3,1,2]>(w) "
            "c = Conv<strides=[2,1]>(t, k, b) y = Transpose<perm=[0,2,3,1]>(c)",
        ),
        (
            "GroupNorm<groups=2, activation=0, channels_last=0>(x, b, b)",
            "y = GroupNormalization<num_groups=2>(x, b, b)",
        ),
    ],
)
def test_gpu_layers_against_their_parts(fused, parts):
    weights = {"b": normal(4), "m": normal(4, 4), "w": normal(4, 2, 3, 4)}
    model, reference = (
        onnx_model(f"(float[B,4,T,4] x) => (y) {{ {nodes} }}", opset=21, **weights)
        for nodes in (f"y = com.microsoft.{fused}", parts)
    )
    feeds = drawn_inputs(model, {"B": 2, "T": 5}, {})
    assert_file_gives(bytes(tflconv.convert(model)), [(feeds, run_onnx(reference, feeds))])
