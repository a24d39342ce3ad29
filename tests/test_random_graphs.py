"""LiteRT against ONNX Runtime on random graphs. For a long run: TFLCONV_GRAPHS=20000 pytest."""

import os

import onnx
import pytest

from tests.random_graphs import random_graph
from tests.support import convert_and_compare

COUNT = int(os.environ.get("TFLCONV_GRAPHS", "300"))
BATCH = 50


@pytest.mark.parametrize("first", range(0, COUNT, BATCH))
def test_random_graphs(first):
    failures = []
    for seed in range(first, min(first + BATCH, COUNT)):
        model, runs = random_graph(seed)
        try:
            # A difference of near numbers has the error of its operands, which are of order 1.
            convert_and_compare(model, inputs=runs, atol=1e-4)
        except Exception as error:
            failures.append(f"seed {seed}: {error!r:.400}\n{onnx.printer.to_text(model):.3000}")
    assert not failures, "\n\n".join(failures)
