"""Converts a case, and runs the file as an app would, on each runtime."""

import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tflconv
from benchmarks.runtimes import RUNTIMES, needed
from tests.random_cases.case import Example
from tests.random_cases.children import child, old_child
from tests.random_cases.expectation import Expectation, is_close, traces
from tests.random_cases.runners import OldLiteRT, Source
from tflconv.legalize.builtins.releases import LITERT
from tflconv.runtime.litert_runner import LiteRT
from tflconv.runtime.micro_runner import Micro
from tflconv.runtime.process import RunError

PASS, REFUSED, NO_CASE = "pass", "refused", "no case"
#: The converter raises something else than a refusal; a runtime fails; a result is wrong.
CRASHED, BROKEN, WRONG = "crashed", "broken", "wrong"
#: What an old runtime says of an array whose dtype its Python binding lacks.
_NO_DTYPE = "Got value of type NOTYPE"


class Verdict(NamedTuple):
    kind: str
    detail: str = ""

    @property
    def is_failure(self):
        return self.kind in (CRASHED, BROKEN, WRONG)


def judge(case):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        if isinstance(case, Example):
            return _converted_and_run(
                case, case.source, case.options, partial(_example_fault, case)
            )
        if not (expectations := _expectations(case)):
            return Verdict(NO_CASE)
        options = _options(case, expectations)
        return _converted_and_run(case, case.model, options, partial(_fault, case, expectations))


def _converted_and_run(case, source, options, find_fault):
    """Users would see NumPy's warnings, so they count as crashes."""
    try:
        with np.errstate(all="warn", under="ignore"):
            warnings.simplefilter("error", RuntimeWarning)
            file = tflconv.convert(source, **options)
    except tflconv.ConversionError as error:
        is_bug = any("bug" in problem.hint for problem in error.problems)
        return Verdict(CRASHED if is_bug else REFUSED, str(error))
    except Exception:
        return Verdict(CRASHED, traceback.format_exc(limit=-4))
    warnings.simplefilter("ignore")
    return _run_everywhere(case, file, find_fault)


def _expectations(case):
    runs, ranges = traces(case), {}
    for values in runs.values() if "quantize" in case.options else ():
        for name, x in values.items():
            if isinstance(x, np.ndarray) and x.dtype.kind == "f":
                largest = abs(x[np.isfinite(x)]).max(initial=0)
                ranges[name] = max(ranges.get(name, 0), float(largest))
    found = {}
    for number, values in runs.items():
        expectation = Expectation(case, values, ranges)
        if not expectation.may_fail():
            found[number] = expectation
        if "state" in case.options and (expectation.may_fail() or expectation.unspecified(False)):
            break
    return found


def _options(case, expectations):
    if not case.options.get("calibration"):
        return case.options
    names = [x.name for x in case.model.graph.input] + case.options.get("from_tensors", [])
    gone = [*case.options.get("state", ()), *case.options.get("constants", ())]
    names = [name for name in names if name not in gone]
    samples = {
        f"run{number}": [
            {
                x: _to_file(case.options, {"name": x}, each.values[x])
                for x in names
                if x in each.values
            }
        ]
        for number, each in expectations.items()
    }
    if "signatures" not in case.options:
        samples = [feeds for [feeds] in samples.values()]
    return case.options | {"calibration": samples}


def _runtimes(case, file, folder):
    """Each one's name and child, how it loads the file, and its release if that is old."""
    data = bytes(file)
    for xnnpack, kernels in ((True, "XNNPACK"), (False, "the built-in kernels")):
        yield kernels, child("file"), (LiteRT, data, xnnpack), None
        if case.runtime and case.options.get("target") != "micro":
            loading = OldLiteRT, data, xnnpack, case.runtime.partition("==")[0].replace("-", "_")
            yield (
                f"{case.runtime}, {kernels}",
                old_child(case.runtime),
                loading,
                RUNTIMES[case.runtime],
            )
    if case.options.get("target") == "micro" and "signatures" not in case.options:
        Path(folder, "model.tflite").write_bytes(data)
        yield "Micro", child("micro"), (Micro, Path(folder, "model.tflite")), None


def _run_everywhere(case, file, find_fault):
    with tempfile.TemporaryDirectory() as folder:
        for title, runtime, loading, release in _runtimes(case, file, folder):
            try:
                runtime.load(*loading)
                if fault := find_fault(file, runtime, release):
                    return Verdict(WRONG, f"{title}, {fault}")
                runtime.load(Source)  # a kernel that wrote out of bounds shows as memory is freed
            except RunError as error:
                is_too_old = release and (release < needed(file) or _NO_DTYPE in str(error))
                if not (is_too_old and runtime.is_alive):
                    return Verdict(BROKEN, f"{title}: {error}")
    return Verdict(PASS)


def _example_fault(example, file, runtime, release):
    [(key, signature)] = file.summary["signatures"].items()
    for number, (arrays, wanted) in enumerate(example.calls):
        pairs = zip(signature["inputs"], arrays, strict=True)
        feeds = {x["name"]: np.asarray(array, x["dtype"]) for x, array in pairs}
        results = runtime.call(key, feeds, [y["name"] for y in signature["outputs"]])
        for (name, got), want in zip(results.items(), wanted, strict=True):
            if not is_close(got, want):
                return f"run {number}: '{name}' is {got!r:.300}, not {np.asarray(want)!r:.300}"
    return None


def _fault(case, expectations, file, runtime, release):
    for number, expectation in expectations.items():
        if release and release < LITERT["1.3"] and expectation.may_fail(is_old=True):
            break
        try:
            if fault := _call(case, file, runtime, number, expectation, not release):
                return f"run {number}: {fault}"
        except RunError:
            if runtime.is_alive and expectation.is_invalid():
                break
            raise
    return None


def _call(case, file, runtime, number, expectation, is_current):
    options, signatures = case.options, file.summary["signatures"]
    key = f"run{number}" if "signatures" in options else "serving_default"
    inputs, outputs = signatures[key]["inputs"], signatures[key]["outputs"]
    names = options.get("to_tensors") or [y.name for y in case.model.graph.output]
    names = [name for name in names if name not in options.get("state", {}).values()]
    if [y["name"] for y in outputs] != names:
        return f"the outputs are {[y['name'] for y in outputs]}, not {names}"
    to_file = partial(_to_file, options)
    feeds = {x["name"]: to_file(x, expectation.values[x["name"]]) for x in inputs}
    for x in inputs:
        if _is_retyped(file, "input", x):
            given, feeds[x["name"]] = feeds[x["name"]], feeds[x["name"]].astype(x["dtype"])
            if not np.array_equal(given, feeds[x["name"]], equal_nan=True):
                return None
    results = runtime.call(key, feeds, names)
    for slot in outputs:
        name, (scale, zero) = slot["name"], _grid(slot, expectation.values[slot["name"]])
        got = results[name]
        if scale:
            got = np.asarray(
                (got.astype(np.float32) - zero) * scale, expectation.values[name].dtype
            )
        elif _is_retyped(file, "output", slot):
            got = got.astype(expectation.values[name].dtype)
        if name in options.get("channels_last", ()):
            got = np.moveaxis(got, -1, 1)
        if fault := expectation.fault(name, got, is_current, scale):
            return fault
    return None


def _is_retyped(file, side, slot):
    """For a target that lacks its dtype, with a warning."""
    said = f"the {side} '{slot['name']}' is {slot['dtype']}, because"
    return any(said in warning for warning in file.summary["warnings"])


def _grid(slot, source):
    """The scale and zero point of a tensor that is float only in the source."""
    if source.dtype.kind == "f" and "scale" in slot:
        return slot["scale"], slot["zero_point"]
    return 0, 0


def _to_file(options, slot, x):
    name, (scale, zero) = slot["name"], _grid(slot, x)
    if name in options.get("channels_last", ()):
        x = np.moveaxis(x, 1, -1)
    if dtype := options.get("input_types", {}).get(name):
        if x.dtype.kind == "f":
            x = np.rint(x * options.get("std", 1) + options.get("mean", 0))
        return np.asarray(x, dtype)
    if scale:
        limits = np.iinfo(slot["dtype"])
        return np.asarray(np.clip(np.rint(x / scale) + zero, limits.min, limits.max), slot["dtype"])
    return x
