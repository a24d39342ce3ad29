"""What the source gives in each run of a case, and how near a file must come."""

from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.random_cases import promises
from tests.random_cases.case import declared
from tests.random_cases.children import run_source
from tests.random_cases.shaking import shaken
from tests.random_cases.validity import is_forbidden
from tests.support import assert_close
from tflconv.quant.schemes import SCHEMES

#: How many times the spread of the noisy runs a result may be off.
_MARGIN = 4
#: The sizes of their results depend on data.
_FINDERS = ("NonZero", "Unique", "NonMaxSuppression", "Compress", "Range", "If")


def traces(case):
    """For each run that ONNX Runtime accepts, its number and every tensor by name."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, state = model.graph, case.options.get("state", {})
    inner = {name for node in graph.node for name in node.output} - {y.name for y in graph.output}
    graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(inner - {""})))
    weights = {w.name: numpy_helper.to_array(w) for w in graph.initializer}
    if not state:
        pairs = enumerate(zip(case.runs, run_source(model, case.runs), strict=True))
        return {number: weights | feeds | made for number, (feeds, made) in pairs if made}
    found, kept = {}, {x: np.zeros_like(case.runs[0][x]) for x in state if x in case.runs[0]}
    fixed = {x.name for x in graph.input if all(n.dim_value for n in x.type.tensor_type.shape.dim)}
    for number, feeds in enumerate(case.runs):
        [made] = run_source(model, [feeds | kept])
        if not made or not made.keys() >= set(state.values()):
            break
        if any(made[state[x]].shape != kept[x].shape for x in kept.keys() & fixed):
            break
        found[number] = weights | feeds | kept | made
        kept = {x: made[state[x]] for x in kept}
    return found


class Expectation:
    """Of one run. `ranges` has each tensor's largest value in all runs."""

    def __init__(self, case, values, ranges):
        self.case, self.values, self._ranges = case, values, ranges
        self._nodes = case.model.graph.node
        self._scheme = SCHEMES[case.options.get("quantize", "float32")]

    def may_fail(self, is_old=False):
        """A value that is not promised may decide a size or an index."""
        shapes_vary = any(
            node.op_type in _FINDERS and self.unspecified(False).intersection(node.output)
            for node in self._nodes
        )
        if is_forbidden(self._nodes, self.values):
            return True
        is_unguarded = self._lacks_a_guard_around_it()
        if is_unguarded and promises.attends_to_nothing(self._nodes, self.values):
            return True
        dims = (n for x in self.case.model.graph.input for n in x.type.tensor_type.shape.dim[1:])
        is_open = any(n.dim_param for n in dims)
        if is_unguarded and is_open and promises.has_no_images(self._nodes, self.values):
            return True
        return shapes_vary or promises.may_fail(self._nodes, self.values, is_old)

    def _lacks_a_guard_around_it(self):
        """docs/empty-tensors.md says which models get one."""
        graph = self.case.model.graph
        return (
            any(self.values[y.name].size for y in graph.output)
            or any(node.op_type in (*_FINDERS, "Loop") for node in self._nodes)
            or any(self.values[x.name].ndim > 5 for x in (*graph.input, *graph.output))
            or promises.slices_by_data(self._nodes, graph.input)
        )

    def is_invalid(self):
        """ONNX Runtime does not check all sizes."""
        return self._second_opinion is None

    def unspecified(self, is_current):
        is_guarded = is_current and not self.case.options.keys() & {"target", "quantize"}
        return promises.unspecified(self._nodes, self.values, is_guarded)

    def fault(self, name, got, is_current, grid=0.0):
        """What is wrong with an output, if anything. `grid` is the step of a quantized one."""
        want = self.values[name]
        if got.dtype == np.float32 and got.shape == want.shape:
            largest = np.finfo(np.float32).max
            is_largest = (abs(got) == largest) & np.isinf(want)
            got = np.where(is_largest, np.copysign(np.inf, got), got)
            if any("MaxPool" in node.op_type for node in self._nodes):  # of padding alone
                got = np.where((got == -np.inf) & (want == -largest), want, got)
        if is_close(got, want):
            return None
        if got.dtype != want.dtype:
            return f"'{name}' is {got.dtype}, not {want.dtype}"
        if name in self.unspecified(is_current) and self._is_a_right_shape(name, got.shape):
            return None
        if got.shape != want.shape and promises.stacks_no_steps(self._nodes, self.values):
            return None
        if self._noisy is None or self._is_within_noise(name, got, grid):
            return None
        if self._second_opinion is None or is_close(got, self._second_opinion.get(name, want)):
            return None
        if got.shape != want.shape:
            return f"'{name}' has the shape {got.shape}, not {want.shape}"
        errors = _distance(got, want)
        at = np.unravel_index(errors.argmax(), errors.shape)
        return f"'{name}' has {got[at]} for {want[at]} at {list(map(int, at))} of {want.shape}"

    def _is_a_right_shape(self, name, shape):
        want = self.values[name]
        return shape == want.shape or shape == np.shape(
            (self._second_opinion or {}).get(name, want)
        )

    @cached_property
    def _noisy(self):
        step = 10 ** (-self._scheme.layer_db / 20) / 2 if self._scheme.rounds else 0
        if self.case.options.get("io_type") in ("int8", "uint8"):
            step = max(step, 1 / 128)
        is_single = "float64" in self.case.options
        return shaken(self.case.model, self.values, step, self._ranges, is_single)

    def _is_within_noise(self, name, got, grid):
        want = self.values[name]
        if any(run[name].shape != want.shape for run in self._noisy):
            return True
        if got.shape != want.shape:
            return False
        spreads = np.array([_distance(run[name], want) for run in self._noisy]).max(axis=0)
        if self._scheme.is_integer:  # a range may clip a few outliers
            noise = max(np.linalg.norm(_distance(run[name], want)) for run in self._noisy)
            if np.linalg.norm(_distance(got, want)) <= noise:
                return True
        if self._scheme.rounds or want.dtype.kind != "f":
            spreads = spreads.max()  # a few draws do not show every element that can tip
        is_near = _distance(got, want) <= _MARGIN * spreads + grid
        if want.dtype.kind != "f":
            return bool(spreads) and is_near.all()
        return is_close(np.where(is_near, want, got), want)

    @cached_property
    def _second_opinion(self):
        """ONNX's own results, which count where they differ. None if it finds the run invalid."""
        from onnx.reference import ReferenceEvaluator

        model = onnx.ModelProto.FromString(self.case.model.SerializeToString())
        feeds = {x.name: self.values[x.name] for x in model.graph.input}
        del model.graph.input[:]
        model.graph.input.extend(declared(name, [x]) for name, x in feeds.items())
        for node in model.graph.node:
            _drop_idle_ceil_mode(node)
            if node.op_type == "Loop" and not node.input[1]:  # the reference would make no step
                node.input[1] = "always"
        model.graph.initializer.append(numpy_helper.from_array(np.array(True), "always"))
        try:
            onnx.shape_inference.infer_shapes(model, strict_mode=True)
        except onnx.shape_inference.InferenceError:
            return None
        try:
            return ReferenceEvaluator(model).run(None, feeds, intermediate=True)
        except Exception:
            return {}


def _drop_idle_ceil_mode(node):
    """SAME padding fixes the result's size, and the reference will not take both."""
    given = {each.name: each for each in node.attribute}
    if "ceil_mode" in given and "auto_pad" in given and given["auto_pad"].s.startswith(b"SAME"):
        given["ceil_mode"].i = 0


def _distance(x, y):
    is_same = (x == y) | ((x != x) & (y != y))
    apart = np.nan_to_num(abs(x.astype(float) - y), nan=np.inf, posinf=np.inf)
    return np.where(is_same, 0, np.maximum(apart, 0 if x.dtype.kind == "f" else 1))


def is_close(got, want):
    want = np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if np.array_equal(got, want):
        return True
    try:
        assert_close(got, want)
    except AssertionError:
        return False
    return True
