"""Where the manual promises no value: docs/numerics.md, empty-tensors.md and runtimes.md."""

import numpy as np

from tests.random_cases.case import all_nodes, attribute, names_read, words

MOVES = set(
    words("""Identity Reshape Flatten Squeeze Unsqueeze Transpose Expand Concat Split Slice
    Gather GatherElements GatherND DepthToSpace SpaceToDepth Compress Where Shape Size Pad
    ReverseSequence SequenceConstruct SequenceInsert SequenceErase SequenceAt SplitToSequence
    ConcatFromSequence SequenceLength Constant Tile Trilu CenterCropPad""")
)
TESTS = {"IsNaN", "IsInf"}
COMPARISONS = {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}
#: What these give for NaN, and for an infinity that is an input's, is specified and kept.
_KEEP_NONFINITE = {"Cast", "Neg", "Abs", "Add", "Sub", "Mul", "Div", "Exp", "Max", "Min", "Sign"}
_KEEP_NONFINITE |= {"Floor", "Ceil", "Round", "Imputer", *COMPARISONS}
_KEEP_NAN = {"Log", "Sqrt", "Reciprocal", "Clip", "Erf", "Sum", "ReduceSum", "CumSum"}
_WINDOWS = ("Conv", "Pool", "Resize", "Upsample", "GridSample", "RoiAlign", "Col2Im", "LRN")
_MEANS = ("Mean", "Average", "Norm", "Loss")
_BYTE_PRODUCTS = ("Integer", "QLinearConv", "QLinearMat", "QGemm", "QAtt", "DynamicQuantize")
_ROOT_OF_LARGEST = np.float32(1e18)
_RANDOM = ("Random", "Bernoulli", "Multinomial")


def arrays_in(value):
    return value if isinstance(value, list) else [] if value is None else [value]


def may_fail(nodes, values, is_old):
    """Whether the run meets one of the limits of empty tensors."""
    arrays = [x for value in values.values() for x in arrays_in(value)]
    if all(x.size for x in arrays):
        return False
    if is_old:
        return True
    for node in nodes:
        x, op = values.get(node.input[0]) if node.input else None, node.op_type
        y = values.get(node.output[0], x)
        if op in ("LSTM", "GRU", "RNN") and not x.size:  # ONNX Runtime loses the initial state
            return True
        if any(word in op for word in _WINDOWS) and 0 in (*x.shape[1:], *y.shape[1:]):
            return True
        if "Conv" in op and 0 in values[node.input[1]].shape[2:]:
            return True
        axis = attribute(node, "axis", -1 if op == "Hardmax" else 0)
        if op in ("ArgMax", "ArgMin", "Hardmax") and not x.shape[axis]:
            return True
        if op == "GatherBlockQuantized" and not x.size:  # every index is out of range
            return True
        if op == "Reshape" and not attribute(node, "allowzero", 0) and not x.size:
            shape = values[node.input[1]]
            if any(n == 0 != size for n, size in zip(shape, x.shape, strict=False)):
                return True
        if stacks_no_steps([node], values) and set(node.output) & set(names_read(nodes)):
            return True
        if "Attention" in op:
            return True
    return False


def attends_to_nothing(nodes, values):
    """Whether a softmax stands between two products, of which the last has an empty operand."""
    shares = {node.output[0] for node in nodes if node.op_type == "Softmax"}
    mixes = (node for node in nodes if node.op_type == "MatMul" and node.input[0] in shares)
    return any(not values[node.input[1]].size for node in mixes)


def slices_by_data(nodes, inputs):
    given = {x.name for x in inputs}
    for node in nodes:
        if node.op_type not in ("Shape", "Size") and given.intersection(node.input):
            given.update(node.output)
    return any(node.op_type == "Slice" and given.intersection(node.input[1:]) for node in nodes)


def has_no_images(nodes, values):
    windows = (node for node in nodes if any(word in node.op_type for word in _WINDOWS))
    return any(not len(values[node.input[0]]) for node in windows)


def stacks_no_steps(nodes, values):
    """The other sizes of such a result are whatever a runtime can tell without a step."""
    results = (values.get(name) for node in nodes if node.op_type == "Loop" for name in node.output)
    return any(x.shape[:1] == (0,) for value in results for x in arrays_in(value))


def unspecified(nodes, values, keeps_nonfinite):
    """The tensors of a run for whose values nothing is promised."""
    vague, saturated = set(), set()
    for node in nodes:
        read = [name for name in names_read([node]) if name in values]
        operands = [x for name in read for x in arrays_in(values[name])]
        results = [x for name in node.output for x in arrays_in(values.get(name))]
        op = node.op_type
        is_passive = op in MOVES or op in TESTS
        if (
            vague.intersection(read)
            or (saturated.intersection(read) and not is_passive)
            or any(word in each.op_type for word in _RANDOM for each in all_nodes([node]))
            or (not is_passive and _loses_nonfinite(op, operands, results, keeps_nonfinite))
            or _is_undefined(op, operands, results, _averages_updates(node))
            or (_averages_updates(node) and any(each.op_type == "Loop" for each in nodes))
        ):
            vague.update(node.output)
        if any(map(_has_infinity, results)) and (op not in MOVES or saturated.intersection(read)):
            saturated.update(node.output)
    return vague


def _averages_updates(node):
    """ONNX Runtime ignores this reduction, and ONNX's reference cannot run every loop."""
    is_mean = any(each.name == "reduction" and each.s == b"mean" for each in node.attribute)
    return is_mean and "Scatter" in node.op_type


def _has_infinity(x):
    return x.dtype.kind == "f" and np.isinf(x).any()


def _has_subnormal(x):
    return ((x != 0) & (abs(x) < np.finfo(x.dtype).tiny)).any()


def _has_nan(x):
    return x.dtype.kind == "f" and np.isnan(x).any()


def _loses_nonfinite(op, operands, results, keeps_nonfinite):
    has_infinity, has_nan = any(map(_has_infinity, operands)), any(map(_has_nan, operands))
    if op in _KEEP_NONFINITE and keeps_nonfinite:
        return False
    if op in _KEEP_NAN and keeps_nonfinite:
        return has_infinity
    # Inside an op of many steps, an overflow may be lost too.
    is_huge = any(x.dtype.kind == "f" and (abs(x) > _ROOT_OF_LARGEST).any() for x in operands)
    return (
        is_huge or has_infinity or has_nan or any(_has_nan(y) or _has_infinity(y) for y in results)
    )


def _is_undefined(op, operands, results, is_mean):
    if not operands or not results:
        return False
    x, y = operands[0], results[0]
    if any(word in op for word in _MEANS) and not x.size:
        return True
    if x.dtype == np.float32 and y.dtype.kind != "f" and _has_subnormal(x):
        return True
    if any(word in op for word in _BYTE_PRODUCTS) and not x.size:  # ONNX Runtime writes nothing
        return True
    if op.startswith("Reduce") and op not in ("ReduceMax", "ReduceMin") and x.dtype.kind in "iu":
        # ONNX Runtime goes through float64, and saturates.
        sizes = np.maximum(abs(x.astype(float)), 1)
        most = sizes.prod() if op == "ReduceProd" else np.square(sizes).sum()
        return "Log" in op or most >= min(2**53, np.iinfo(x.dtype).max)
    if op == "MeanVarianceNormalization":  # ONNX Runtime leaves out ONNX's epsilon
        return abs(x).max() < 1e-4
    if op == "Resize" and x.dtype.kind in "iu":  # in float32, which can round past the type's end
        return (x.astype(np.float32) > np.float64(np.iinfo(x.dtype).max)).any()
    if op == "Reciprocal" and x.dtype == np.float32:  # of what may be the rounding of a zero
        return ((x != 0) & (abs(x) < 1e-7 * abs(x).max(initial=0))).any()
    if is_mean and x.dtype.kind in "iu":  # the sum may wrap
        return any(
            (abs(each.astype(float)) > np.iinfo(x.dtype).max / 16).any() for each in operands
        )
    if op == "Div" and x.dtype.kind == "i":  # the quotient overflows
        return ((x == np.iinfo(x.dtype).min) & (operands[-1] == -1)).any()
    if op == "GridSample":  # so far out, ONNX Runtime's two neighbours are one float
        return (abs(operands[1]) > 1e6).any()
    if op == "InstanceNormalization":  # ONNX Runtime scales first, and subtracts the mean after
        planes = x.reshape(*x.shape[:2], -1).astype(float)
        return (abs(planes.mean(-1)) > 1e3 * np.maximum(planes.std(-1), 0.1)).any()
    if op == "Normalizer" and x.dtype.kind == "i":  # ONNX Runtime squares in the integer type
        return (np.square(x.astype(float)) > np.iinfo(x.dtype).max).any()
    if op == "Einsum" and x.dtype.kind in "iu":  # likewise
        most = np.prod([abs(each.astype(float)).sum() for each in operands])
        return most >= min(2**53, np.iinfo(x.dtype).max)
    if op in ("Sin", "Cos", "Tan") and x.dtype == np.float32:
        return (abs(x) > 1e7).any()
    if op == "Pow" and x.dtype.kind != "f":  # ONNX Runtime goes through float64
        if (abs(operands[-1].astype(float)) > 2**53).any():
            return True
        return not (abs(x.astype(float) ** operands[-1]) < min(2**53, np.iinfo(x.dtype).max)).all()
    if any(word in op for word in _BYTE_PRODUCTS):  # without VNNI, ONNX Runtime's sums saturate
        return any(
            each.dtype == np.int8 and (abs(each.astype(int)) > 64).any() for each in operands
        )
    if op in ("Cast", "CastLike") and x.dtype.kind == "f" and y.dtype.kind in "iu":
        limits, whole = np.iinfo(y.dtype), np.trunc(x.astype(np.float64))
        return not ((whole >= limits.min) & (whole < limits.max + 1)).all()
    return False
