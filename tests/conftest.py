import os
from contextlib import closing, nullcontext

import pytest

from tests.child_pool import ChildPool
from tflconv.ir.verify import verify
from tflconv.lowering import instrumenting
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.process import Runtime

# Tests run side by side, and idle BLAS threads would spin in each of their processes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def verify_after_every_pass():
    with instrumenting(lambda name, module: verify(module) or module):
        yield


@pytest.fixture(scope="session")
def child_pool():
    with closing(ChildPool()) as pool:
        yield pool


@pytest.fixture(autouse=True)
def reuse_child_processes(request, child_pool):
    with nullcontext() if request.node.get_closest_marker("own_children") else child_pool.in_use():
        yield


@pytest.fixture(params=[True, False], ids=["xnnpack", "builtin"])
def load(request, tmp_path):
    runtime = Runtime()

    def load(model):
        model.save(tmp_path / "model.tflite")
        runtime.load(LiteRT, tmp_path / "model.tflite", request.param)
        return runtime

    yield load
    runtime.close()
