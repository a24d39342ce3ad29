"""The warning of slow kernels, and the benchmark that finds them."""

import pytest

import tflconv
from benchmarks.op_cases import CASES
from benchmarks.ops import Timing, measure, outgrows
from tests.support import normal, onnx_model


def warnings(model):
    return tflconv.convert(model).summary["warnings"]


@pytest.mark.parametrize(
    ("case", "size", "cause"),
    [
        ("gather_elements", 1, "GATHER"),
        ("max_unpool", 1, "scatter"),
        ("col2im", 1, "SCATTER_ND"),
        ("scatter_few_added", 1, "copies"),
        ("suppression_of_classes", 10, "NON_MAX_SUPPRESSION_V4"),
        ("four_bits_rounded_prompt", 1, "FULLY_CONNECTED"),
        ("scatter_rows", 1, "copies"),
        ("trilu", 4, "SELECT_V2"),
        ("lstm_small", 1, "WHILE"),
        *((case, 4, "chain") for case in ("erf", "quantize", "max_pool", "resize_linear_photo")),
    ],
)
def test_the_warning_names_the_limit(case, size, cause):
    [warning] = warnings(CASES[case](size).model)
    assert cause in warning
    assert "node '" in warning


@pytest.mark.parametrize(
    "case",
    [
        "conv",
        "gather_rows",
        "lstm_both_ways",
        "loop",
        "softplus",
        "layer_norm",
        "non_zero",
        "max_pool_1d",
        "resize_cubic",
        "scatter_messages",
        "suppression",
        "four_bits_token",
    ],
)
def test_ops_that_keep_pace_with_onnx_runtime_get_no_warning(case):
    assert not warnings(CASES[case](4).model)


def test_a_chain_that_stays_in_the_caches_gets_none():
    assert not warnings(CASES["erf"](1).model)


def test_a_slow_op_beside_more_work_gets_none():
    graph = "(float[512,512] x) => (y) <int64 zero = {0}> { s = CumSum(x, zero) y = %s }"
    assert warnings(onnx_model(graph % "Neg(s)"))
    assert not warnings(onnx_model(graph % "MatMul(s, w)", w=normal(512, 512)))


def test_the_benchmark_measures_a_case(tmp_path):
    timing = measure(CASES["cumsum"](1), tmp_path)
    assert timing.is_warned
    assert min(timing.ours, timing.theirs) > 0


def test_growth_is_judged_beside_the_work():
    small = Timing(1, 1, 1, False)
    assert outgrows(small, Timing(100, 10, 1, False))
    assert not outgrows(small, Timing(12, 10, 1, False))
    assert outgrows(small, Timing(9, 3, 1, False), 3)
    assert not outgrows(small, Timing(5, 3, 1, False), 3)
