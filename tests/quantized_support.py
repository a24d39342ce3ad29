"""Quantizing small models, and measuring the result beside ONNX Runtime."""

import numpy as np

import tflconv
from tests.support import (
    ROOT,
    File,
    assert_matches,
    drawn_inputs,
    keeping,
    normal,
    onnx_model,
    run_onnx,
    snr,
)
from tflconv.support.diagnostics import NoiseError

AS_ASKED = ROOT / "tests" / "as_asked.toml"


def samples_for(model, count=12, **sizes):
    """Floats differ from sample to sample, and so do indices, which stay below 8."""
    random = np.random.default_rng(count)

    def like(x):
        drawn = (
            random.standard_normal(x.shape)
            if x.dtype.kind == "f"
            else random.integers(8, size=x.shape)
        )
        return drawn.astype(x.dtype)

    first = drawn_inputs(model, sizes, {})
    return [{name: like(x) for name, x in first.items()} for _ in range(count)]


def real(y, slot):
    """What an input or output stands for, if it is quantized."""
    if "scale" not in slot:
        return y
    return (y.astype(np.float32) - slot["zero_point"]) * np.float32(slot["scale"])


def quantized(model, least_db, samples=None, feeds=None, **options):
    """The file, once it keeps `least_db` on both CPU paths."""
    samples = samples or samples_for(model)
    options.setdefault("calibration", samples)
    if "quantize" in options:
        options.setdefault("recipe", AS_ASKED)
    converted = tflconv.convert(model, **options)
    assert_matches(converted, model, feeds or samples[:2], keeping(least_db))
    return File(bytes(converted), converted.summary["warnings"])


def as_asked(model, **options):
    """With no layer raised, even if that gives noise."""
    try:
        return tflconv.convert(model, recipe=AS_ASKED, **options)
    except NoiseError as error:
        return error.model


def measured(model, samples, **options):
    """The first output's ratio over all samples."""
    converted = as_asked(model, **{"calibration": samples} | options)
    got = [next(iter(converted(**each).values())) for each in samples]
    return snr(np.array(got), np.array([run_onnx(model, each)[0] for each in samples]))


def weight_types(file, code):
    place = 0 if code in ("GATHER", "DEQUANTIZE", "CAST") else 1
    pairs = zip(file.operators, file.opcodes, strict=True)
    return [file.tensors[op["inputs"][place]]["type"] for op, each in pairs if each == code]


def network(shape="2,32,8,8", window=7):
    """Convolutions, a residual, a pool and a dense layer."""
    return onnx_model(
        f"""(float[{shape}] x) => (y) {{
            a = Conv<pads=[1,1,1,1]>(x, w1, b) r = Relu(a)
            d = Conv<group=32, pads={[window // 2] * 4}>(r, w2) s = Add(d, x)
            p = Conv(s, w3) m = GlobalAveragePool(p) f = Flatten(m) y = Gemm<transB=1>(f, w4) }}""",
        w1=normal(32, 32, 3, 3) / 16,
        b=normal(32),
        w2=normal(32, 1, window, window) / window,
        w3=normal(64, 32, 1, 1) / 5,
        w4=normal(48, 64) / 8,
    )
