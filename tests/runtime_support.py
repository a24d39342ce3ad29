"""Running files on the older runtimes that `python -m benchmarks.runtimes --install` fetches."""

import tflconv
from benchmarks import runtimes
from tests.support import File, assert_close, require_tool, run_onnx, snr


def results_on(runtime, file, calls):
    require_tool((runtimes.FOLDER / runtime).exists(), "python -m benchmarks.runtimes --install")
    return runtimes.run_on(runtime, bytes(file), calls)


def assert_right_on(runtime, model, calls, least_db=None, **options):
    file = tflconv.convert(model, **options)
    wanted = [run_onnx(model, feeds) for feeds in calls] * 2
    for got, want in zip(results_on(runtime, file, calls), wanted, strict=True):
        for a, b in zip(got, want, strict=True):
            if least_db:
                assert a.shape == b.shape and snr(a, b) >= least_db
            else:
                assert_close(a, b)
    return File(bytes(file))
