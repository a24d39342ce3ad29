"""Reductions and running results, at open sizes and with axes that arrive at run time."""

import pytest

from tests.support import convert_and_compare


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceLogSumExp"])
def test_run_time_axes(op):
    convert_and_compare(
        f"(float[n,3,4] x, int64[2] a) => (float[?] y) {{ y = {op}<keepdims=0>(x, a) }}",
        sizes={"n": [2, 5]},
        inputs=[{"a": [0, -1]}, {"a": [2, 1]}],
    )


def test_running_sum_along_a_run_time_axis():
    convert_and_compare(
        "(float[n,3] x, int64 a) => (float[n,3] y) { y = CumSum<exclusive=1, reverse=1>(x, a) }",
        sizes={"n": [2, 5]},
        inputs=[{"a": 0}, {"a": -1}],
    )
