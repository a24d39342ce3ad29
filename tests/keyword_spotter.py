"""A small keyword-spotting network that takes one frame of 40 mel energies at a time."""

import numpy as np

from tests.support import normal, onnx_model

STATE = {"past": "recent", "h": "next_h"}
OPTIONS = {"state": STATE}


def keyword_spotter():
    """A causal convolution over the last three frames, a GRU, and twelve words."""
    graph = """(float[1,40,1] frame, float[1,40,2] past, float[1,1,48] h)
        => (float[1,12] words, float[1,40,2] recent, float[1,1,48] next_h) {
        window = Concat<axis=2>(past, frame)
        recent = Slice(window, one, three, two)
        filtered = Conv(window, kernel, bias)
        features = Relu(filtered)
        step = Transpose<perm=[2,0,1]>(features)
        all, next_h = GRU<hidden_size=48, linear_before_reset=1>(step, w, r, b, "", h)
        last = Flatten(next_h)
        logits = Gemm(last, head, offsets)
        words = Softmax(logits)
    }"""
    return onnx_model(
        graph,
        one=np.int64([1]),
        two=np.int64([2]),
        three=np.int64([3]),
        kernel=normal(32, 40, 3) / 11,
        bias=normal(32) / 10,
        w=normal(1, 144, 32) / 6,
        r=normal(1, 144, 48) / 7,
        b=normal(1, 288) / 10,
        head=normal(48, 12) / 2,
        offsets=normal(12) / 10,
    )


def frames(count, seed):
    return [{"frame": frame} for frame in normal(count, 1, 40, 1, seed=seed)]
